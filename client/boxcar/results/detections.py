"""What a detector found in one frame."""

import io
import os
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxcar.contract import rotated, wire
from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar.contract.extras import require
from boxcar.contract.geometry import Region
from boxcar.contract.outputs import OUTPUTS, in_region
from boxcar.contract.pictures import Picture, pixels_of
from boxcar.contract.wire import MaskPaste, ModelInfo
from boxcar.results.masks import PastedMask, Rle, paste

PREVIEW_SIDE = 1280
COLUMNS = (*(output.column for output in OUTPUTS), "labels", "track_ids")
"""The fields of `Detections` that have a row for each object."""
_READY = "_ready_rles"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections:
    """Parallel arrays with one row an object, best score first, in pixels of the upright frame.

    An index, a slice, a list of indices or a boolean array selects rows of every array together.
    """

    boxes_xyxy: NDArray[np.float32]
    """(N, 4). For a rotated box, this is the upright one around it."""
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int32]
    labels: NDArray[np.object_]
    """The name of each row's class, as `str`."""
    size_hw: tuple[int, int]
    """The height and width of the frame."""
    box_masks: NDArray[np.uint8] | None = None
    """(N, M, M): probability × 255 over each box. None unless the server sent masks."""
    keypoints: NDArray[np.float32] | None = None
    """(N, P, 3): x, y and confidence."""
    boxes_cxcywha: NDArray[np.float32] | None = None
    """(N, 5): centre, width, height and angle, in radians clockwise on screen. None for upright boxes."""
    track_ids: NDArray[np.int64] | None = None
    """Each row's track, or -1 for a row with no track yet. None unless a tracker has seen these rows."""
    mask_paste: MaskPaste = "box"
    _shown_on: "Picture | weakref.ref[Any] | None" = field(default=None)

    def __post_init__(self) -> None:
        rows = len(self.scores)
        if self.boxes_xyxy.shape != (rows, 4):
            raise InvalidInputError(f"boxes_xyxy must be ({rows}, 4), got {self.boxes_xyxy.shape}")
        if self.boxes_cxcywha is not None and self.boxes_cxcywha.shape != (rows, 5):
            raise InvalidInputError(f"boxes_cxcywha must be ({rows}, 5), got {self.boxes_cxcywha.shape}")
        for name in COLUMNS:
            if (column := getattr(self, name)) is not None and len(column) != rows:
                raise InvalidInputError(f"{name} must have {rows} rows like scores, got {len(column)}")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: int | slice | Sequence[int] | NDArray[Any]) -> "Detections":
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, **{name: column[chosen] for name, column in self._columns().items()})

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<Detections in {self.size_hw[1]}x{self.size_hw[0]}: {tally(Counter(self.labels))}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shown_on": None}

    def corners(self) -> NDArray[np.float32]:
        """(N, 4, 2): the x and y of each box's corners, clockwise. They are turned if the boxes are."""
        if self.boxes_cxcywha is not None:
            return rotated.corners(self.boxes_cxcywha)
        return self.boxes_xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]

    def full_masks(self) -> NDArray[np.bool_]:
        """(N, H, W). That is a byte a pixel for each object: on large frames prefer `rles`."""
        masks = np.zeros((len(self), *self.size_hw), np.bool_)
        for mask, pasted in zip(masks, self._pasted(), strict=True):
            mask[pasted.rows, pasted.columns] = pasted.window()
        return masks

    def rles(self) -> list[Rle]:
        """Each mask over the full frame as COCO RLE, ready for JSON and for pycocotools."""
        if ready := vars(self).get(_READY):
            return [rle.copy() for rle in ready]
        return [pasted.rle(self.size_hw) for pasted in self._pasted()]

    def polygons(self) -> list[list[NDArray[np.int32]]]:
        """For each mask, the outlines of its pieces as (V, 2) arrays of x and y. Holes are left out."""
        require("cv2", job="tracing polygons")
        return [pasted.polygons() for pasted in self._pasted()]

    def draw(self, image: Picture) -> NDArray[np.uint8]:
        """A copy of the frame, (H, W, 3) RGB, with boxes, labels, masks and keypoints on it."""
        from boxcar.results.drawing import annotate

        pixels = pixels_of(image)
        if pixels.shape != (*self.size_hw, 3) or pixels.dtype != np.uint8:
            expected = f"uint8 {(*self.size_hw, 3)}"
            raise InvalidInputError(f"the image must be {expected}, got {pixels.dtype} {pixels.shape}")
        return annotate(pixels, self)

    def to_supervision(self, *, masks: bool = True) -> Any:
        """As `supervision.Detections`. Trackers and zones need no masks, and run faster without."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise BoxcarError("to_supervision needs supervision: pip install supervision") from error
        turned = {} if self.boxes_cxcywha is None else {"xyxyxyxy": self.corners()}
        return supervision.Detections(
            xyxy=self.boxes_xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.astype(int),
            mask=self.full_masks() if masks and self.box_masks is not None else None,
            tracker_id=None if self.track_ids is None else self.track_ids.astype(int),
            data={"class_name": self.labels.astype(str), **turned},
        )

    def _repr_png_(self) -> bytes:
        """What a notebook shows: the objects on their frame, or on grey once that is gone."""
        frame = self._shown_on() if isinstance(self._shown_on, weakref.ref) else self._shown_on
        grey = np.full((*self.size_hw, 3), 64, np.uint8)
        try:
            picture = Image.fromarray(self.draw(grey if frame is None else frame))
        except (OSError, InvalidInputError):
            picture = Image.fromarray(self.draw(grey))
        picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
        picture.save(png := io.BytesIO(), "PNG")
        return png.getvalue()

    def _columns(self) -> dict[str, Any]:
        return {name: column for name in COLUMNS if (column := getattr(self, name)) is not None}

    def _pasted(self) -> Iterator[PastedMask]:
        if self.box_masks is None:
            raise InvalidInputError(
                "these detections have no masks: the model has none, or none were asked for"
            )
        pairs = zip(self.box_masks, self.boxes_xyxy, strict=True)
        return (paste(mask, box, self.size_hw, self.mask_paste) for mask, box in pairs)


def prepare_rles(detections: Detections) -> None:
    """Do the work of its `rles` ahead. The result is pickled with it, but not kept by a selection."""
    if detections.box_masks is not None:  # A model with none may have taken over since the stream began.
        vars(detections)[_READY] = detections.rles()


def tally(labels: Counter[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in labels.most_common()) or "nothing"


def unpack(
    outputs: Mapping[str, NDArray[Any]],
    info: ModelInfo,
    sizes_hw: Sequence[tuple[int, int]],
    pictures: Sequence[object] = (),
    sent: Sequence[tuple[tuple[int, int], Region]] = (),
) -> list[Detections]:
    """Trim one response into one `Detections` a frame. Rows are copied, so its buffers may be reused.

    `pictures` are the frames as the user gave them, for notebooks to draw on. Where pixels were cut
    or shrunk on their way, `sent` has the size that each frame travelled at and the region that it showed.
    """
    arrays = {output.column: outputs[output.name] for output in OUTPUTS if output.name in outputs}
    names, unpacked = info.labels, []
    for index, (count,) in enumerate(outputs[wire.COUNT].tolist()):
        columns: dict[str, Any] = {name: array[index, :count].copy() for name, array in arrays.items()}
        if sent and not sent[index][0] == sent[index][1].size_hw == sizes_hw[index]:
            columns = in_region(columns, *sent[index])
        labels = [names[i] if 0 <= i < len(names) else str(i) for i in columns["class_ids"].tolist()]
        detections = Detections(
            **columns,
            labels=np.array(labels, object),
            size_hw=sizes_hw[index],
            mask_paste=info.mask_paste,
            _shown_on=remembered(pictures[index]) if pictures else None,
        )
        unpacked.append(detections)
    return unpacked


def remembered(picture: object) -> "Picture | weakref.ref[Any] | None":
    """Results are small and often kept, so they keep no pixels or file contents alive."""
    if isinstance(picture, (np.ndarray, Image.Image)):
        return weakref.ref(picture)
    return picture if isinstance(picture, str | os.PathLike) else None
