"""The client's resident memory after 1,000 and 10,000 frames of a stream, with a quick and a slow consumer.

    python benchmarks/stream_memory.py [--model MODEL | --url URL]

Eight copies of a sample video are read at once. The slow consumer sleeps for twice as long as
the quick one took a frame, so the queues are always full. Each runs in a process of its own.
"""

import argparse
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from boxcar import Client

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
VIDEO = DATA / "video/one-by-one-person-detection.mp4"
EARLY, LATE, SAMPLES = 1_000, 10_000, 100


def consume(url: str, pause_s: float) -> tuple[float, float, float]:
    """Megabytes at the two marks, each a median over the frames before it, and seconds a frame."""
    resident_mb, process, started = [], psutil.Process(), time.monotonic()
    with Client(url) as client, client.stream([VIDEO] * 8) as stream:
        for _ in itertools.islice(stream, LATE):
            resident_mb.append(process.memory_info().rss / 1e6)
            time.sleep(pause_s)
    early, late = (float(np.median(resident_mb[mark - SAMPLES : mark])) for mark in (EARLY, LATE))
    return early, late, (time.monotonic() - started) / LATE


def compare(url: str) -> None:
    pause_s = 0.0
    for consumer in ("quick", "slow"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            early, late, frame_s = pool.submit(consume, url, pause_s).result()
        memory = f"{early:.1f} MB at {EARLY:,} frames, {late:.1f} MB at {LATE:,}: ratio {late / early:.3f}"
        print(f"{consumer} consumer ({1 / frame_s:.0f} frames/s): {memory}", flush=True)
        pause_s = 2 * frame_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=DATA / "models/yolo26n-seg-raw.onnx")
    parser.add_argument("--url", help="of a running server, in place of --model")
    arguments = parser.parse_args()
    if arguments.url:
        compare(arguments.url)
        return
    from boxcar_build import serve

    with serve(arguments.model) as server:
        compare(server.grpc_url)


if __name__ == "__main__":
    main()
