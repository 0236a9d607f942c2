"""Families of single-stage detectors: how to recognise each one's head, and how to read it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar_server.arrays import Array
from boxcar_server.families import (
    decoded,
    detr,
    nanodet,
    nanodet_plus,
    picodet,
    rfdetr,
    rtdetr,
    rtmdet,
    scrfd,
    ssd,
    yolo_obb,
    yolo_obb_end2end,
    yolo_pose,
    yolov4,
    yolov5,
    yolov5_face,
    yolov6,
    yolov8,
    yolov8_levels,
    yolov10,
    yolox,
    yolox_levels,
    yunet,
)
from boxcar_server.families.family import Family
from boxcar_server.ops.head import Head
from boxcar_server.spec import BACKBONE, Spec

_MODULES = (
    *(yolov8, yolo_pose, yolo_obb, yolov10, yolo_obb_end2end, yolov5, yolov5_face, yolov6, yolov4, yolox),
    *(yolov8_levels, yolox_levels, nanodet, nanodet_plus, picodet, rtmdet, scrfd, yunet),
    *(ssd, detr, rtdetr, rfdetr, decoded),
)
FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}


def family_named(name: str | None) -> Family:
    if name not in FAMILIES:
        known = "".join(f"\n  {family}" for family in FAMILIES.values())
        raise InvalidInputError(f"There is no family {name!r}. The families of ONNX files are:{known}")
    return FAMILIES[name]


def read_head(outputs: Mapping[str, Array], spec: Spec) -> Head:
    """View the backbone's outputs, NumPy or CuPy, as the spec's family lays them out."""
    head = family_named(spec.family).read(outputs, spec)
    options = spec.head.model_dump(
        include={"box_format", "activation", "background", "suppress"}, exclude_none=True
    )
    if spec.head.normalized and head.anchors_cxcywh is None:  # anchors are in pixels already
        options["box_scale_xy"] = (float(spec.input.width), float(spec.input.height))
    return dataclasses.replace(head, **options)


def blank_head(spec: Spec) -> Head:
    """The head of one frame of zeros, for its shapes and constants."""
    shapes = spec.networks[BACKBONE].outputs
    return read_head({name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}, spec)
