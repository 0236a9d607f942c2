"""DETR's outputs with a sigmoid for each class, from pixels in 0..1. Ultralytics joins them in one tensor."""

from collections.abc import Mapping

from boxcar_server.arrays import Array
from boxcar_server.families import decoded
from boxcar_server.families.detr import QUERIES, find_queries, stated_family
from boxcar_server.families.evidence import are_probabilities
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.families.grids import are_on_grids
from boxcar_server.families.rows import find_rows
from boxcar_server.ops.head import Head
from boxcar_server.spec import Spec
from boxcar_server.spec.defaults import Defaults
from boxcar_server.spec.input import Input


def match(sample: Sample) -> Match | None:
    if found := find_queries(sample):
        roles, logits = found
        # Nothing in bare logits and boxes says whether the pixels were normalised, as RF-DETR's are.
        likely = stated_family(sample) == "rtdetr"
        return Match(roles, logits.shape[1], likely, {**QUERIES, "activation": "sigmoid"})
    rows = find_rows(sample)
    if rows is None or "prototypes" in rows.roles or not are_probabilities(rows.values):
        return None
    if len(rows.values) > 1000 and are_on_grids(len(rows.values), sample):
        return None
    return Match(
        rows.roles, rows.values.shape[1] - 4, sample.metadata.get("author") == "Ultralytics", QUERIES
    )


def read(outputs: Mapping[str, Array], spec: Spec) -> Head:
    if "rows" in outputs:
        return Head(boxes=outputs["rows"][..., :4], scores=outputs["rows"][..., 4:])
    return decoded.read(outputs, spec)


FAMILY = Family(
    "rtdetr", "RT-DETR, D-FINE and DEIM", match, read, Input(resize="stretch"), Defaults(multi_label=True)
)
