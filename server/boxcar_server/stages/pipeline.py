"""The stages that serve a spec. The same list runs on NumPy arrays and on CuPy arrays."""

from typing import Literal

from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.stages import rcnn, single
from boxcar_server.stages.common import letterbox_stage
from boxcar_server.stages.stage import LoadNetwork, Stage

Role = Literal["preprocess", "backbone", "postprocess", "fused"]


def stages_for(spec: Spec, load: LoadNetwork, role: Role = "fused") -> list[Stage]:
    """Those of one step; "fused" is all of them."""
    stages = []
    if role in ("preprocess", "fused"):
        stages.append(letterbox_stage(spec))
    if role in ("backbone", "fused"):
        stages.append(Stage(BACKBONE, load(BACKBONE)))
    if role in ("postprocess", "fused"):
        stages += rcnn.after_backbone(spec, load) if spec.rcnn else single.after_backbone(spec)
    return stages
