"""Live cameras at 30 frames a second through `Client.stream`: drops, latency, and what gives out first.

    python benchmarks/cameras.py [--sources 25] [--seconds 60] [--url URL]

Latency runs from the moment a frame is due at its camera until its boxes and masks reach the
consumer, so it includes the socket, H.264 decoding and colour conversion. A frame that was due in
the measured window and never arrived counts as dropped. A ramp then adds cameras until a target
is missed: first in one client process, then spread over several.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from camera_rig import RATE, cameras, first_frame_due

from boxcar import Client

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MOST_DROPPED, LONGEST_P99_MS = 0.001, 50
DRAIN_S = 0.5
BUSY_PERCENT, CONTENDED_GIL_MS = 85, 0.5


def watch(
    url: str, rig: str, numbers: range, epoch: float, window: tuple[float, float], **options: Any
) -> Any:
    """One client process. Returns a row for each frame due in the window, and this process's load."""
    sources = {str(camera): f"{rig}/{camera}/{epoch!r}" for camera in numbers}
    starts = {str(camera): first_frame_due(camera, epoch) for camera in numbers}
    rows, load = [], {}
    with Client(url) as client, client.stream(sources, **options) as stream:
        probe = threading.Thread(target=lambda: (load.update(own_load(*window)), stream.close()))
        probe.start()
        for result in stream:
            due = starts[result.source] + result.frame / RATE
            if window[0] <= due < window[1]:
                waited_s = stream.stats[result.source].latency_s
                rows.append((time.monotonic() - due, waited_s, len(result.detections)))
        probe.join()
    due = sum(np.ceil((window[1] - at) * RATE) - np.ceil((window[0] - at) * RATE) for at in starts.values())
    return np.reshape(rows, (-1, 3)), {**load, "due": due}


def own_load(start: float, end: float) -> dict[str, float]:
    """A sleeper wakes late by as long as it waits for the GIL, or for a core."""
    time.sleep(max(0, start - time.monotonic()))
    cpu_s, late_s = time.process_time(), [0.0]
    while (before := time.monotonic()) < end:
        time.sleep(0.02)
        late_s.append(time.monotonic() - before - 0.02)
    cores = (time.process_time() - cpu_s) / (end - start)
    time.sleep(DRAIN_S)
    return {"cores": cores, "gil_ms": 1000 * float(np.mean(late_s))}


def machine_load(start: float, end: float, server_pid: int | None) -> dict[str, float]:
    server = [psutil.Process(server_pid), *psutil.Process(server_pid).children(True)] if server_pid else []
    time.sleep(max(0, start - time.monotonic()))
    for meter in (psutil, *server):
        meter.cpu_percent()
    gpu = gpu_percent(end)
    cores = [process.cpu_percent() / 100 for process in server] or [np.nan]
    return {
        "machine_%": psutil.cpu_percent(),
        "server_cores": sum(cores),
        "busiest_server_process": max(cores),
        "gpu_%": gpu,
    }


def gpu_percent(end: float) -> float:
    if not shutil.which("nvidia-smi"):
        time.sleep(max(0, end - time.monotonic()))
        return np.nan
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-i", "0"]
    with subprocess.Popen([*query, "-lms", "500"], stdout=subprocess.PIPE, text=True) as sampler:
        time.sleep(max(0, end - time.monotonic()))
        sampler.terminate()
        return float(
            np.mean([int(word) for word in sampler.communicate()[0].split() if word.isdigit()] or np.nan)
        )


def measure(pool: Executor, setup: argparse.Namespace, sources: int, processes: int, seconds: float) -> Any:
    epoch = time.monotonic()
    window = (epoch + setup.warm_up, epoch + setup.warm_up + seconds)
    bounds = np.linspace(0, sources, processes + 1).astype(int).tolist()
    options = {"max_in_flight": setup.max_in_flight, "masks": not setup.no_masks}
    jobs = [
        pool.submit(watch, setup.url, setup.rig, range(*share), epoch, window, **options)
        for share in itertools.pairwise(bounds)
    ]
    machine = machine_load(*window, setup.server_pid)
    rows, loads = zip(*(job.result() for job in jobs), strict=True)
    arrived = np.concatenate(rows)
    total_s, waited_s, objects = (arrived if len(arrived) else np.full((1, 3), np.nan)).T
    due = sum(load["due"] for load in loads)
    report = {
        "sources": sources,
        "processes": processes,
        "frames_due": int(due),
        "dropped_%": 100 * (1 - len(arrived) / due),
        "p50_ms": 1000 * np.percentile(total_s, 50),
        "p99_ms": 1000 * np.percentile(total_s, 99),
        "until_decoded_p99_ms": 1000 * np.percentile(total_s - waited_s, 99),
        "after_decoded_p99_ms": 1000 * np.percentile(waited_s, 99),
        "objects_a_frame": objects.mean(),
        "client_cores": sum(load["cores"] for load in loads),
        "gil_wait_ms": max(load["gil_ms"] for load in loads),
        **machine,
    }
    met = report["dropped_%"] < 100 * MOST_DROPPED and report["p99_ms"] < LONGEST_P99_MS
    verdict = "targets met" if met else f"missed; likely limit: {likely_limit(report)}"
    print(json.dumps({key: np.round(value, 3).item() for key, value in report.items()}), verdict, flush=True)
    return met


def likely_limit(report: dict[str, float]) -> str:
    if report["gpu_%"] > BUSY_PERCENT:
        return "the GPU"
    if report["machine_%"] > BUSY_PERCENT:
        return "the machine's cores"
    if report["gil_wait_ms"] > CONTENDED_GIL_MS:
        return "the client's GIL"
    if report["until_decoded_p99_ms"] > report["after_decoded_p99_ms"]:
        return "decoding"
    return "the round trip to the server"


def ramp(pool: Executor, setup: argparse.Namespace) -> None:
    """Several processes start at the count that one could not hold."""
    counts = list(setup.ramp)
    for processes in (1, setup.processes):
        while counts and measure(pool, setup, counts[0], processes, setup.step_seconds):
            counts.pop(0)


@contextlib.contextmanager
def server(setup: argparse.Namespace) -> Iterator[tuple[str, int | None]]:
    if setup.url:
        yield setup.url, setup.server_pid
        return
    from boxcar_build import serve

    with serve(setup.model) as own:
        yield own.grpc_url, own.pid


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sources", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--model", default=DATA / "models/yolo26n-seg-raw.onnx", help="or a built folder")
    parser.add_argument("--url", help="of a running server, in place of --model")
    parser.add_argument("--server-pid", type=int, help="with --url, to report the server's CPU load")
    parser.add_argument("--videos", type=Path, default=DATA / "video")
    parser.add_argument("--ramp", type=int, nargs="*", default=[35, 50, 70, 100, 140], help="none: no ramp")
    parser.add_argument("--step-seconds", type=float, default=3)
    parser.add_argument("--processes", type=int, default=5, help="for the ramp's second half")
    parser.add_argument("--warm-up", type=float, default=3, help="seconds to connect, before each window")
    parser.add_argument("--max-in-flight", type=int)
    parser.add_argument("--no-masks", action="store_true")
    return parser.parse_args()


def main() -> None:
    setup = arguments()
    longest_s = setup.warm_up + max(setup.seconds, setup.step_seconds) + 10
    workers = setup.processes if setup.ramp else 1
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")))
        started = pool.map(time.sleep, [1] * workers)  # they load while the cameras and the server do
        setup.rig = stack.enter_context(cameras(setup.videos, longest_s))
        setup.url, setup.server_pid = stack.enter_context(server(setup))
        list(started)
        measure(pool, setup, setup.sources, 1, setup.seconds)
        ramp(pool, setup)


if __name__ == "__main__":
    main()
