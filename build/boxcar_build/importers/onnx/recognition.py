"""Which family a file belongs to. Where the evidence does not settle it, the user is asked."""

import dataclasses
import itertools
import shlex
from collections.abc import Collection, Mapping

import numpy as np
import onnx

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.dataflow import UntraceableError
from boxcar_build.importers.onnx.provenance import is_computed_from
from boxcar_build.importers.onnx.surgery import Cut
from boxcar_server.arrays import Array
from boxcar_server.families import FAMILIES, decoded, family_named
from boxcar_server.families.evidence import activation_for, are_probabilities, are_scores
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.rows import are_points, count_keypoints, with_confidence

MOST_OUTPUTS_TO_COMBINE = 8
EXPORT_AGAIN = (
    "Export it with its decoding and without NMS, so that it gives just boxes [B,N,4] and scores "
    "[B,N,classes] in 0..1."
)


@dataclasses.dataclass(frozen=True)
class Evidence:
    model: onnx.ModelProto
    sample: Sample
    shapes: Mapping[str, tuple[int, ...]]
    """Of all outputs, as the file gives them."""

    def describe(self, names: Collection[str] = ()) -> str:
        shown = {name: shape for name, shape in self.shapes.items() if not names or name in names}
        return ", ".join(f"{name} [{','.join(map(str, shape))}]" for name, shape in shown.items())

    def only(self, names: Collection[str]) -> "Evidence":
        tensors = {name: self.sample.tensors[name] for name in names}
        return dataclasses.replace(self, sample=dataclasses.replace(self.sample, tensors=tensors))

    def matches(self) -> dict[str, Match]:
        return {name: match for name, family in FAMILIES.items() if (match := family.match(self.sample))}

    def used(self, match: Match) -> set[str]:
        return {name for tensor in match.tensors(self.sample).values() for name in tensor.sources}

    def lost(self, match: Match) -> list[str]:
        """The outputs that this reading would drop, but for those that say nothing new."""
        used, sample = self.used(match), self.sample
        scores = match.tensors(sample).get("scores")
        lost = []
        for name in sample.tensors.keys() - used:
            # An angle goes into its boxes, and is needed beside them all the same.
            targets = scores.sources if scores and sample.outputs[name].shape[2] == 1 else used
            is_spent = sample.feeds[name] & targets and "class_ids" not in match.roles
            is_spent = is_spent or sample.feeds[name] >= used - {match.roles.get("boxes")}
            if not is_spent and not is_computed_from(self.model, name, used):
                lost.append(name)
        return sorted(lost)


def recognise(evidence: Evidence, asked_family: str | None, notes: list[Note]) -> tuple[Family, Match]:
    sample = evidence.sample
    _refuse_nan(sample)
    family, match = _choose(evidence, asked_family)
    if match.fault:
        raise InvalidInputError(match.fault)
    if sample.head.keypoints not in (None, points := match.head.get("keypoints")):
        raise InvalidInputError(
            f"`head.keypoints` is {sample.head.keypoints}, but it has {points or 'none'}. Leave that key out."
        )
    if sample.head.rotated not in (None, bool(match.head.get("rotated"))):
        raise InvalidInputError(f"`head.rotated` does not hold for the family {family}. Leave that key out.")
    _check_activation(sample, match.head.get("activation", "none"))
    notes.append(Note("read", f"the family {family}, with outputs {evidence.describe(evidence.used(match))}"))
    return family, match


def recognise_cut(sample: Sample, cut: Cut, asked_family: str | None) -> tuple[Family, Match]:
    """The cut settles how the head is read. A family that the user names gives its pre-processing."""
    if not sample.outputs.keys() >= set(cut.roles.values()):
        raise UntraceableError("what it takes is not a batch of numbers")
    _refuse_nan(sample)
    scores, match = sample.outputs[cut.roles["scores"]], decoded.describe(sample, cut.roles)
    if not cut.keys["head"].get("activation"):
        if not are_scores(scores, sample):
            raise UntraceableError("its NMS takes scores that are neither probabilities nor logits")
        if not are_probabilities(scores) and not sample.head.activation:
            raise UntraceableError("its NMS takes logits, and the graph activates them afterwards")
        _check_activation(sample, activation_for(scores).get("activation", "none"))
    if (points := cut.roles.get("keypoints")) and not count_keypoints(sample.outputs[points][0]):
        if not are_points(sample.outputs[points][0], sample):
            columns = sample.outputs[points].shape[-1]
            raise UntraceableError(f"it also returns {columns} values a box that are no keypoints")
        landmarks = with_confidence(sample.tensors[points])
        match = dataclasses.replace(match, roles={**match.roles, "keypoints": landmarks})
    family = FAMILIES[cut.family]
    if asked_family in (None, cut.family):
        return family, match
    return dataclasses.replace(family, input=family_named(asked_family).input), dataclasses.replace(
        match, input={}
    )


def _choose(evidence: Evidence, asked_family: str | None) -> tuple[Family, Match]:
    family = None if asked_family is None else family_named(asked_family)
    fitting = evidence.matches()
    matches = {name: match for name, match in fitting.items() if not evidence.lost(match)}
    likely = {name: match for name, match in matches.items() if match.likely}
    seen = evidence.describe(evidence.sample.tensors)
    if not matches:
        raise InvalidInputError(_why_none_fits(evidence, fitting))
    if family:
        if family.name not in matches:
            raise InvalidInputError(
                f"Its outputs, {seen}, are not those of {family}. They fit:{_listed(likely or matches)}"
            )
        return family, matches[family.name]
    if len(likely) != 1:
        raise InvalidInputError(
            f"Its outputs, {seen}, do not settle its family. Name it:{_listed(likely or matches)}"
        )
    ((name, match),) = likely.items()
    return FAMILIES[name], match


def _why_none_fits(evidence: Evidence, fitting: Mapping[str, Match]) -> str:
    seen = evidence.describe(evidence.sample.tensors)
    if heads := _heads_among(evidence):
        flags = "".join(f"\n  --head {shlex.quote(','.join(head))}" for head in heads)
        what = "several heads" if len(heads) > 1 else "a head, and more that Boxcar cannot serve"
        return f"Its outputs, {seen}, hold {what}. Name the outputs to serve:{flags}"
    if fitting:
        lost = min((evidence.lost(match) for match in fitting.values()), key=len)
        return (
            f"Boxcar cannot tell what {evidence.describe(lost)} means for its detections, among the outputs "
            f"{seen}. {EXPORT_AGAIN}"
        )
    if evidence.sample.head.output:
        return f"No family has a head like {seen}. Leave out --head, to be told which outputs make one."
    return f"No family has a head like its outputs: {seen}. {EXPORT_AGAIN}"


def _heads_among(evidence: Evidence) -> list[tuple[str, ...]]:
    """The sets of outputs that are a head, and whose boxes, scores and classes no other output can change."""
    outputs = evidence.sample.outputs
    if len(outputs) > MOST_OUTPUTS_TO_COMBINE:
        return []
    heads: list[tuple[str, ...]] = []
    for count in range(min(len(outputs) - 1, 3), 0, -1):
        for names in itertools.combinations(outputs, count):
            part = evidence.only(names)
            if not any(set(names) & set(head) for head in heads) and any(
                (match.likely or count > 1) and part.used(match) == set(names)
                for match in part.matches().values()
            ):
                heads.append(names)
    rows = {_rows(outputs[name]) for head in heads for name in head}
    rows |= {sum(_rows(outputs[name]) for name in head) for head in heads}  # as levels that are joined
    others = [outputs[name] for name in outputs.keys() - {name for head in heads for name in head}]
    # A few values for each row may be a class, an objectness or an angle. Many are masks or embeddings.
    harmless = all(
        _rows(each) not in rows or (each.size >= 8 * _rows(each) and not are_probabilities(each))
        for each in others
    )
    # Which boxes go with which scores or prototypes is in doubt where several heads have them apart.
    return heads if harmless and sum(len(head) > 1 for head in heads) < 2 else []


def _rows(output: Array) -> int:
    """A map has a row for each cell."""
    is_map = output.ndim == 4 and output.shape[2:] != (1, 4)
    return int(output[0, 0].size if is_map else output.shape[1])


def _check_activation(sample: Sample, needed: str) -> None:
    given = sample.head.activation
    if given is not None and (given == "none") != (needed == "none"):
        are = "probabilities already" if needed == "none" else "logits"
        raise InvalidInputError(
            f"`head.activation` is {given}, but its scores are {are}. Leave that key out."
        )


def _refuse_nan(sample: Sample) -> None:
    if broken := [name for name, array in sample.outputs.items() if np.isnan(array).any()]:
        raise InvalidInputError(
            f"Its output {broken[0]} holds NaN on a test frame, so its weights are probably damaged. "
            "Export it again from a good checkpoint."
        )


def _listed(matches: Mapping[str, Match]) -> str:
    return "".join(
        f"\n  --family {FAMILIES[name]} {match.condition}".rstrip() for name, match in matches.items()
    )
