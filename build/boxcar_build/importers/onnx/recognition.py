"""Which family a file belongs to. Where the evidence does not settle it, the user is asked."""

import dataclasses

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.dataflow import UntraceableError
from boxcar_build.importers.onnx.surgery import Cut
from boxcar_server.families import FAMILIES, decoded, family_named
from boxcar_server.families.evidence import are_scores
from boxcar_server.families.family import Family, Match, Sample


def recognise(sample: Sample, asked_family: str | None, notes: list[Note]) -> tuple[Family, Match]:
    family, match = _choose(sample, asked_family)
    if match.fault:
        raise InvalidInputError(match.fault)
    if sample.head.keypoints not in (None, points := match.head.get("keypoints")):
        raise InvalidInputError(
            f"`head.keypoints` is {sample.head.keypoints}, but it has {points or 'none'}."
        )
    notes.append(Note("read", f"the family {family}, with outputs {_describe(sample)}"))
    if unused := [name for name in sample.outputs if name not in match.roles.values()]:
        notes.append(
            Note("warning", f"outputs that this family does not use were dropped: {', '.join(unused)}")
        )
    return family, match


def recognise_cut(sample: Sample, cut: Cut, asked_family: str | None) -> tuple[Family, Match]:
    """The cut settles how the head is read. A family that the user names gives its pre-processing."""
    if not sample.outputs.keys() >= set(cut.roles.values()):
        raise UntraceableError("what it takes is not floating-point")
    if not (cut.keys["head"].get("activation") or are_scores(sample.outputs[cut.roles["scores"]], sample)):
        raise InvalidInputError("Its NMS takes scores outside 0..1. Set `head.activation` in a boxcar.yaml.")
    family, match = FAMILIES[cut.family], decoded.describe(sample, cut.roles)
    if asked_family in (None, cut.family):
        return family, match
    return dataclasses.replace(family, input=family_named(asked_family).input), dataclasses.replace(
        match, input={}
    )


def _choose(sample: Sample, asked_family: str | None) -> tuple[Family, Match]:
    matches = {name: match for name, family in FAMILIES.items() if (match := family.match(sample))}
    seen = _describe(sample)
    if not matches:
        _refuse_nan(sample)
    if asked_family is not None:
        family = family_named(asked_family)
        if asked_family not in matches:
            cure = f"They fit:{_listed(list(matches))}" if matches else "They fit no other family either."
            raise InvalidInputError(f"Its outputs, {seen}, are not those of {family}. {cure}")
        return family, matches[asked_family]
    if not matches:
        raise InvalidInputError(
            f"No family has a head like its outputs: {seen}. Export the decoded boxes and scores as "
            "docs/models.md shows. If the scores are logits, set `head.activation` in a boxcar.yaml."
        )
    likely = [name for name, match in matches.items() if match.likely]
    if len(likely) != 1:
        raise InvalidInputError(
            f"Its outputs, {seen}, do not settle its family. Name it:{_listed(likely or list(matches))}"
        )
    return FAMILIES[likely[0]], matches[likely[0]]


def _refuse_nan(sample: Sample) -> None:
    if broken := [name for name, array in sample.outputs.items() if np.isnan(array).any()]:
        raise InvalidInputError(
            f"Its output {broken[0]} holds NaN on a test frame, so its weights are probably damaged. "
            "Export it again from a good checkpoint."
        )


def _describe(sample: Sample) -> str:
    return ", ".join(f"{name} [{','.join(map(str, array.shape))}]" for name, array in sample.outputs.items())


def _listed(names: list[str]) -> str:
    return "".join(f"\n  --family {FAMILIES[name]}" for name in names)
