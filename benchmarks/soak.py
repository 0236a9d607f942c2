"""Many clients at once, every tenth request malformed: is each answer its own, and does memory level off?

    python benchmarks/soak.py --model yolo-seg.onnx --topology fused --photos val2017

Each client is a process with its own photos, frame size and thresholds. Frames are small, about 300
pixels wide, so that the network and not gRPC sets the pace. Exits non-zero on any fault.
GPU memory is the whole card's, so nothing else may use it meanwhile.
"""

import argparse
import io
import itertools
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import AbstractContextManager
from pathlib import Path
from threading import Barrier, BrokenBarrierError
from typing import Any

import numpy as np
import psutil
import traffic
import tritonclient.grpc as triton
from numpy.typing import NDArray
from PIL import Image
from report import machine
from tritonclient.utils import InferenceServerException

from boxcar.contract import wire

PHOTOS_A_CLIENT = 8
MIB = 1 << 20
FINE = {"same", "tie", "refused"}

Result = tuple[Counter[str], dict[str, float], list[traffic.Answer]]
"""One client's verdicts, its rules, and the answers that its photos got alone."""


class Sender:
    """One client. Its photos are first sent alone, which gives the answers that all others must match."""

    def __init__(self, number: int, target: traffic.Target, paths: Sequence[Path]) -> None:
        self.target, self.random = target, np.random.default_rng(number)
        self.client = triton.InferenceServerClient(target.address)
        self.example = ""
        self.rules = {"score": 0.15 + 0.02 * (number % 16), "iou": 0.45 + 0.05 * (number % 5)}
        photos: list[Any] = [traffic.load(path, (256 + 5 * number, 192 + 3 * number)) for path in paths]
        self.frames = {wire.IMAGES: np.stack(photos), wire.ENCODED: np.array([*map(_jpeg, photos)], object)}
        self.own = {
            kind: [self.call(kind, frames[index : index + 1], masks=True)[0] for index in range(len(frames))]
            for kind, frames in self.frames.items()
        }

    def call(
        self, kind: str, frames: NDArray[Any], *, masks: bool = False, **parameters: Any
    ) -> list[traffic.Answer]:
        result = self.client.infer(
            self.target.name + (wire.ENCODED_SUFFIX if kind == wire.ENCODED else ""),
            [traffic.tensor(kind, frames)],
            outputs=traffic.outputs(masks=masks and self.target.info.mask_size > 0),
            parameters={
                "score_threshold": self.rules["score"],
                "iou_threshold": self.rules["iou"],
                **parameters,
            },
            client_timeout=60,
        )
        return traffic.answers(result)

    def send_good(self, most: int) -> list[str]:
        """One request in six carries JPEG files, and one in four asks for masks."""
        kind = wire.ENCODED if self.random.random() < 1 / 6 else wire.IMAGES
        size = min(most, self.random.integers(self.target.info.max_batch) + 1)
        chosen = self.random.integers(len(self.own[kind]), size=size)
        try:
            answers = self.call(kind, self.frames[kind][chosen], masks=self.random.random() < 1 / 4)
        except InferenceServerException as error:
            return [f"good request failed: {error}"] * size
        verdicts = []
        for answer, index in zip(answers, chosen, strict=True):
            verdicts.append(traffic.judge(answer, own := self.own[kind][index], **self.rules))
            if verdicts[-1] == "wrong" and not self.example:
                self.example = f"{kind}, one of {size}, {self.rules}:\n got {answer[:3]}\n alone {own[:3]}"
                print(self.example)
        return verdicts

    def send_malformed(self) -> str:
        frame, (file,) = self.frames[wire.IMAGES][:1], self.frames[wire.ENCODED][0]
        faults: list[tuple[str, NDArray[Any], dict[str, Any]]] = [
            (wire.ENCODED, np.array([[file[: len(file) // 2]]], object), {}),
            (wire.ENCODED, np.array([[b"no image"]], object), {}),
            (wire.ENCODED, np.array([[b""]], object), {}),
            (wire.IMAGES, frame, {"score_threshold": 1.5}),
            (wire.IMAGES, frame, {"classes": "cat"}),
            (wire.IMAGES, frame.astype(np.int8), {}),
        ]
        number = self.random.integers(len(faults))
        kind, frames, parameters = faults[number]
        try:
            self.call(kind, frames, **parameters)
        except InferenceServerException as error:
            return "refused" if "INVALID_ARGUMENT" in error.status() else f"fault {number} got: {error}"
        return f"fault {number} was answered"


def _jpeg(photo: Image.Image) -> list[bytes]:
    photo.save(file := io.BytesIO(), "JPEG", quality=90)
    return [file.getvalue()]


def run_client(
    number: int,
    target: traffic.Target,
    paths: Sequence[Path],
    frames: int,
    turn: AbstractContextManager[object],
    start: Barrier,
) -> Result:
    try:
        with turn:  # so that no reference answer shares a batch
            sender = Sender(number, target, paths)
    except BaseException:
        start.abort()
        raise
    start.wait()
    verdicts: Counter[str] = Counter()
    for request in itertools.count(number):
        if request % 10 == 9:
            verdicts[sender.send_malformed()] += 1
            continue
        verdicts.update(answered := sender.send_good(frames))
        if not (frames := frames - len(answered)):
            break
    return verdicts, sender.rules, [answer._replace(masks=None) for answer in sender.own[wire.IMAGES]]


def memory_mib(pid: int | None) -> dict[str, float]:
    used = {}
    if pid:
        server = psutil.Process(pid)
        stubs = server.children()
        used["host"] = sum(process.memory_info().rss for process in [server, *stubs]) / MIB
        used["shared"] = sum(Path("/dev/shm", stub.cmdline()[2]).stat().st_size for stub in stubs) / MIB
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        lines = subprocess.run(query, capture_output=True, text=True).stdout.split()
        used["GPU"] = sum(int(line) for line in lines if line.isdigit())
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


def soak(
    target: traffic.Target, photos: Sequence[Path], clients: int, frames: int
) -> tuple[list[Result], list[dict[str, float]], float]:
    context = traffic.process_context()
    with context.Manager() as manager, ProcessPoolExecutor(clients, context) as pool:
        turn, start = manager.Lock(), manager.Barrier(clients + 1, timeout=600)
        shares = enumerate(map(len, np.array_split(range(frames), clients)))
        runs = [
            pool.submit(
                run_client, number, target, photos[number::clients][:PHOTOS_A_CLIENT], share, turn, start
            )
            for number, share in shares
        ]
        try:
            start.wait()
        except BrokenBarrierError:
            raise SystemExit(f"FAILED: a client did not start: {[run.exception() for run in runs]}") from None
        samples: list[dict[str, float]]
        began, samples = time.perf_counter(), []
        while wait(runs, timeout=0.25).not_done or len(samples) < 4:
            samples.append(memory_mib(target.pid))
        return [run.result() for run in runs], samples, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    traffic.add_target_arguments(parser)
    parser.add_argument("--pid", type=int, help="with --url: tritonserver's process, for its memory")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--frames", type=int, default=100_000, help="good frames, of all clients together")
    arguments = parser.parse_args()
    photos = traffic.photos_in(arguments.photos)
    if min(len(photos), arguments.frames) < arguments.clients:
        parser.error("each client needs at least one photo and one frame")
    with traffic.target_of(arguments) as target:
        target = target._replace(pid=target.pid or arguments.pid)
        results, samples, seconds = soak(target, photos, arguments.clients, arguments.frames)
    verdicts: Counter[str] = sum((verdicts for verdicts, *_ in results), Counter())
    print(f"{arguments.url or arguments.topology}; {machine()}; {arguments.clients} clients")
    print(f"{arguments.frames} frames in {seconds:.1f} s: {arguments.frames / seconds:.0f} a second")
    print(f"frames answered: {verdicts['same']} the same, {verdicts['tie']} a tie, {verdicts['wrong']} wrong")
    print(f"malformed requests refused: {verdicts['refused']}")
    report_power(results)
    level = report_memory(samples)
    faults = Counter({verdict: count for verdict, count in verdicts.items() if verdict not in FINE})
    if faults or not level:
        raise SystemExit(f"FAILED: {faults.most_common(10) or 'memory grows'}")


if __name__ == "__main__":
    main()
