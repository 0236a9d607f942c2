"""Live cameras at 30 frames a second through one `boxcar detect`: drops, latency, cores and right answers.

    python benchmarks/cameras.py --runs 120@1080 200@720 [--seconds 60] [--model FILE]

Latency runs from the moment a frame is due at its camera until its JSON line has been read from the
command. A frame that was due in the measured window and never arrived counts as dropped. A run that
ends in `+`, such as 96@1080+, also tracks and counts at a line; `:5` after it sets its own seconds.
"""

import argparse
import contextlib
import json
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
import psutil
from camera_rig import RATE, Cameras, cameras, shown_by, write_clips
from report import DATA
from serving_rig import share_decoded_on_cpu

from boxcar import Client
from boxcar.contract.packets import Coding, Packet
from boxcar_build import serve
from boxcar_cli.tools.bench.counters import read_counters

MOST_DROPPED, LONGEST_P99_MS, LEAST_MATCHED = 0.001, 50, 0.98
SURE_SCORE, SAME_IOU, CHECK_EVERY = 0.4, 0.9, 23
SETTLE_S, DRAIN_S, LONGEST_START_S = 2.5, 0.3, 40
_KEY = re.compile(rb'"source": ?"[^"]*/(\d+)", ?"frame": ?(\d+)')

Objects = list[tuple[int, float, Sequence[float]]]
"""Each object's class, score and box."""


@contextlib.contextmanager
def detecting(url: str, rig: Cameras, count: int, flags: Sequence[str]) -> Iterator[tuple[int, list[Any]]]:
    """Yield the command's process id, and a growing list of its lines with the time that each came."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as sources:
        print(*(f"{rig.url}/{camera}" for camera in range(count)), sep="\n", file=sources, flush=True)
        command = [sys.executable, "-m", "boxcar_cli", "detect", sources.name, "--url", url, "--json", "-"]
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, bufsize=1 << 20) as process:
            lines: list[tuple[float, bytes]] = []

            def read() -> None:
                for line in process.stdout or ():
                    lines.append((time.monotonic(), line))

            (reader := threading.Thread(target=read)).start()
            try:
                yield process.pid, lines
            finally:
                process.send_signal(signal.SIGINT)
                reader.join()


def wait_for_all(lines: list[tuple[float, bytes]], count: int) -> float:
    """Return the seconds until every camera had given a result."""
    started, seen, read = time.monotonic(), set(), 0
    while len(seen) < count and time.monotonic() < started + LONGEST_START_S:
        time.sleep(0.2)
        new = lines[read:]
        seen, read = seen | {key_of(line)[0] for _, line in new}, read + len(new)
    return time.monotonic() - started


def key_of(line: bytes) -> tuple[int, int]:
    camera, frame = _KEY.search(line).groups()
    return int(camera), int(frame)


def cores_used(pids: dict[str, int], seconds: float) -> dict[str, list[float]]:
    """Return the load of each of these processes and of its children, busiest first."""
    families = {
        name: [psutil.Process(pid), *psutil.Process(pid).children(True)] for name, pid in pids.items()
    }
    for process in (each for family in families.values() for each in family):
        process.cpu_percent()
    time.sleep(seconds)
    loads = {name: [process.cpu_percent() / 100 for process in family] for name, family in families.items()}
    return {
        name: sorted((round(x, 2) for x in load if x > 0.02), reverse=True) for name, load in loads.items()
    }


def as_pixels(url: str, clips: Sequence[Path]) -> list[list[Objects]]:
    """Return what each frame of each clip gives when it is decoded here."""

    def detect(clip: Path) -> list[Objects]:
        found = (result.detections for result in client.stream(clip, masks=False))
        return [list(zip(each.class_ids, each.scores, each.boxes_xyxy, strict=True)) for each in found]

    with Client(url, transport="shm") as client, ThreadPoolExecutor(len(clips)) as pool:
        return list(pool.map(detect, clips))


def matches(one: Objects, other: Objects) -> list[bool]:
    """Return whether each sure object of either has its like in the other."""
    return [
        any(class_id == its_class and iou(box, its_box) >= SAME_IOU for its_class, _, its_box in theirs)
        for ours, theirs in ((one, other), (other, one))
        for class_id, score, box in ours
        if score > SURE_SCORE
    ]


def iou(one: Sequence[float], other: Sequence[float]) -> float:
    a, b = np.asarray(one), np.asarray(other)
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return float(shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared))


def decoders_alone(clips: Sequence[Path], seconds: float = 1.0, threads: int = 16) -> float:
    """Return the frames a second that the GPU's decoders give when nothing else is done."""
    from boxcar_server.arrays import cupy
    from boxcar_server.steps.cameras.codecs import Hardware

    def prepare(clip: Path) -> tuple[Hardware, list[Packet]]:
        cupy().cuda.Device(0).use()
        with av.open(str(clip)) as container:
            first = next(container.decode(video=0))
        with av.open(str(clip)) as container:
            annex_b = av.bitstream.BitStreamFilterContext("h264_mp4toannexb", container.streams.video[0])
            data = [bytes(each) for packet in container.demux(video=0) for each in annex_b.filter(packet)]
        decoder, packets = Hardware(Coding(False, 2, 0), first), [Packet(each, 0, False) for each in data]
        list(decoder.decode(packets[0]))
        return decoder, packets

    def run(decoder: Hardware, packets: list[Packet]) -> int:
        count = 0
        while time.monotonic() < until:
            list(decoder.decode(packets[count % len(packets)]))
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        prepared = list(pool.map(prepare, (clips[index % len(clips)] for index in range(threads))))
        until = time.monotonic() + seconds
        return sum(pool.map(lambda each: run(*each), prepared)) / seconds


def measure(server: Any, rig: Cameras, count: int, seconds: float, flags: list[str], expected: Any) -> dict:
    with detecting(server.grpc_url, rig, count, flags) as (pid, lines):
        start_s = wait_for_all(lines, count)
        time.sleep(SETTLE_S)
        before, start = read_counters(server.metrics_url), time.monotonic()
        cores = cores_used({"client": pid, "server": server.pid}, seconds)
        end = time.monotonic()
        time.sleep(DRAIN_S)
        on_cpu = share_decoded_on_cpu(read_counters(server.metrics_url) - before)
    began = np.array(rig.started_at[:count])
    due = (np.ceil((end - began) * RATE) - np.ceil((start - began) * RATE)).sum()
    delays_ms, matched = [], []
    for index, (read_at, line) in enumerate(lines):
        camera, frame = key_of(line)
        if start <= (due_at := began[camera] + frame / RATE) < end:
            delays_ms.append((read_at - due_at) * 1000)
            if index % CHECK_EVERY == 0 and not flags:
                found = [
                    (each["class_id"], each["score"], each["box_xyxy"])
                    for each in json.loads(line)["detections"]
                ]
                clip, shown = shown_by(camera, frame)
                matched += matches(found, expected[clip][shown])
    p50, p99 = np.percentile(delays_ms or [np.inf], [50, 99])
    dropped, share = 1 - len(delays_ms) / due, np.mean(matched) if matched else None
    holds = dropped < MOST_DROPPED and p99 < LONGEST_P99_MS and (bool(flags) or (share or 0) >= LEAST_MATCHED)
    figures = {"dropped_%": 100 * dropped, "p50_ms": p50, "p99_ms": p99, "seconds_to_start": start_s}
    figures["decoded_on_cpu_%"] = 100 * on_cpu
    checks = {"objects_checked": len(matched), "matched_%": share and round(100 * share, 2)}
    return {
        "holds": bool(holds),
        **{key: round(value, 3) for key, value in figures.items()},
        **checks,
        **cores,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", nargs="+", default=["120@1080", "200@720"], metavar="CAMERAS@LINES")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--model", default=DATA / "models/yolov8n.onnx", help="or a built folder")
    parser.add_argument("--videos", type=Path, default=DATA / "video")
    parser.add_argument("--clips", type=Path, help="a folder that keeps the encoded clips between runs")
    parser.add_argument("--cpu", action="store_true", help="only try the benchmark itself, with no GPU")
    options = parser.parse_args()
    runs = [re.fullmatch(r"(\d+)@(\d+)(\+?):?([\d.]*)", run).groups() for run in options.runs]
    with tempfile.TemporaryDirectory() as scratch, serve(options.model) as server:
        for lines in dict.fromkeys(int(run[1]) for run in runs):
            clips = write_clips(options.videos, lines, options.clips or Path(scratch))
            expected, alone = (
                as_pixels(server.grpc_url, clips),
                np.nan if options.cpu else decoders_alone(clips),
            )
            with cameras(clips) as rig:
                for count, _, tracks, seconds in (run for run in runs if int(run[1]) == lines):
                    flags = ["--line", f"middle=0,{lines // 2},{2 * lines},{lines // 2}"] * bool(tracks)
                    figures = measure(
                        server, rig, int(count), float(seconds or options.seconds), flags, expected
                    )
                    share = {
                        "decoders_alone": alone,
                        "of_decoders_%": round(100 * int(count) * RATE / alone, 1),
                    }
                    print(f"{count}@{lines}{tracks}", json.dumps(figures | share), flush=True)


if __name__ == "__main__":
    main()
