"""Which category of a data set each of a model's classes stands for."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from boxcar.contract.errors import InvalidInputError

NOT_OBJECTS = frozenset({"", "na", "background", "noobject"})
COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
"""The category ids of COCO's 80 classes, which have gaps."""

_SEPARATORS = re.compile(r"[\s_']|(?<=[^\W\d])[-/.](?=\w)|(?<=\d)[-/.](?=[^\W\d])|\.$")
"""What only parts words. The marks in `A+`, `A-` and `1.5` carry meaning."""

log = logging.getLogger("boxcar")


def match_categories(
    labels: Sequence[str], names: Mapping[int, str], used: Collection[int] | None = None
) -> dict[int, int]:
    """Category ids by class id, one to one. Classes that have no category are left out.

    `names` is by category id, and `used` has the categories with annotations. Names decide where they can.
    Otherwise the classes, less any background, follow the categories' order or are their ids.
    """
    used = set(names if used is None else used)
    annotated = {names[category] for category in used}
    objects = [i for i, label in enumerate(labels) if _plain(label) not in NOT_OBJECTS or label in annotated]
    orders = [dict(zip(objects, ids, strict=True)) for ids in _lists(names, used) if len(ids) == len(objects)]
    for order in orders:
        if all(labels[class_id] == names[category] for class_id, category in order.items()):
            return order
    named = _by_name({class_id: labels[class_id] for class_id in objects}, _real(names, used), used)
    for order in orders:  # the same list in other spellings, such as Darknet's "aeroplane" and "sofa"
        if named.items() <= order.items():
            return _guessed(order, named, labels, names)
    if not named:
        return _guessed(_by_number(objects, len(labels), names, used), named, labels, names)
    strays = [labels[class_id] for class_id in objects if class_id not in named]
    if missed := [names[category] for category in sorted(used - set(named.values()))] if strays else []:
        log.warning(
            "not scored, for want of a match: the labels %s and the categories %s",
            *map(_some, (strays, missed)),
        )
    return named


def coco_category_ids(labels: Sequence[str]) -> dict[int, int]:
    """By class id, for a model with COCO's 80 classes or its person alone. Empty for any other."""
    objects = [class_id for class_id, label in enumerate(labels) if _plain(label) not in NOT_OBJECTS]
    names = [_plain(labels[class_id]) for class_id in objects]
    has_all = len(names) == len(COCO_IDS) and (names[0], names[-1]) == ("person", "toothbrush")
    return dict(zip(objects, COCO_IDS, strict=False)) if has_all or names == ["person"] else {}


def _lists(names: Mapping[int, str], used: Collection[int]) -> list[list[int]]:
    """The categories that a model may have been trained on. Roboflow puts an unused one first, as 0."""
    listed = sorted(names)
    real = [c for c in listed if c in used or (c != 0 and _plain(names[c]) not in NOT_OBJECTS)]
    return [listed, real]


def _real(names: Mapping[int, str], used: Collection[int]) -> dict[int, str]:
    """Without the unused categories that repeat a used one's name, as Roboflow's category 0 may."""
    exact = {names[category] for category in used}
    plain = set(map(_plain, exact))
    return {
        category: name
        for category, name in names.items()
        if category in used or not (name in exact or (category == 0 and _plain(name) in plain))
    }


def _by_name(labels: Mapping[int, str], names: Mapping[int, str], used: Collection[int]) -> dict[int, int]:
    """Exact names match first, and those that are left match in looser spellings."""
    matched: dict[int, int] = {}
    for spelling in (str, _folded, _plain):
        class_ids = _grouped(labels, spelling, set(matched))
        for key, categories in _grouped(names, spelling, set(matched.values())).items():
            if len(classes := class_ids.get(key, [])) == len(categories) == 1:
                matched[classes[0]] = categories[0]
            elif classes and any(category in used for category in categories):
                ours = ", ".join(f"{labels[class_id]!r} (class {class_id})" for class_id in classes)
                theirs = ", ".join(f"{names[category]!r} (category {category})" for category in categories)
                raise InvalidInputError(
                    f"the model's {ours} and the data set's {theirs} do not match one to one. "
                    "Give each class a name of its own, the same in both"
                )
    return matched


def _grouped(
    names: Mapping[int, str], spelling: Callable[[str], str], taken: set[int]
) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for number, name in names.items():
        if number not in taken:
            groups[spelling(name)].append(number)
    return groups


def _by_number(objects: list[int], columns: int, names: Mapping[int, str], used: set[int]) -> dict[int, int]:
    if len(objects) > len(names) and columns - max(names) in (1, 2):  # a column for each id, as in COCO's 91
        return {category: category for category in names}
    if len(objects) == len(used):
        return dict(zip(objects, sorted(used), strict=True))
    raise InvalidInputError(
        f"no label of the model names a category, and its {len(objects)} classes do not match the "
        f"{len(names)} categories one to one. Build it with --labels, named as {_some(list(names.values()))}"
    )


def _guessed(
    matched: dict[int, int], named: Mapping[int, int], labels: Sequence[str], names: Mapping[int, str]
) -> dict[int, int]:
    if pairs := [f"{labels[i]} = {names[category]}" for i, category in matched.items() if i not in named]:
        log.warning("these labels name no category, and are matched by their numbers: %s", _some(pairs))
    return matched


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", _folded(name))
