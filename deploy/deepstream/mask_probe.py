"""Attach Boxcar's boxes and masks to DeepStream's frames, for `nvinferserver_masks.txt`.

    probe = MaskProbe(labels, canvas_hw=(640, 640), frame_hw=(1080, 1920), resize="letterbox")
    nvinferserver.get_static_pad("src").add_probe(Gst.PadProbeType.BUFFER, probe)
    nvdsosd.set_property("display-mask", True)

`canvas_hw` and `resize` are those of the spec's `input`; `frame_hw` is the size that nvstreammux gives.
Needs only NumPy and pyds. `objects` is tested; the pyds calls follow its API and have not been run.
"""

import ctypes
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES: dict[str, type[Any]] = {"count": np.int32, "masks": np.uint8}  # the others are FP32
UNTRACKED = 2**64 - 1


@dataclass
class MaskProbe:
    labels: list[str]
    canvas_hw: tuple[int, int]
    frame_hw: tuple[int, int]
    resize: str = "letterbox"

    def objects(
        self, tensors: Mapping[str, NDArray[Any]]
    ) -> Iterator[tuple[NDArray[Any], float, int, NDArray[Any]]]:
        """From one frame's tensors: box_xyxy in frame pixels, score, class_id, and a mask over the box."""
        canvas_xy, frame_xy = np.array(self.canvas_hw[::-1]), np.array(self.frame_hw[::-1])
        scale_xy = canvas_xy / frame_xy if self.resize == "stretch" else min(canvas_xy / frame_xy)
        pad_xy = (canvas_xy - frame_xy * scale_xy) / 2 if self.resize == "letterbox" else 0
        for row in range(tensors["count"][0]):
            corners = (tensors["detection_boxes"][row].reshape(2, 2) - pad_xy) / scale_xy
            inside = corners.clip(0, frame_xy)
            if (inside[1] > inside[0]).all():
                mask = crop(tensors["masks"][row], (inside - corners[0]) / (corners[1] - corners[0]))
                score, class_id = tensors["detection_scores"][row], tensors["label_ids"][row]
                yield inside.ravel(), float(score), int(class_id), mask / np.float32(255)

    def __call__(self, pad: Any, info: Any) -> Any:
        import pyds
        from gi.repository import Gst

        batch = pyds.gst_buffer_get_nvds_batch_meta(hash(info.get_buffer()))
        for frame in items(batch.frame_meta_list, pyds.NvDsFrameMeta):
            for meta in items(frame.frame_user_meta_list, pyds.NvDsUserMeta):
                if meta.base_meta.meta_type == pyds.NvDsMetaType.NVDSINFER_TENSOR_OUTPUT_META:
                    output = pyds.NvDsInferTensorMeta.cast(meta.user_meta_data)
                    for found in self.objects(read_tensors(pyds, output)):
                        target = pyds.nvds_acquire_obj_meta_from_pool(batch)
                        target.unique_component_id = output.unique_id
                        self.fill(target, *found)
                        pyds.nvds_add_obj_meta_to_frame(frame, target, None)
                    frame.bInferDone = True  # or a tracker ignores the objects
        return Gst.PadProbeReturn.OK

    def fill(
        self, target: Any, box_xyxy: NDArray[Any], score: float, class_id: int, mask: NDArray[Any]
    ) -> None:
        target.class_id, target.obj_label, target.confidence = class_id, self.labels[class_id], score
        target.object_id = UNTRACKED
        rect = target.rect_params
        rect.left, rect.top, rect.width, rect.height = *box_xyxy[:2], *(box_xyxy[2:] - box_xyxy[:2])
        rect.border_width = 2
        rect.border_color.set(0, 1, 0, 1)  # also the mask's colour
        params = target.mask_params
        (params.height, params.width), params.size, params.threshold = mask.shape, mask.nbytes, 0.5
        params.alloc_mask_array()[:] = mask.ravel()


def crop(mask: NDArray[np.uint8], corners: NDArray[Any]) -> NDArray[np.uint8]:
    """The cells under the part of a box, given in 0..1 of it, that lies in the frame."""
    (left, top), (right, bottom) = np.rint(corners * len(mask)).astype(int)
    left, top = min(left, len(mask) - 1), min(top, len(mask) - 1)
    return mask[top : max(bottom, top + 1), left : max(right, left + 1)]


def read_tensors(pyds: ModuleType, output: Any) -> dict[str, NDArray[Any]]:
    tensors = {}
    for index in range(output.num_output_layers):
        layer = pyds.get_nvds_LayerInfo(output, index)
        kind = np.ctypeslib.as_ctypes_type(DTYPES.get(layer.layerName, np.float32))
        pointer = ctypes.cast(pyds.get_ptr(layer.buffer), ctypes.POINTER(kind))
        shape = tuple(layer.inferDims.d[: layer.inferDims.numDims])
        tensors[layer.layerName] = np.ctypeslib.as_array(pointer, shape)
    return tensors


def items(node: Any, kind: Any) -> Iterator[Any]:
    while node is not None:
        yield kind.cast(node.data)
        node = node.next
