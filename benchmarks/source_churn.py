"""The memory of client and server while cameras are added to one stream and removed again.

python benchmarks/source_churn.py [--sources 1000] [--model FILE]
"""

import argparse
import json
import shutil
import tempfile
import threading
from collections import Counter
from pathlib import Path

import psutil
from camera_rig import cameras, write_clips
from report import DATA
from serving_rig import gpu_mib_by_process

from boxcar import Client
from boxcar_build import serve
from boxcar_build.serving.server import Server

RESULTS_EACH, READINGS = 3, 5


def reading(server: Server) -> dict[str, int]:
    client, triton = psutil.Process(), psutil.Process(server.pid)
    relays = [child for child in client.children() if "boxcar._relay" in " ".join(child.cmdline())]
    families = {"client": [client, *relays], "server": [triton, *triton.children()]}
    figures = {
        f"{name}_mib": sum(each.memory_info().rss for each in its) >> 20 for name, its in families.items()
    }
    if shutil.which("nvidia-smi"):
        figures["gpu_mib"] = sum(map(sum, gpu_mib_by_process(server.pid).values()))
    return {**figures, "client_threads": threading.active_count(), "client_files": client.num_fds()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sources", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=48)
    parser.add_argument("--model", default=DATA / "models/yolov8n.onnx", help="or a built folder")
    parser.add_argument("--videos", type=Path, default=DATA / "video")
    parser.add_argument("--clips", type=Path, help="a folder that keeps the encoded clips between runs")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        serve(options.model) as server,
        cameras(write_clips(options.videos, 360, options.clips or Path(scratch))) as rig,
        Client(server.grpc_url, transport="packets") as client,
        client.stream({str(n): f"{rig.url}/{n}" for n in range(options.at_once)}) as stream,
    ):
        results: Counter[str] = Counter()
        removed = 0
        for result in stream:
            results[result.source] += 1
            if results[result.source] == RESULTS_EACH:
                added = options.at_once + removed
                stream.add(str(added), f"{rig.url}/{added % 1000}")
                stream.remove(result.source)
                del results[result.source]
                if (removed := removed + 1) % (options.sources // READINGS) == 0:
                    print(json.dumps({"removed": removed, **reading(server)}), flush=True)
                if removed == options.sources:
                    break


if __name__ == "__main__":
    main()
