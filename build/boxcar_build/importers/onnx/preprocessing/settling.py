"""Choosing the pre-processing: from the user, the graph, its exporter, the last build, and then photos."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.onnx.preprocessing.detecting import TrialDetector
from boxcar_build.importers.onnx.preprocessing.exporters import Convention
from boxcar_build.importers.onnx.preprocessing.first_layer import FirstLayer
from boxcar_build.importers.onnx.preprocessing.photos import Photo
from boxcar_build.importers.onnx.preprocessing.preamble import Preamble
from boxcar_build.importers.onnx.preprocessing.recipes import (
    RAW,
    USUAL,
    Normalisation,
    as_flags,
    other_order,
    range_for,
    through,
)
from boxcar_build.importers.onnx.preprocessing.trial import HeadStarts, Outcome, Trial
from boxcar_build.samples import TRIAL_PHOTOS, photos_for, sample_sources
from boxcar_server.spec import Spec
from boxcar_server.spec.input import PREPROCESSING, Input

HABIT, CONVENTION = 1.0, 1.5
"""Head starts in a trial: of what is usual for a family, and of what an exporter is known to do."""
TELLING_LEAN = 1.5


@dataclass(frozen=True)
class Clues:
    given: frozenset[str]
    """The keys of `input` that need no evidence."""
    preamble: Preamble
    convention: Convention | None
    named_family: str | None
    """The family whose convention this is, if the user named it."""
    earlier: Input | None
    """What the last build of this source settled on."""


class Settled(NamedTuple):
    recipe: Input
    origins: list[str]
    is_from_file: bool
    """Whether neither a sample nor an earlier build could have changed it."""


def settle(model: onnx.ModelProto, spec: Spec, clues: Clues) -> Settled:
    """`spec.input` holds what was given, and otherwise what is usual for the family."""
    return _Inquiry(model, spec, clues).settle()


class _Inquiry:
    def __init__(self, model: onnx.ModelProto, spec: Spec, clues: Clues) -> None:
        self._model, self._spec, self._clues = model, spec, clues
        self._layer = FirstLayer(model, spec.input)
        self._suits = functools.cache(self._layer.suits)
        self._origins: list[str] = []
        self._is_from_file = True
        self._habit = clues.convention.recipe if clues.convention else spec.input

    def settle(self) -> Settled:
        clues, order = self._clues, self._habit.channels
        order = other_order(order) if clues.preamble.swaps else order
        recipe = self._fed(Normalisation.of(self._habit), order)
        if clues.given & {"mean", "std"} and not clues.convention:
            recipe = self._spec.input
        if clues.earlier and not clues.convention:
            recipe = self._with_given(clues.earlier)
        if not clues.given >= {"mean", "std"}:
            recipe = self._normalised(recipe)
        if "channels" not in clues.given and not clues.preamble.is_grey:
            recipe = self._ordered(recipe)
        if "resize" not in clues.given and not clues.convention:
            recipe = self._resized(recipe)
        return Settled(recipe, list(dict.fromkeys(self._origins)) or ["what was given"], self._is_from_file)

    def _normalised(self, usual: Input) -> Input:
        clues, convention = self._clues, self._clues.convention
        claims = {}
        if convention and convention.is_sure:
            claims[usual] = convention.origin
        if own_range := range_for(clues.preamble):
            claims[self._with_given(own_range.applied_to(usual, usual.channels))] = (
                "the graph's own first steps"
            )
        if not claims and clues.given & {"mean", "std"}:
            claims[usual] = "what was given"
        if not clues.named_family:
            claims = {recipe: origin for recipe, origin in claims.items() if self._suits(recipe)}
        habit = Normalisation.of(self._habit)
        normalisations = (
            habit,
            *USUAL,
            habit._replace(std=RAW.std),
            habit.scaled(255),
            habit.scaled(1 / 255),
        )
        rivals = (self._fed(each, usual.channels) for each in normalisations)
        if len(claims) != 1:
            if self._kept:
                self._is_from_file = False
                return self._from("the last build", self._kept)
            favourites = list(claims) or [usual]
            return self._decide(self._field(dict.fromkeys(favourites, HABIT), rivals))
        ((claim, origin),) = claims.items()
        if convention and convention.is_stated and self._suits(claim) and not clues.named_family:
            return self._from(origin, claim)
        return self._defend(claim, origin, self._field({claim: CONVENTION}, rivals))

    def _ordered(self, usual: Input) -> Input:
        clues, convention = self._clues, self._clues.convention
        swapped = self._with_given(Normalisation.of(usual).applied_to(usual, other_order(usual.channels)))
        lean = self._layer.lean(usual) * (1 if usual.channels == "rgb" else -1)
        if convention or clues.given & {"mean", "std"}:
            origin = convention.origin if convention else "what was given"
            if lean > -TELLING_LEAN:
                return self._from(origin, usual)
            if convention and convention.is_stated:
                return self._defend(usual, origin, {usual: 0, swapped: HABIT / 2})
            return self._decide({usual: 0, swapped: HABIT / 2})
        self._is_from_file = False
        if self._kept and lean > -TELLING_LEAN:
            return self._from("the last build", usual)
        if lean > TELLING_LEAN and not self._has_sample:
            return self._defend(usual, "the first layer's weights", {usual: CONVENTION, swapped: 0})
        return self._decide({usual: float(np.clip(HABIT + lean, -HABIT, 2 * HABIT)), swapped: 0})

    def _resized(self, usual: Input) -> Input:
        """Boxes land in the right place under any rule, so the family's holds unless the sample objects."""
        self._is_from_file = False
        if self._clues.earlier or not self._has_sample or self._detector.is_blind:
            return usual
        other = usual.model_copy(update={"resize": "letterbox" if usual.resize == "stretch" else "stretch"})
        outcome = self._trial.run({usual: HABIT, other: 0}, self._own_photos)
        return outcome.leader if outcome.is_clear else usual

    def _defend(self, claim: Input, origin: str, field: HeadStarts) -> Input:
        """A claim stands unless the built-in photos show that the network does better otherwise."""
        if len(field) > 1 and not self._detector.is_blind:
            outcome = self._trial.run(field)
            if outcome.counts and outcome.leader != claim:
                return self._decide({**field, claim: 0})
        return self._from(origin, claim)

    def _decide(self, field: HeadStarts) -> Input:
        self._is_from_file = False
        if self._detector.is_blind:
            return self._from("its family, since no pixel changes its outputs", next(iter(field)))
        outcome = self._trial.run(field, self._own_photos)
        if not outcome.is_clear:
            if self._kept:
                return self._from("the last build", self._kept)
            raise InvalidInputError(self._question(outcome))
        if (family := self._clues.named_family) and outcome.leader != next(iter(field)):
            raise InvalidInputError(
                f"It was not trained with the pre-processing of the family {family}. On photos it does "
                f"clearly best with {as_flags(outcome.leader)}: add those flags."
            )
        photos = "the sample" if self._own_photos else "the built-in photos"
        return self._from(f"a trial on {photos}", outcome.leader)

    def _question(self, outcome: Outcome) -> str:
        wanted = "16 or more pictures, or a video, of what it should find"
        if not self._own_photos:
            found, cure = "the built-in photos do not settle it", f"Give --sample DIR, with {wanted}"
        elif outcome.counts:
            found = f"the sample's {len(self._own_photos)} pictures do not settle it"
            cure = f"Give --sample {TRIAL_PHOTOS} pictures that each show what it should find"
        else:
            found, cure = "it finds nothing for certain in the sample", f"Give --sample {wanted}"
        return (
            f"The file does not say how its pixels are prepared, and {found}. {cure}. Or give `boxcar build` "
            "the --mean, --std, --channels and --resize that it was trained with."
        )

    def _field(self, favourites: Mapping[Input, float], rivals: Iterable[Input]) -> HeadStarts:
        """Of recipes that are alike the first is kept, and those that the first layer rules out are not."""
        field = dict(favourites)
        for rival in rivals:
            if not any(Normalisation.of(rival).is_like(Normalisation.of(each)) for each in field):
                field[rival] = 0
        keep = favourites if self._clues.named_family else ()
        return {
            recipe: lead for recipe, lead in field.items() if recipe in keep or self._suits(recipe)
        } or field

    def _fed(self, seen: Normalisation, channels: str) -> Input:
        channels = self._spec.input.channels if "channels" in self._clues.given else channels
        if self._clues.preamble.is_grey:
            seen = Normalisation(*((float(np.mean(values)),) * 3 for values in seen))
            channels = channels if "channels" in self._clues.given else "rgb"
        return self._with_given(
            through(self._clues.preamble, seen, channels).applied_to(self._habit, channels)
        )

    def _with_given(self, recipe: Input) -> Input:
        keys = {key: getattr(recipe, key) for key in (*PREPROCESSING, "fill") if key not in self._clues.given}
        return self._spec.input.model_copy(update=keys)

    def _from(self, origin: str, recipe: Input) -> Input:
        self._origins.append(origin)
        return recipe

    @property
    def _has_sample(self) -> bool:
        return bool(sample_sources(self._spec))

    @functools.cached_property
    def _kept(self) -> Input | None:
        """What the last build settled on, unless the network has since changed its range."""
        kept = self._clues.earlier and self._with_given(self._clues.earlier)
        return kept if kept and self._suits(kept) else None

    @functools.cached_property
    def _own_photos(self) -> list[Photo]:
        try:
            samples = photos_for(self._spec, most=TRIAL_PHOTOS) if self._has_sample else []
        except InvalidInputError:
            if not self._kept:
                raise
            samples = []
        return [Photo(*each) for each in samples]

    @functools.cached_property
    def _detector(self) -> TrialDetector:
        return TrialDetector(self._model, self._spec)

    @functools.cached_property
    def _trial(self) -> Trial:
        return Trial(self._detector)
