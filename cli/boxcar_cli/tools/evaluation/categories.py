"""Which category of a COCO file each of a model's classes stands for."""

import logging
from collections.abc import Mapping, Sequence

NOT_OBJECTS = frozenset({"", "na", "background", "noobject"})
COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
"""The category ids of COCO's 80 classes, which have gaps."""

log = logging.getLogger("boxcar")


def match_categories(labels: Sequence[str], names: Mapping[int, str]) -> dict[int, int]:
    """Category ids by class id. `names` is by category id. Classes that have no category are left out.

    Names decide where they can. Otherwise the classes, less any background, follow the categories'
    order, or are the categories' own ids where there is a column for each id, as in COCO's 91.
    """
    objects = _objects(labels)
    by_name = {_plain(name): category for category, name in names.items()}
    named = {i: by_name[_plain(labels[i])] for i in objects if _plain(labels[i]) in by_name}
    in_order = dict(zip(objects, sorted(names), strict=False))
    # The same list with a few other spellings, such as Darknet's "aeroplane" and "sofa".
    if len(objects) == len(names) and named.items() <= in_order.items():
        return in_order
    if named:
        if len(named) < min(len(objects), len(names)):
            strays = ", ".join(labels[class_id] for class_id in objects if class_id not in named)
            log.warning("these labels name no category, and are not scored: %s", strays)
        return named
    log.warning("no label names a category, so classes are matched by their numbers")
    if len(objects) > len(names) and len(labels) - max(names) in (1, 2):
        return {category: category for category in names}
    return in_order


def coco_category_ids(labels: Sequence[str]) -> dict[int, int]:
    """By class id, for a model with COCO's 80 classes or its person alone. Empty for any other."""
    objects = _objects(labels)
    names = [_plain(labels[class_id]) for class_id in objects]
    has_all = len(names) == len(COCO_IDS) and (names[0], names[-1]) == ("person", "toothbrush")
    return dict(zip(objects, COCO_IDS, strict=False)) if has_all or names == ["person"] else {}


def _objects(labels: Sequence[str]) -> list[int]:
    return [class_id for class_id, label in enumerate(labels) if _plain(label) not in NOT_OBJECTS]


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
