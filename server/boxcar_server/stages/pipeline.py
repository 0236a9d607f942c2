"""The stages that serve a spec. The same list runs on NumPy arrays and on CuPy arrays."""

from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.stages import rcnn, single
from boxcar_server.stages.common import letterbox_stage
from boxcar_server.stages.stage import LoadNetwork, Stage


def stages_for(spec: Spec, load: LoadNetwork) -> list[Stage]:
    """From frames to detections."""
    return [letterbox_stage(spec), backbone_stage(load), *after_backbone(spec, load)]


def backbone_stage(load: LoadNetwork) -> Stage:
    return Stage(BACKBONE, load(BACKBONE))


def after_backbone(spec: Spec, load: LoadNetwork) -> list[Stage]:
    return rcnn.after_backbone(spec, load) if spec.rcnn else single.after_backbone(spec)
