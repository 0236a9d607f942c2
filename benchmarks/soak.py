"""Many clients at once, by every way in: is each answer its own, and does memory level off?

    python benchmarks/soak.py --model yolo-seg.onnx --photos val2017 --frames 1000000

Each client is a process with its own photos, frame size and thresholds, and its every tenth request is
malformed. Beside them clients are killed, and floods offer five times what the server answers. Frames
are small, about 300 pixels wide, so that the network and not gRPC sets the pace. At the end come files
of ten times the usual size. Exits non-zero on any fault. Leave the GPU to it: a video that the GPU has no
room for is decoded on the CPU, and its scores may then differ by more than is allowed here.
"""

import argparse
import io
import itertools
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from pathlib import Path
from threading import Barrier, BrokenBarrierError
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil
import soak_trouble
import traffic
from report import machine
from serving_rig import gpu_mib_by_process, share_decoded_on_cpu
from soak_clients import ROUTES

from boxcar import Client
from boxcar.contract import wire
from boxcar_cli.tools.bench.counters import read_counters

PHOTOS_A_CLIENT, REPORT_EVERY, SAMPLES_A_LINE = 8, 500, 50
MIB = 1 << 20
FINE = {"same", "tie", "refused", "flood refused", "flood frames", "flood seconds", "killed"}
USUAL_WH = 640, 480

Result = tuple[Counter[str], dict[str, float], list[traffic.Answer]]
"""One client's verdicts, its rules, and the answers that its photos got alone."""


def run_client(
    route: str,
    number: int,
    target: traffic.Target,
    paths: Sequence[Path],
    frames: int,
    frames_done: Any,
    turn: AbstractContextManager[object],
    start: Barrier,
) -> Result:
    """Send until all the clients together have had their frames."""
    try:
        with turn:  # so that no reference answer shares a batch
            sender = ROUTES[route](number, target, paths)
    except BaseException:
        start.abort()
        raise
    start.wait()
    verdicts: Counter[str] = Counter()
    unreported, step = 0, min(REPORT_EVERY, frames // 50 + 1)
    for request in itertools.count(number):
        if request % 10 == 9:
            verdicts[sender.send_malformed()] += 1
            continue
        verdicts.update(answered := sender.send_good(frames))
        if (unreported := unreported + len(answered)) >= step:
            with turn:
                frames_done.value = total = frames_done.value + unreported
            if total >= frames:
                break
            unreported = 0
    return verdicts, sender.rules, [answer._replace(masks=None) for answer in sender.own[wire.IMAGES]]


def memory_mib(pid: int | None) -> dict[str, float]:
    """The clients' segments that a step has mapped are the memory that it pins as it goes."""
    used = {}
    if pid:
        server = psutil.Process(pid)
        stubs = server.children()
        used["host"] = sum(process.memory_info().rss for process in [server, *stubs]) / MIB
        used["shared"] = sum(Path("/dev/shm", stub.cmdline()[2]).stat().st_size for stub in stubs) / MIB
        lines = (line for stub in stubs for line in Path(f"/proc/{stub.pid}/maps").read_text().splitlines())
        bounds = (line.split()[0].split("-") for line in lines if "memfd:boxcar" in line)
        used["pinned"] = sum(int(stop, 16) - int(start, 16) for start, stop in bounds) / MIB
        if shutil.which("nvidia-smi"):
            used["GPU"] = sum(map(sum, gpu_mib_by_process(pid).values()))
    return used


def report_memory(samples: Sequence[dict[str, float]]) -> bool:
    """Level: the last quarter's median is within 1% and 16 MiB of the first half's peak."""
    level = True
    for name in samples[0]:
        quarters = np.array_split([sample[name] for sample in samples], 4)
        peak = np.concatenate(quarters[:2]).max()
        grows = np.median(quarters[-1]) > peak * 1.01 + 16
        peaks = ", ".join(f"{quarter.max():.0f}" for quarter in quarters)
        print(f"{name} memory, peak MiB in each quarter: {peaks}: {'GROWS' if grows else 'level'}")
        level &= not grows
    return level


def report_power(results: Sequence[Result]) -> None:
    """How many mix-ups between two photos the check would catch; blank photos look alike."""
    photos = [(rules, answer) for _, rules, answers in results for answer in answers]
    pairs = itertools.permutations(photos, 2)
    caught = [traffic.judge(other, own, **rules) == "wrong" for (rules, own), (_, other) in pairs]
    print(f"the check tells apart {np.mean(caught):.1%} of all pairs of the {len(photos)} photos")


def report_large_pictures(target: traffic.Target, photo: Path, clients: int, seconds: float = 2) -> None:
    """The peak while every client sends full batches of files: the usual size, and ten times its sides."""

    def send(file: bytes) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            client.detect_batch([file] * target.info.max_batch)

    url = f"grpc://{target.address}"
    with Client(url, name=target.name, timeout_s=300) as client, ThreadPoolExecutor(clients) as pool:
        for width, height in (USUAL_WH, (10 * USUAL_WH[0], 10 * USUAL_WH[1])):
            traffic.load(photo, (width, height)).save(file := io.BytesIO(), "JPEG")
            runs, samples = [pool.submit(send, file.getvalue()) for _ in range(clients)], []
            while wait(runs, timeout=0.05).not_done:
                samples.append(memory_mib(target.pid))
            for run in runs:
                run.result()
            peaks = ", ".join(f"{name} {max(sample[name] for sample in samples):.0f}" for name in samples[0])
            print(f"peak MiB with files of {width}x{height}: {peaks}")


def soak(
    target: traffic.Target, photos: Sequence[Path], options: argparse.Namespace
) -> tuple[list[Result], Counter[str], list[dict[str, float]], float]:
    """Return each client's result, what the troublemakers met, the samples of memory, and the seconds."""
    context, clients, routes = traffic.process_context(), options.clients, options.routes
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(clients + soak_trouble.FLOODERS, context) as pool,
        ThreadPoolExecutor(1) as thread,
    ):
        frames_done, done = manager.Value("q", 0), manager.Event()
        shared = options.frames, frames_done, manager.Lock(), manager.Barrier(clients + 1, timeout=600)
        runs = [
            pool.submit(run_client, route, number, target, photos[number::clients][:PHOTOS_A_CLIENT], *shared)
            for number, route in zip(range(clients), itertools.cycle(routes))
        ]
        try:
            shared[-1].wait()
        except BrokenBarrierError:
            raise SystemExit(f"FAILED: a client did not start: {[run.exception() for run in runs]}") from None
        began, samples = time.time(), []
        mortal = [route for route in routes if route != "cuda_shm"]  # Their contexts would blur GPU memory.
        killed = thread.submit(soak_trouble.kill_clients, target, photos, mortal, done)
        floods = [
            pool.submit(soak_trouble.flood, target, photos[0], frames_done, began, done)
            for _ in range(soak_trouble.FLOODERS)
        ]
        try:
            while wait(runs, timeout=0.25).not_done or len(samples) < 4:
                samples.append(memory_mib(target.pid))
                if len(samples) % SAMPLES_A_LINE == 0:
                    print(f"{time.time() - began:.0f} s: {frames_done.value} frames", flush=True)
        finally:
            done.set()
        seconds = time.time() - began
        trouble = sum((flood.result() for flood in floods), Counter(killed=killed.result()))
        return [run.result() for run in runs], trouble, samples, seconds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    traffic.add_target_arguments(parser)
    routes = [route for route in ROUTES if "cuda" not in route or shutil.which("nvidia-smi")]
    parser.add_argument("--pid", type=int, help="with --url: tritonserver's process, for its memory")
    parser.add_argument("--http-url", help="with --url: the same server's HTTP port")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=routes)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--frames", type=int, default=100_000, help="good frames, of all clients together")
    parser.add_argument("--no-large-pictures", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    photos = traffic.photos_in(options.photos)
    if len(photos) < options.clients:
        raise SystemExit("each client needs at least one photo")
    with traffic.target_of(options) as target:
        http_address = target.http_address or urlsplit(options.http_url or "").netloc
        target = target._replace(pid=target.pid or options.pid, http_address=http_address)
        results, trouble, samples, seconds = soak(target, photos, options)
        verdicts: Counter[str] = sum((verdicts for verdicts, *_ in results), trouble)
        frames = verdicts["same"] + verdicts["tie"] + verdicts["wrong"]
        print(
            f"{options.url or options.topology}; {machine()}; {options.clients} clients, by {options.routes}"
        )
        print(f"{frames} frames in {seconds:.1f} s: {frames / seconds:.0f} a second")
        print(f"answers: {verdicts['same']} the same, {verdicts['tie']} a tie, {verdicts['wrong']} wrong")
        print(f"malformed requests refused: {verdicts['refused']}; clients killed: {verdicts['killed']}")
        if offered := verdicts["flood frames"]:
            load = offered / verdicts["flood seconds"] * soak_trouble.FLOODERS / (frames / seconds)
            print(f"floods offered {load:.1f} times that; {verdicts['flood refused']} requests were refused")
        if target.metrics_url:
            on_cpu = share_decoded_on_cpu(read_counters(target.metrics_url), target.name)
            print(f"video packets decoded on the CPU: {on_cpu:.1%}")
        report_power(results)
        level = report_memory(samples)
        if not options.no_large_pictures:
            report_large_pictures(target, photos[0], options.clients)
    faults = Counter({verdict: count for verdict, count in verdicts.items() if verdict not in FINE})
    if faults or not level:
        raise SystemExit(f"FAILED: {faults.most_common(10) or 'memory grows'}")


if __name__ == "__main__":
    main()
