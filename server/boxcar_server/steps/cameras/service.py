"""Requests of packets: admitted here, decoded on a pool of threads, and then batched."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from boxcar import InvalidInputError, OverloadedError
from boxcar.contract import errors, packets
from boxcar.contract.packets import Ending, Outcome, Parcel, Problem, Report
from boxcar_server.arrays import Array, cupy, is_cuda_error
from boxcar_server.layout import GPU_PARAMETER, NETWORKS_PARAMETER, decoding_gpus, packet_results
from boxcar_server.ops.table import ROI
from boxcar_server.runtime.memory import give_back_stacks
from boxcar_server.runtime.slots import open_slots, slot_count
from boxcar_server.spec import Spec
from boxcar_server.steps.cameras.batcher import Batcher
from boxcar_server.steps.cameras.codecs import decoding_stream
from boxcar_server.steps.cameras.decoders import Decoder, Decoders, Full, Gone
from boxcar_server.steps.cameras.exchange import Exchange, Frames
from boxcar_server.steps.jobs import Requests, parameters_of
from boxcar_server.steps.kinds import Config, Fused
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.replies import Reply
from boxcar_server.steps.tables import Tables
from boxcar_server.steps.workers import Workers

MOST_PACKETS_HELD, MOST_BYTES_HELD = 512, 256 << 20
MOST_REQUEST_BYTES = 64 << 20
_GPU_THREADS, _SWEEP_EVERY_S = 16, 1.0
_PACKETS_A_TASK = 2
"""Smaller parcels share a thread. Waking one for each costs too much, and larger groups wait too long."""
_PROBLEMS: dict[type[Exception], Problem] = {Gone: "gone", Full: "full", InvalidInputError: "invalid"}

Task = list[tuple[int, Decoder, Parcel]]
"""What one thread decodes. Each parcel has its place in the request, and its decoder."""


class Cameras:
    def __init__(self, spec: Spec, folder: Path, config: Config, metrics: Metrics) -> None:
        given = {key: value["string_value"] for key, value in config["parameters"].items()}
        self._spec, self._gpu, self._metrics = spec, int(given[GPU_PARAMETER]), metrics
        self._networks = folder.parents[1] / given[NETWORKS_PARAMETER] / folder.name
        self._step, self._tables, self._results = (
            Fused(spec, config, metrics),
            Tables(spec),
            packet_results(spec),
        )
        self._decoders = Decoders(spec)
        self._batcher = Batcher(self._open_workers, spec.limits.pooled_batch)
        threads = _GPU_THREADS if spec.device == "gpu" else len(os.sched_getaffinity(0))
        self._threads = ThreadPoolExecutor(threads, initializer=self._use_gpu)
        self._stream: Any = None
        """The GPU places frames on it. Making it takes memory, so that waits for the first camera."""
        self._row = functools.lru_cache(maxsize=256)(self._make_row)
        self._held_packets = self._held_bytes = 0
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._sweeper = threading.Thread(target=self._sweep, daemon=True)
        self._sweeper.start()

    def execute(self, requests: Requests) -> None:
        for request, reply in requests:
            try:
                self._read(request, reply)
            except Exception as error:
                reply.fail(error)

    def close(self) -> None:
        self._closed.set()
        self._sweeper.join()
        self._threads.shutdown()
        self._batcher.close()
        self._step.close()

    def _read(self, request: Any, reply: Reply) -> None:
        (tensor,) = request.inputs()
        if tensor.shape()[0] > MOST_REQUEST_BYTES:
            raise InvalidInputError(f"a request holds at most {MOST_REQUEST_BYTES:,} bytes of packets")
        content, parameters = tensor.as_numpy().tobytes(), parameters_of(request)
        token, parcels, warm_up = packets.unpack(content)
        for decoder in filter(None, (self._decoders.find(parcel.token) for parcel in parcels)):
            if (earlier := decoder.last_request) and earlier.token == token:
                earlier.answer_to(reply)
                return
        self._tables.rules(parameters, None)
        count = sum(len(parcel.packets) for parcel in parcels)
        warm = self._batcher.warm_up() if count or warm_up else None
        self._hold(count, len(content))
        release = functools.partial(self._hold, -count, -len(content))
        exchange = Exchange(token, len(parcels), results=self._results, report=self._report, on_end=release)
        exchange.answer_to(reply)
        taken: Task = []
        for index, parcel in enumerate(parcels):
            try:
                decoder = self._decoders.take(parcel)
            except (Gone, Full) as error:
                self._pass_on(exchange, index, _failed(error), [])
            else:
                decoder.last_request = exchange
                taken.append((index, decoder, parcel))
        for task in _in_tasks(taken):
            self._threads.submit(self._work, exchange, task, parameters, warm)
        if not parcels:
            exchange.line_up()

    def _hold(self, count: int, nbytes: int) -> None:
        with self._lock:
            is_over = (
                self._held_packets + count > MOST_PACKETS_HELD or self._held_bytes + nbytes > MOST_BYTES_HELD
            )
            if is_over and count > 0:
                raise OverloadedError(f"{errors.BUSY}: it holds all the packets that it can")
            self._held_packets += count
            self._held_bytes += nbytes

    def _work(self, exchange: Exchange, task: Task, parameters: str, warm: Future[None] | None) -> None:
        ended = []
        for index, decoder, parcel in task:
            try:
                outcome, frames = self._attempt(decoder, parcel, parameters, warm)
                if outcome.problem or parcel.ending == Ending.CLOSE:
                    self._decoders.remove(decoder)
                    ended.append(decoder)
                else:
                    self._decoders.put_back(decoder)
                self._pass_on(exchange, index, outcome, frames)
            except Exception as error:
                exchange.settle(error)
        for decoder in ended:  # This is slow, so the answer goes first.
            decoder.release()

    def _attempt(
        self, decoder: Decoder, parcel: Parcel, parameters: str, warm: Future[None] | None
    ) -> tuple[Outcome, Frames]:
        """A stream that cannot be decoded loses its decoder, and leaves the other parcels alone."""
        try:
            if warm and (failure := warm.exception()):
                raise Full(f"the server cannot load the detector for packets: {failure}")
            return self._decode(decoder, parcel, parameters)
        except Exception as error:
            if is_cuda_error(error):
                raise
            return _failed(error), []

    def _decode(self, decoder: Decoder, parcel: Parcel, parameters: str) -> tuple[Outcome, Frames]:
        shown, lost, frames = [], [], []
        for position, place in decoder.decode(parcel):
            if place is None:
                lost.append(position)
                continue
            row = self._row(parameters, parcel.roi, decoder.size_hw)
            frames.append((row, place(row)))
            shown.append((position, *decoder.size_hw))
        count = len(parcel.packets)
        self._metrics.add(decoded_packets=count, cpu_decoded_packets=count * decoder.is_on_cpu)
        return Outcome(shown, lost, decoder.met_damage()), frames

    def _make_row(self, parameters: str, roi: tuple[int, ...], size_hw: tuple[int, int]) -> Array:
        rules = self._tables.rules(parameters, None).copy()
        if any(roi):
            rules[ROI] = roi
        return self._tables.for_frames([size_hw], rules, None)[0]

    def _pass_on(self, exchange: Exchange, index: int, outcome: Outcome, frames: Frames) -> None:
        if exchange.decoded(index, outcome, frames) and exchange.line_up(self._stream):
            self._batcher.put(exchange)

    def _report(self, outcomes: Sequence[Outcome]) -> Report:
        processes, decoders = len(decoding_gpus(self._spec)), self._decoders
        return Report(processes, decoders.has_hardware, self._batcher.is_warm, len(decoders), outcomes)

    def _use_gpu(self) -> None:
        if self._spec.device == "gpu":
            cupy().cuda.Device(self._gpu).use()

    def _open_workers(self) -> Workers:
        self._use_gpu()
        if self._spec.device == "gpu":
            give_back_stacks()
            self._stream = decoding_stream()
        count, processes = slot_count(self._spec), decoding_gpus(self._spec).count(self._gpu)
        slots = open_slots(self._spec, self._networks, self._step.program, count, processes=processes)
        return Workers(self._step, slots, self._metrics)

    def _sweep(self) -> None:
        while not self._closed.wait(_SWEEP_EVERY_S):
            for decoder in self._decoders.take_expired():
                self._decoders.remove(decoder)
                self._threads.submit(decoder.release)


def _in_tasks(parcels: Task) -> Iterator[Task]:
    """A parcel that opens a decoder goes alone, or others would wait for that."""
    task: Task = []
    for entry in parcels:
        if entry[2].sequence == 0:
            yield [entry]
            continue
        task.append(entry)
        if sum(len(parcel.packets) for _, _, parcel in task) >= _PACKETS_A_TASK:
            yield task
            task = []
    if task:
        yield task


def _failed(error: Exception) -> Outcome:
    """Whatever else goes wrong while a stream is decoded is put down to its packets."""
    problem = "full" if isinstance(error, MemoryError) else _PROBLEMS.get(type(error), "invalid")
    return Outcome(problem=problem, message=str(error))
