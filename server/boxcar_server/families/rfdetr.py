"""DETR's outputs with a sigmoid for each class, from pixels normalised as for ImageNet."""

from boxcar_server.families import decoded
from boxcar_server.families.detr import IMAGENET, QUERIES, find_queries, stated_family
from boxcar_server.families.family import Family, Match, Sample
from boxcar_server.spec.defaults import Defaults


def match(sample: Sample) -> Match | None:
    if (found := find_queries(sample)) is None:
        return None
    roles, logits = found
    columns, head = logits.shape[1], {**QUERIES, "activation": "sigmoid"}
    if sample.classes == columns - 1:  # fine-tuning leaves a spare column at the end
        head["background"] = columns - 1
    named_by_its_exporter = roles == {"boxes": "dets", "scores": "labels"}
    likely = named_by_its_exporter or stated_family(sample) == "rfdetr"
    return Match(roles, columns, likely, head, conventional=likely)


FAMILY = Family(
    "rfdetr",
    "RF-DETR, LW-DETR and Deformable DETR",
    match,
    decoded.read,
    IMAGENET,
    Defaults(multi_label=True),
)
