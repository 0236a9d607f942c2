"""What follows the backbone of a single-stage detector."""

import dataclasses

import numpy as np

from boxcar_server.families import blank_head, read_head
from boxcar_server.ops.head import Head
from boxcar_server.ops.masks import prototype_masks
from boxcar_server.spec import Spec
from boxcar_server.stages.common import constant, detection_stages
from boxcar_server.stages.stage import FOUND, MASKS, Stage, Tensors


def after_backbone(spec: Spec) -> list[Stage]:
    blank = blank_head(spec)
    anchors = (
        None if blank.anchors_cxcywh is None else constant(spec, blank.anchors_cxcywh.astype(np.float32))
    )

    def head_of(tensors: Tensors) -> Head:
        return dataclasses.replace(read_head(tensors, spec), anchors_cxcywh=anchors)

    def masks(tensors: Tensors) -> Tensors:
        head, canvas_hw = head_of(tensors), (spec.input.height, spec.input.width)
        made = prototype_masks(
            head.prototypes, head.coefficients, tensors[FOUND], canvas_hw=canvas_hw, size=spec.mask_size
        )
        return {MASKS: made}

    return detection_stages(spec, head_of) + ([] if blank.prototypes is None else [Stage("masks", masks)])
