"""The stages that serve a spec. The same list runs on NumPy arrays and on CuPy arrays."""

from pathlib import Path

from boxcar_server.layout import Role
from boxcar_server.spec import BACKBONE, Spec
from boxcar_server.stages import rcnn, single
from boxcar_server.stages.common import letterbox_stage, network_stage
from boxcar_server.stages.stage import Stage


def stages_for(spec: Spec, folder: Path, role: Role = "fused") -> list[Stage]:
    """Those of one step; "fused" is all of them. `folder` holds the networks that the step runs."""
    stages = []
    if role in ("preprocess", "fused"):
        stages.append(letterbox_stage(spec))
    if role in ("backbone", "fused"):
        stages.append(network_stage(spec, folder, BACKBONE))
    if role in ("postprocess", "fused"):
        stages += rcnn.after_backbone(spec, folder) if spec.rcnn else single.after_backbone(spec)
    return stages
