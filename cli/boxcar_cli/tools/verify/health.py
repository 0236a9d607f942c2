"""Warnings: a model that looks broken in itself, and a server that is set up otherwise."""

import numpy as np

from boxcar.contract.wire import ModelInfo
from boxcar_cli.tools.verify.reference import Reference
from boxcar_server.arrays import Array
from boxcar_server.spec import BACKBONE
from boxcar_server.stages.stage import PASSED, Tensors

_NEXT_TO_NOTHING = 1e-6


class Health:
    """Watches the reference alone, frame by frame."""

    def __init__(self, reference: Reference) -> None:
        self._reference, self._backbone = reference, reference.spec.networks[BACKBONE]
        self._seen: dict[str, None] = {}
        self._best_scores: list[float] = []
        self._inputs: set[int] = set()
        self._outputs: set[int] = set()

    def watch(self, tensors: Tensors) -> None:
        reference, limits = self._reference, self._reference.spec.limits
        outputs = {name: tensors[name] for name in self._backbone.outputs}
        self._inputs.add(_digest([tensors[name] for name in self._backbone.inputs]))
        self._outputs.add(_digest(list(outputs.values())))
        self._best_scores.append(reference.pool(tensors, above=0, multi_label=False).scores.max(initial=0))
        for name, array in outputs.items():
            if not np.isfinite(array).all():
                self._seen[f"the model's own {name} holds NaN or infinity: its weights may be damaged"] = None
        if tensors[PASSED][0] > limits.max_candidates:
            self._seen[f"more than {limits.max_candidates} candidates pass the threshold in a frame"] = None
        if len(reference.kept(tensors)) == limits.max_detections:
            self._seen[f"a frame has {limits.max_detections} detections, the cap: there may be more"] = None

    def warnings(self) -> list[str]:
        found, best = list(self._seen), max(self._best_scores)
        threshold = self._reference.spec.defaults.score_threshold
        if best < _NEXT_TO_NOTHING:
            found.append("the model's own scores are all zero or NaN, so no box was compared")
        elif best <= threshold:
            found.append(
                f"the model's best score is {best:.2g}, under the threshold of {threshold:g}, so no box was "
                "compared: give pictures of what it detects, or check `input` in its boxcar.yaml"
            )
        elif best > 1:
            found.append(f"a score of {best:.3g} is no probability: set `head.activation` in a boxcar.yaml")
        if len(self._inputs) > 1 and len(self._outputs) == 1:
            found.append("the model gives the same output for every picture")
        return found


def _digest(arrays: list[Array]) -> int:
    return hash(tuple(array.tobytes() for array in arrays))


def published_differences(ours: ModelInfo, theirs: ModelInfo) -> list[str]:
    """Where the server's config says that it does something else."""
    pairs: dict[str, tuple[object, object]]
    pairs = {name: (value, theirs.defaults.get(name)) for name, value in ours.defaults.items()}
    pairs |= {
        f"input {name}": (value, getattr(theirs.canvas, name)) for name, value in vars(ours.canvas).items()
    }
    pairs["number of labels"] = len(ours.labels), len(theirs.labels)
    renamed = [
        (row, pair)
        for row, pair in enumerate(zip(ours.labels, theirs.labels, strict=False))
        if pair[0] != pair[1]
    ]
    pairs |= {f"label {row}": pair for row, pair in renamed[:1]}
    return [
        f"the server's {name} is {served!r}, and the reference's {expected!r}"
        for name, (expected, served) in pairs.items()
        if expected != served
    ]
