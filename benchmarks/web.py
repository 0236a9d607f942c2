"""The web front's photos a second, against Triton's own HTTP port for the same files, in one run.

    python benchmarks/web.py [--model FILE] [--json FILE]

Triton is asked in its fastest form, with binary tensors both ways. Each request carries one photo, and every
answer is checked against what `Client` gets for that photo.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import multiprocessing
import statistics
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from report import DATA, Report, Row

TARGET_SHARE, TARGET_RATE = 0.7, 1000
WARM_UP_S = 1.0
OUTPUTS = ("num_detections", "detection_boxes", "detection_scores", "detection_classes")
JSON_BYTES = "Inference-Header-Content-Length"


class Call(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, str]
    count: int
    """Of the objects that the photo has."""


def raw_call(file: bytes, count: int) -> Call:
    return Call("/detect?masks=false", file, {}, count)


def form_call(file: bytes, count: int) -> Call:
    boundary = b"boxcar-benchmark-7f3a91c2"
    start = b'--%s\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n' % boundary
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary.decode()}"}
    return Call("/detect?masks=false", start + file + b"\r\n--%s--\r\n" % boundary, headers, count)


def triton_call(file: bytes, count: int) -> Call:
    size = {"binary_data_size": 4 + len(file)}
    request = {
        "inputs": [{"name": "encoded", "datatype": "BYTES", "shape": [1, 1], "parameters": size}],
        "outputs": [{"name": name, "parameters": {"binary_data": name != OUTPUTS[0]}} for name in OUTPUTS],
    }
    text = json.dumps(request).encode()
    body = text + struct.pack("<I", len(file)) + file
    return Call("/v2/models/detector_encoded/infer", body, {JSON_BYTES: str(len(text))}, count)


def count_in(response: http.client.HTTPResponse) -> int:
    content = response.read()
    if response.status != 200:
        raise RuntimeError(f"a timed request got {response.status}: {content!r}")
    if length := response.getheader(JSON_BYTES):
        outputs = json.loads(content[: int(length)])["outputs"]
        return next(output["data"][0] for output in outputs if output["name"] == OUTPUTS[0])
    return len(json.loads(content)["detections"])


def keep_asking(url: str, calls: Sequence[Call], connections: int, start: float, stop: float) -> list[float]:
    """The latency of each request that was answered between two times."""

    def ask(first: int) -> list[float]:
        latencies = []
        with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            for call in itertools.islice(itertools.cycle(calls), 7 * first, None):
                sent = time.monotonic()
                connection.request("POST", call.path, call.body, call.headers)
                # FP16 and the batch's size may move a score across the threshold.
                if abs((count := count_in(connection.getresponse())) - call.count) > 2 + call.count // 4:
                    raise RuntimeError(f"a timed answer has {count} objects, and not {call.count}")
                if (answered := time.monotonic()) > stop:
                    break
                latencies += [answered - sent] * (answered > start)
        return latencies

    with ThreadPoolExecutor(connections) as threads:
        return list(itertools.chain(*threads.map(ask, range(connections))))


def main() -> None:
    from boxcar import Client
    from boxcar_build import serve

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, default=DATA / "models" / "yolov8n.onnx")
    parser.add_argument("--photos", type=Path, default=DATA / "coco" / "images")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--connections", type=int, default=16, help="of each process")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    report, files = Report(options.json), [path.read_bytes() for path in sorted(options.photos.glob("*.jpg"))]
    pool = ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn"))

    with serve(options.model, web_port=0) as server, Client(server.grpc_url) as client, pool:
        counts = list(map(len, client.detect_batch(files, masks=False)))
        list(pool.map(time.sleep, [0.2] * options.processes))

        def measure(url: str, make: Callable[[bytes, int], Call]) -> tuple[float, float]:
            """Photos a second, and the median latency in ms."""
            start = time.monotonic() + WARM_UP_S
            load = url, list(map(make, files, counts)), options.connections, start, start + options.seconds
            futures = [pool.submit(keep_asking, *load) for _ in range(options.processes)]
            latencies = [latency for future in futures for latency in future.result()]
            return len(latencies) / options.seconds, 1000 * statistics.median(latencies)

        peer, peer_ms = measure(server.http_url, triton_call)
        for name, make in {"raw body": raw_call, "form": form_call}.items():
            with report.attempt(name):
                rate, median_ms = measure(server.web_url, make)
                least = round(min(TARGET_SHARE, TARGET_RATE / peer), 3)
                details = {"median ms": median_ms, "Triton's median ms": peer_ms}
                against = "Triton's HTTP port"
                report.add(
                    Row(
                        f"web front, {name}",
                        options.model.stem,
                        against,
                        rate,
                        peer,
                        "frames/s",
                        least,
                        details=details,
                    )
                )
    report.exit()


if __name__ == "__main__":
    main()
