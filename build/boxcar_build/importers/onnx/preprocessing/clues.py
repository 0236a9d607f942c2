"""Gathering what is known of a file's pre-processing, before any photo is tried."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from boxcar_build.importers.onnx.heads import FoundHead
from boxcar_build.importers.onnx.preprocessing.exporters import Convention
from boxcar_build.importers.onnx.preprocessing.preamble import Preamble
from boxcar_build.importers.onnx.preprocessing.settling import Clues
from boxcar_server.families import decoded
from boxcar_server.spec import Spec
from boxcar_server.spec.input import PREPROCESSING


def gather_clues(
    asked: Spec,
    head: FoundHead,
    *,
    is_cut: bool,
    shown: Collection[str],
    preamble: Preamble,
    exporter: Convention | None,
    processor: Mapping[str, Any],
    earlier: Spec | None,
) -> Clues:
    """`shown` names the keys of `input` that the graph's input and its own resize have settled."""
    given = frozenset({*asked.input.model_fields_set, *shown})
    family = head.family
    habit = family.input.model_copy(update=head.match.input)
    named = asked.family if asked.family != decoded.FAMILY.name else None
    convention = exporter
    if exporter and family.name != decoded.FAMILY.name and exporter.recipe.resize == "letterbox":
        convention = dataclasses.replace(
            exporter, recipe=exporter.recipe.model_copy(update={"resize": habit.resize})
        )
    if processor:
        recipe = habit.model_copy(update={key: processor[key] for key in PREPROCESSING})
        convention, named = Convention("its image processor's settings", recipe, is_stated=True), None
    elif named and is_cut and named != family.name and not preamble.normalises:
        given |= set(PREPROCESSING)  # The family can only have been named for its pre-processing.
        convention, named = None, None
    elif named or (asked.family and not exporter):
        convention = Convention(f"the family {asked.family}", habit, is_stated=bool(named))
    elif head.match.conventional and not (exporter and exporter.is_stated):
        convention = Convention(f"the convention of {family.models}", habit)
    return Clues(given, preamble, convention, named, earlier.input if earlier else None)
