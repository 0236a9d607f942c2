"""Latency and refusals when a server is offered up to five times what it can do.

    python benchmarks/overload.py --model yolo-seg.onnx --topology fused --photos val2017

Capacity is measured first, with a fixed number of requests in flight. Then full batches are sent on a
timetable, whatever comes back. Frames lie in shared memory, so the server must be on this machine.
"""

import argparse
import asyncio
import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import traffic
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from numpy.typing import NDArray
from report import machine
from tritonclient.utils import InferenceServerException

from boxcar.contract import wire

IN_FLIGHT = 32
LOADS = (0.5, 2, 5)
RULES = {"score": 0.25, "iou": 0.45}
PARAMETERS = {"score_threshold": RULES["score"], "iou_threshold": RULES["iou"]}

Batch = tuple[str, tuple[int, ...]]
"""A shared-memory region's name, and the shape of the frames in it."""
Record = tuple[float, float, str]


@contextlib.contextmanager
def shared_batch(
    target: traffic.Target, photos: Sequence[Path]
) -> Iterator[tuple[Batch, list[traffic.Answer]]]:
    """An input that names a batch in shared memory, and the answers that it gets from an idle server."""
    frames: NDArray[np.uint8] = np.stack(
        [traffic.load(path, (320, 240)) for path in photos[: target.info.max_batch]]
    )
    with (
        tempfile.NamedTemporaryFile(dir="/dev/shm") as file,
        triton.InferenceServerClient(target.address) as client,
    ):
        frames.tofile(file.name)
        region = Path(file.name).name
        client.register_system_shared_memory(region, f"/{region}", frames.nbytes)
        try:
            batch = region, frames.shape
            result = client.infer(
                target.name, inputs(*batch), outputs=traffic.outputs(), parameters=PARAMETERS
            )
            yield batch, traffic.answers(result)
        finally:
            client.unregister_system_shared_memory(region)


def inputs(region: str, shape: tuple[int, ...]) -> list[triton.InferInput]:
    return [triton.InferInput(wire.IMAGES, shape, "UINT8").set_shared_memory(region, int(np.prod(shape)))]


async def send(
    target: traffic.Target,
    batch: Batch,
    own: Sequence[traffic.Answer],
    begin: float,
    seconds: float,
    *,
    in_flight: int = 0,
    interval_s: float = 0,
) -> list[Record]:
    """For each request: when it was sent, when it came back, and how. Times count from `begin`."""
    records: list[Record]
    records, request = [], {"inputs": inputs(*batch), "outputs": traffic.outputs(), "parameters": PARAMETERS}

    async def once() -> None:
        sent = time.monotonic() - begin
        try:
            result = await client.infer(target.name, **request, client_timeout=120)
        except InferenceServerException as error:
            outcome = "refused" if "UNAVAILABLE" in error.status() else str(error)
        else:
            pairs = zip(traffic.answers(result), own, strict=True)
            outcome = (
                "wrong" if any(traffic.judge(*pair, **RULES) == "wrong" for pair in pairs) else "accepted"
            )
        records.append((sent, time.monotonic() - begin, outcome))

    async def in_turn() -> None:
        while time.monotonic() < begin + seconds:
            await once()

    async with triton_aio.InferenceServerClient(target.address) as client:
        await client.is_server_ready()
        await asyncio.sleep(begin - time.monotonic())
        tasks = [asyncio.create_task(in_turn()) for _ in range(in_flight)]
        while interval_s and time.monotonic() < begin + seconds:
            tasks.append(asyncio.create_task(once()))
            await asyncio.sleep(begin + len(tasks) * interval_s - time.monotonic())
        await asyncio.gather(*tasks)
    return records


def run_sender(*arguments: Any, **pace: Any) -> list[Record]:
    return asyncio.run(send(*arguments, **pace))


def measure(
    pool: Executor,
    senders: int,
    job: tuple[traffic.Target, Batch, Sequence[traffic.Answer]],
    seconds: float,
    *,
    in_flight: int = 0,
    rate: float = 0,
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
    pace = {"in_flight": -(-in_flight // senders), "interval_s": rate and senders / rate}
    begin = time.monotonic() + 0.3
    runs = [
        pool.submit(run_sender, *job, begin + (rate and number / rate), seconds, **pace)
        for number in range(senders)
    ]
    sent, back, outcomes = map(
        np.array, zip(*(record for run in runs for record in run.result()), strict=True)
    )
    if faults := set(outcomes) - {"accepted", "refused"}:
        raise SystemExit(f"FAILED: {sorted(faults)[:5]}")
    return sent, back, outcomes == "accepted"


def rate_of(times: NDArray[np.float64], seconds: float) -> float:
    """Events a second, leaving out the first third, in which the queues fill."""
    return ((times >= seconds / 3) & (times < seconds)).sum() / (seconds * 2 / 3)


def percentiles(waits_s: NDArray[np.float64]) -> str:
    return "{:.1f}, {:.1f}".format(*np.percentile(waits_s * 1000, [50, 99])) if len(waits_s) else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    traffic.add_target_arguments(parser)
    parser.add_argument("--seconds", type=float, default=3, help="at each load")
    parser.add_argument("--senders", type=int, default=8, help="processes")
    arguments = parser.parse_args()
    seconds, senders = arguments.seconds, arguments.senders
    with (
        traffic.target_of(arguments) as target,
        shared_batch(target, traffic.photos_in(arguments.photos)) as (batch, own),
        ProcessPoolExecutor(senders, traffic.process_context()) as pool,
    ):
        job = target, batch, own
        list(pool.map(time.sleep, [0.3] * senders))  # starts the processes
        _, back, accepted = measure(pool, senders, job, seconds, in_flight=IN_FLIGHT)
        capacity = accepted.sum() / back.max()
        print(f"{arguments.url or arguments.topology}; {machine()}")
        print(f"capacity: {capacity:.1f} requests a second, of {len(own)} frames each\n")
        print("| Offered | Served | Refused | Accepted, ms: median, p99 | Refused, ms: median, p99 |")
        print("|---|---|---|---|---|")
        for load in LOADS:
            sent, back, accepted = measure(pool, senders, job, seconds, rate=load * capacity)
            offered, served = rate_of(sent, seconds) / capacity, rate_of(back[accepted], seconds) / capacity
            waits = back - sent
            print(
                f"| {offered:.1f}× | {served:.2f}× | {1 - accepted.mean():.0%} "
                f"| {percentiles(waits[accepted])} | {percentiles(waits[~accepted])} |"
            )


if __name__ == "__main__":
    main()
