"""Video files as packets, against the same files decoded by the client and sent through shared memory.

python benchmarks/video_files.py [--model FILE] [--frames 10800]
"""

import argparse
import tempfile
import time
from collections import deque
from pathlib import Path

from camera_rig import repeated, write_clips
from report import DATA, Report, Row

from boxcar import Client
from boxcar_build import serve


def run(url: str, files: list[Path], transport: str) -> tuple[float, int, int]:
    """Return the frames a second from opening the stream to its end, the frames, and their objects."""
    with Client(url, transport=transport) as client:
        started = time.perf_counter()
        counts = [len(result.detections) for result in client.stream(files)]
        return len(counts) / (time.perf_counter() - started), len(counts), sum(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=DATA / "models/yolov8n.onnx", help="or a built folder")
    parser.add_argument("--videos", type=Path, default=DATA / "video")
    parser.add_argument("--clips", type=Path, help="a folder that keeps the encoded clips between runs")
    parser.add_argument("--frames", type=int, default=10_800, help="of 1080p, in one file or in eight")
    options, report = parser.parse_args(), Report(None)
    with tempfile.TemporaryDirectory() as scratch, serve(options.model) as server:
        clips = write_clips(options.videos, 1080, options.clips or Path(scratch))
        files = [Path(scratch, f"{index}.mp4") for index in range(len(clips))]
        for clip, file in zip(clips, files, strict=True):
            deque(repeated(clip, options.frames // len(clips), str(file)), 0)
        deque(repeated(clips[0], options.frames, str(long := Path(scratch, "long.mp4"))), 0)
        report.note(
            "frames a second on a server that has had no packets", run(server.grpc_url, [long], "auto")[0]
        )
        cases = {
            "One 1080p file": ([long], 5),
            "Eight 1080p files": (files, 5),
            "The sample videos, which are too small to go as packets": ([options.videos], None),
        }
        for measure, (sources, target) in cases.items():
            ours, peer = (run(server.grpc_url, sources, transport) for transport in ("auto", "shm"))
            if ours[1] != peer[1] or abs(ours[2] - peer[2]) > 0.05 * peer[2]:
                raise SystemExit(
                    f"{measure}: the frames and objects are {ours[1:]}, and as pixels {peer[1:]}"
                )
            report.add(
                Row(measure, Path(options.model).stem, "as pixels", ours[0], peer[0], "frames/s", target)
            )
    report.exit()


if __name__ == "__main__":
    main()
