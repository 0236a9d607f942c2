"""One network's engine beside the reference, alone and in batches."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from boxcar import BoxcarError, Detections
from boxcar_build.engines.proof.reference import Network, Photo, Reference
from boxcar_build.engines.proof.rows import Mismatch, compare_rows, summed
from boxcar_build.engines.proof.tensors import relative_error
from boxcar_build.engines.proof.tolerances import Tolerance
from boxcar_build.engines.proof.verdict import Margins
from boxcar_server.arrays import Array
from boxcar_server.stages.stage import Tensors

_UNREST_FACTOR, _MOST_UNREST = 2, 0.2


class DisprovedError(BoxcarError):
    """The message names the output, and reads as the end of a sentence about the engine."""


@dataclass
class Proof:
    reference: Reference
    network: str
    tolerance: Tolerance
    in_any_order: bool = False
    """The graph sorts its rows, and rounding reorders near ties."""
    later: Mapping[str, Network] = field(default_factory=dict)
    """The proved engines of the networks that follow."""

    def run(self, engine: Network, batches: Sequence[int]) -> Margins:
        """Raise `DisprovedError` unless the engine gives the reference's answers at each batch size."""
        photos = self.reference.photos
        self._errors = dict.fromkeys(self.reference.spec.networks[self.network].outputs, 0.0)
        self._rows: dict[tuple[int, bytes], Detections] = {}
        seen = [self._at_batch(engine, size) for size in batches]
        unmatched, allowed = max(seen)
        return Margins(
            photos=len(photos),
            batches=tuple(batches),
            unmatched=round(unmatched, 4),
            allowed=round(allowed, 4),
            tensor_error=round(max(self._errors.values()), 4),
        )

    def _at_batch(self, engine: Network, size: int) -> tuple[float, float]:
        firsts: dict[int, Detections] = {}
        for index, outputs in self._frames(engine, size):
            rows = self._best_rows(index, outputs, size)
            if (first := firsts.setdefault(index, rows)) is not rows:
                self._hold({index: first}, {index: rows}, f"differs for identical frames at batch {size}")
        expected = dict(enumerate(map(self.reference.best_rows, self.reference.photos)))
        return self._hold(expected, firsts, f"gives other detections than onnxruntime's at batch {size}")

    def _frames(self, engine: Network, size: int) -> Iterator[tuple[int, Tensors]]:
        """Each frame's photo and outputs. In a batch a photo comes twice in a row, and beside others."""
        photos, repeats = self.reference.photos, min(size, 2)
        (name,) = self.reference.spec.networks[self.network].inputs
        for start in range(0, repeats * len(photos), size):
            order = [slot // repeats % len(photos) for slot in range(start, start + size)]
            outputs = engine({name: np.concatenate([photos[index].tensors[name] for index in order])})
            for slot, index in enumerate(order):
                yield index, {output: outputs[output][slot : slot + 1] for output in self._errors}

    def _best_rows(self, index: int, outputs: Tensors, size: int) -> Detections:
        """Outputs that repeat to the bit are checked once, and give the same object."""
        photo, key = self.reference.photos[index], (index, _digest(outputs.values()))
        if key not in self._rows:
            self._check_tensors(photo, outputs, size)
            self._rows[key] = self.reference.best_rows_from(photo, self.network, outputs, self.later)
        return self._rows[key]

    def _check_tensors(self, photo: Photo, outputs: Tensors, size: int) -> None:
        for name, array in outputs.items():
            error = relative_error(photo.tensors[name], array, in_any_order=self.in_any_order)
            self._errors[name] = max(self._errors[name], error)
            if error > self.tolerance.tensor:
                how = "holds NaN or infinity" if math.isinf(error) else f"is off by {error:.0%}"
                raise DisprovedError(f"its output {name} {how} for {photo.name} at batch {size}")

    def _hold(
        self, expected: Mapping[int, Detections], got: Mapping[int, Detections], fault: str
    ) -> tuple[float, float]:
        """The share of rows that have no match, and the share that is allowed."""
        found, allowed = self._compare(expected, got), self.tolerance.unmatched
        if found.share > allowed:
            own = {index: self.reference.best_rows(self.reference.photos[index]) for index in expected}
            unrest = max(self._compare(own, dict(enumerate(rows))).share for rows in self.reference.dithered)
            allowed += _UNREST_FACTOR * min(unrest, _MOST_UNREST)
        if found.share > allowed:
            name = max(self._errors, key=self._errors.__getitem__)
            raise DisprovedError(
                f"its output {name} {fault}: {found.share:.0%} of the best rows have no match, where "
                f"{allowed:.0%} may; {found.example}"
            )
        return found.share, allowed

    def _compare(self, expected: Mapping[int, Detections], got: Mapping[int, Detections]) -> Mismatch:
        parts = []
        for index, rows in expected.items():
            photo = self.reference.photos[index]
            scaled = self.tolerance._replace(box_px=self.tolerance.box_px * self.reference.scale(photo))
            parts.append(compare_rows(rows, got[index], scaled, photo.name))
        return summed(parts)


def _digest(arrays: Iterable[Array]) -> bytes:
    state = hashlib.sha256()
    for array in arrays:
        state.update(np.ascontiguousarray(array).data)
    return state.digest()
