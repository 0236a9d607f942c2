"""What `boxcar bench` measures: a server, a built folder, or a model in one precision or several."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from boxcar import BoxcarError, Client, Detections
from boxcar_build import build, serve
from boxcar_build.engines import hardware
from boxcar_build.repository.deriving import derive
from boxcar_build.repository.folders import detectors_in
from boxcar_build.serving.choosing import choose_detector
from boxcar_cli.tools.bench.limit import limit_of
from boxcar_cli.tools.bench.local import Cost, LocalDetector
from boxcar_cli.tools.bench.photos import Photos
from boxcar_cli.tools.bench.served import Grid, Point, Target, measure_grid
from boxcar_cli.tools.verify.matching import agreement
from boxcar_server.spec import EIGHT_BIT, Spec


@dataclass(frozen=True)
class Agreement:
    share: float
    boxes: int
    fp32_boxes: int

    @classmethod
    def of(cls, found: Sequence[Detections], fp32: Sequence[Detections]) -> "Agreement":
        return cls(agreement(fp32, found), sum(map(len, found)), sum(map(len, fp32)))


@dataclass(frozen=True)
class Run:
    label: str
    """The precision, or the URL."""
    setting: str
    points: Sequence[Point] = ()
    costs: Sequence[Cost] = ()
    """Empty for a URL, whose engine is out of reach."""
    agreement: Agreement | None = None
    error: str | None = None

    @property
    def engine_frames_per_s(self) -> float | None:
        """The bare engine at its best batch."""
        return max((cost.batch / cost.engine_ms * 1000 for cost in self.costs), default=None)

    @property
    def limit(self) -> str | None:
        """What gives out first at the fastest point."""
        fastest = max(self.points, key=lambda point: point.rate.frames_per_s, default=None)
        rates = (cost.batch / (cost.engine_streams_ms or cost.engine_ms) * 1000 for cost in self.costs)
        return limit_of(fastest, max(rates, default=None)) if fastest else None

    def share(self, point: Point) -> float | None:
        return self.engine_frames_per_s and point.rate.frames_per_s / self.engine_frames_per_s


@dataclass(frozen=True)
class Bench:
    grid: Grid
    photos: Photos
    spec_keys: Mapping[str, Any] = field(default_factory=dict)
    """For every build."""

    def server(self, url: str, name: str, metrics_url: str | None) -> Run:
        with Client(url, name=name) as client:
            target = Target(url, name, client.info.max_batch, metrics_url)
        return self._loaded(Run(url, name), target)

    def folder(self, repository: Path, name: str) -> Run:
        spec = choose_detector(detectors_in(repository), name, repository)
        with tempfile.TemporaryDirectory() as scratch:
            return self._measure(spec, derive(repository, Path(scratch)))

    def model(self, model: str) -> Run:
        with _built(model, self.spec_keys) as (spec, repository):
            return self._measure(spec, repository)

    def precisions(self, model: str, precisions: Sequence[str], calibrate: str | None) -> Iterator[Run]:
        """One that cannot be built or served is reported as such, and the others go on."""
        exact = {"precision": "fp32", "device": "cpu", "backend": "onnxruntime"}
        with _built(model, {**self.spec_keys, **exact}) as (spec, repository):
            self.grid.batches_for(spec.limits.max_batch)
            reference = LocalDetector(spec, repository, self.photos).detections()
        for precision in precisions:
            scales = {"calibrate": calibrate} if calibrate and precision in EIGHT_BIT else {}
            keys = {**self.spec_keys, **scales, "precision": precision}
            try:
                with _built(model, keys) as (spec, repository):
                    yield self._measure(spec, repository, reference)
            except BoxcarError as error:
                yield Run(precision, "not measured", error=str(error))

    def _measure(self, spec: Spec, repository: Path, reference: Sequence[Detections] = ()) -> Run:
        batches = sorted({*self.grid.batches_for(spec.limits.max_batch), spec.limits.max_batch})
        local = LocalDetector(spec, repository, self.photos, seconds=self.grid.seconds / 4)
        costs = [local.cost(batch) for batch in batches]
        agreed = Agreement.of(local.detections(), reference) if reference else None
        local.close()  # The server needs its memory.
        del local
        with serve(repository) as server:
            target = Target(server.grpc_url, spec.name, spec.limits.max_batch, server.metrics_url)
            return self._loaded(Run(spec.precision, _setting(spec), costs=costs, agreement=agreed), target)

    def _loaded(self, run: Run, target: Target) -> Run:
        """The run with its points. If the server gives way under load, those before it are kept."""
        try:
            for point in measure_grid(target, self.grid, self.photos):
                run = replace(run, points=[*run.points, point])
        except BoxcarError as error:
            if not run.points:
                raise
            return replace(run, error=str(error))
        return run


@contextlib.contextmanager
def _built(model: str, spec_keys: Mapping[str, Any]) -> Iterator[tuple[Spec, Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch, "built")
        spec = build(model, repository, **spec_keys)
        yield spec, derive(repository, Path(scratch))  # which refuses if the build made no plan


def _setting(spec: Spec) -> str:
    if spec.device == "gpu":
        device = f"{hardware.gpus()[spec.serving.gpus[0]].name}, {spec.backend} backend"
    else:
        device = "CPU, where fp16 runs as fp32" if spec.precision == "fp16" else "CPU"
    size = f"{spec.input.height}x{spec.input.width}"
    return f"{spec.family} at {size}, {spec.topology}, max batch {spec.limits.max_batch}, {device}"
