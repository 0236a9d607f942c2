"""The query parameters of POST /detect."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, cast

from pydantic import BaseModel, Field, ValidationError

from boxcar import InvalidInputError
from boxcar.transport.option_text import parse_classes, parse_roi, parse_score
from boxcar.transport.options import Options

_WIRE_NAMES = {"score_threshold": "score", "iou_threshold": "iou"}


class Query(BaseModel, frozen=True):
    """A parameter that is left out has the model's default. The client checks the values' ranges."""

    score: str | None = Field(None, description="Keep scores above this: `0.25`, or `0.25,person=0.6`.")
    iou: float | None = Field(None, description="Suppress overlaps above this, from 0 to 1.")
    max_detections: int | None = Field(None, description="The most objects to return.")
    classes: list[str] | None = Field(None, description="Labels or ids to keep: `person,car`. Repeatable.")
    class_agnostic: bool | None = Field(
        None, description="Let boxes of different classes suppress each other."
    )
    multi_label: bool | None = Field(None, description="Let one box have several classes.")
    masks: bool | None = Field(None, description="`false` leaves out a segmentation model's masks.")
    roi: str | None = Field(None, description="Look only at this part: `X1,Y1,X2,Y2`, in pixels.")
    tile: int | None = Field(None, description="Detect in overlapping tiles with this side, in pixels.")
    overlap: float | None = Field(None, description="The fraction of a tile that it shares with the next.")
    format: Literal["json", "jpg"] = Field("json", description="`jpg` returns the annotated picture.")

    def options(self, labels: Sequence[str]) -> Options:
        options = self.model_dump(exclude={"format"}, exclude_none=True)
        if self.score is not None:
            options["score"] = parse_score(self.score)
        if self.classes is not None:
            options["classes"] = parse_classes(self.classes, labels)
        if self.roi is not None:
            options["roi"] = parse_roi(self.roi)
        return cast(Options, options)


def read_query(pairs: Iterable[tuple[str, str]]) -> Query:
    """An empty value counts as none, since that is what an HTML form sends for a blank field."""
    values: dict[str, Any] = {}
    for typed, value in pairs:
        name = typed.replace("-", "_")
        name = _WIRE_NAMES.get(name, name)
        if name not in Query.model_fields:
            known = ", ".join(Query.model_fields)
            raise InvalidInputError(f"there is no parameter {typed!r:.80}; choose from {known}")
        if value and name == "classes":
            values.setdefault(name, []).append(value)
        elif value and values.setdefault(name, value) != value:
            raise InvalidInputError(f"{name} is given twice, with different values")
    try:
        return Query.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInputError(f"{first['loc'][0]}: {first['msg']}; got {first['input']!r:.80}") from error
