"""A detector in this process: its bare engine, the whole of it, and each stage."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxcar.results.detections import Detections, unpack
from boxcar_build.repository.folders import network_folder
from boxcar_cli.tools.bench.photos import Photos, batches_of
from boxcar_server.arrays import Array, cupy
from boxcar_server.detector import Detector
from boxcar_server.runtime.gpu_slot import GpuSlot
from boxcar_server.runtime.graphs import capture
from boxcar_server.runtime.networks import SharedNetworks
from boxcar_server.spec import Spec
from boxcar_server.stages.stage import Stage, Tensors, run_stages

_STREAMS, _LAUNCHES = 3, 8


@dataclass(frozen=True)
class Cost:
    """Of one batch, without Triton."""

    batch: int
    engine_ms: float
    detector_ms: float
    """From frames on the device to results on the host."""
    stage_ms: dict[str, float]
    engine_streams_ms: float | None = None
    """The bare engine on several streams at once, which is the GPU's true limit. None on the CPU."""


def median_ms(run: Callable[[], object], *, seconds: float) -> float:
    """The first quarter of the runs only warms caches and clocks up."""
    times_s: list[float] = []
    until = time.perf_counter() + seconds
    while len(times_s) < 4 or time.perf_counter() < until:
        started = time.perf_counter()
        run()
        times_s.append(time.perf_counter() - started)
    return statistics.median(times_s[len(times_s) // 4 :]) * 1000


class LocalDetector:
    """The repository's plans must be fresh. Each figure is the median over `seconds`."""

    def __init__(self, spec: Spec, repository: Path, photos: Photos, *, seconds: float = 0.3) -> None:
        if spec.device == "gpu":
            cupy().cuda.Device(spec.serving.gpus[0]).use()
        self._detector = Detector(spec, network_folder(repository, spec))
        self._shared = SharedNetworks(spec, network_folder(repository, spec))
        self._networks = [stage for stage in self._detector.slot.stages if stage.name in spec.networks]
        self._frames = photos.as_form("gpu" if spec.device == "gpu" else "pixels")
        self._seconds = seconds

    def engine_ms(self, batch: int) -> float:
        """The networks alone, on what the photos really feed them: on a GPU, a graph launch and a wait."""
        tensors = self._detector.trace(next(batches_of(self._frames, batch)))
        slot = self._detector.slot
        if not isinstance(slot, GpuSlot):
            return median_ms(lambda: run_stages(self._networks, tensors), seconds=self._seconds)
        with slot.stream as stream:
            graph, _held = _captured(self._networks, tensors)
            return median_ms(lambda: (graph.launch(stream), stream.synchronize()), seconds=self._seconds)

    def engine_streams_ms(self, batch: int) -> float | None:
        """The time for each batch, when several streams run the networks without a pause."""
        if not isinstance(self._detector.slot, GpuSlot):
            return None
        tensors, streams, graphs = self._detector.trace(next(batches_of(self._frames, batch))), [], []
        for _ in range(_STREAMS):
            with cupy().cuda.Stream(non_blocking=True) as stream:
                networks = [Stage(stage.name, self._shared.load(stage.name)) for stage in self._networks]
                graphs.append(_captured(networks, tensors))
                streams.append(stream)

        def run() -> None:
            for stream, (graph, _held) in list(zip(streams, graphs, strict=True)) * _LAUNCHES:
                graph.launch(stream)
            for stream in streams:
                stream.synchronize()

        return median_ms(run, seconds=self._seconds) / (_STREAMS * _LAUNCHES)

    def cost(self, batch: int) -> Cost:
        batches = batches_of(self._frames, batch)
        engine_ms = self.engine_ms(batch)
        detector_ms = median_ms(lambda: self._detector.detect(next(batches)), seconds=self._seconds)
        stages = self._detector.stage_times(next(batches_of(self._frames, batch)))
        stage_ms = {name: seconds * 1000 for name, seconds in stages.items()}
        return Cost(batch, engine_ms, detector_ms, stage_ms, self.engine_streams_ms(batch))

    def close(self) -> None:
        self._detector.close()

    def detections(self, frames: Sequence[Array] = ()) -> list[Detections]:
        """Of each of these frames or else of each photo, by the detector's default rules."""
        detector = self._detector
        return [
            unpack(detector.detect([frame]), detector.info, [frame.shape[:2]])[0]
            for frame in frames or self._frames
        ]


def _captured(networks: Sequence[Stage], tensors: Tensors) -> tuple[Any, object]:
    """Their graph, and all that must live as long as it does."""
    pool = cupy().cuda.MemoryPool()
    with cupy().cuda.using_allocator(pool.malloc):
        graph, outputs = capture(lambda: run_stages(networks, tensors))
    return graph, (pool, outputs, networks)
