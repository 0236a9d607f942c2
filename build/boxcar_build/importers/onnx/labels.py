"""A label for each score column."""

from collections.abc import Mapping

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.metadata import literal
from boxcar_server.spec.labels import labels_from

BACKGROUND, UNUSED = "background", "N/A"
_COCO_NAMES = (
    "N/A,person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,N/A,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,N/A,backpack,"
    "umbrella,N/A,N/A,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,N/A,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,"
    "N/A,dining table,N/A,N/A,toilet,N/A,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,"
    "toaster,sink,refrigerator,N/A,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
COCO_BY_ID = tuple(_COCO_NAMES.split(","))
COCO = tuple(label for label in COCO_BY_ID if label != UNUSED)


def chosen_labels(given: tuple[str, ...], metadata: Mapping[str, str], notes: list[Note]) -> tuple[str, ...]:
    """A built spec lists its labels, and so keeps them when the model is retrained with others."""
    if not given:
        return metadata_labels(metadata, notes)
    own = metadata_labels(metadata, [])
    if own and own not in (given, tuple(label for label in given if label != BACKGROUND)):
        text = f"the given labels, {_preview(given)}, replace the file's own, {_preview(own)}"
        notes.append(Note("warning", text))
    return given


def metadata_labels(metadata: Mapping[str, str], notes: list[Note]) -> tuple[str, ...]:
    if "names" not in metadata:
        return ()
    try:
        labels = labels_from(literal(metadata, "names"), "the metadata")
    except InvalidInputError:
        notes.append(Note("warning", "the file's `names` are not a list of labels, and were ignored"))
        return ()
    notes.append(Note("read", f"labels from the file's metadata: {_preview(labels)}"))
    return labels


def label_columns(
    labels: tuple[str, ...], columns: int | None, background: int, notes: list[Note]
) -> tuple[str, ...]:
    """Labels may leave out the background. `columns` is None where rows name their class."""
    if columns is None:
        if not labels:
            raise InvalidInputError(
                "Its rows name classes by number, and it does not say how many there are. Give --labels."
            )
        return labels
    if background >= columns:
        raise InvalidInputError(
            f"`head.background` is {background}, but its scores are 0 to {columns - 1}. Give one of those, "
            "or -1 for none."
        )
    classes = columns - (background >= 0)
    if not classes:
        raise InvalidInputError("Its only score would be the background. Set `head.background` to -1.")
    labels = labels or _default_labels(columns, classes, notes)
    if len(labels) == columns:
        return labels
    if len(labels) == classes:
        return (*labels[:background], BACKGROUND, *labels[background:])
    raise InvalidInputError(
        f"The model scores {classes} classes, but there are {len(labels)} labels: {_preview(labels)}. "
        "Give --labels a file with one for each class."
    )


def _default_labels(columns: int, classes: int, notes: list[Note]) -> tuple[str, ...]:
    if classes == len(COCO) or len(COCO_BY_ID) in (classes, columns):
        labels = COCO if classes == len(COCO) else COCO_BY_ID
        notes.append(Note("chose", f"COCO's labels, from their number: {_preview(labels)} (--labels)"))
        return labels
    notes.append(Note("chose", "numbers for labels, since the file has none (--labels)"))
    return tuple(f"class {column}" for column in range(columns))


def _preview(labels: tuple[str, ...]) -> str:
    return ", ".join(repr(label) for label in labels[:3]) + (
        f" and {len(labels) - 3} more" if labels[3:] else ""
    )
