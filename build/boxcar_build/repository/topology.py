"""Choosing between the fused topology and the ensemble."""

import logging

from boxcar_build.engines import hardware
from boxcar_build.repository.request import Request
from boxcar_server.spec import Spec, Topology
from boxcar_server.spec.record import SETTINGS

log = logging.getLogger(__name__)


def with_topology(spec: Spec, request: Request, *, prefer_ensemble: bool) -> Spec:
    """The topology that was given; or else the last build's, if this machine can run it."""
    asked, origin = request.asked, request.origins.get("topology")
    wants_ensemble = prefer_ensemble or asked.backend == "tensorrt_plan"
    topology: Topology = asked.topology if origin else "ensemble" if wants_ensemble else "fused"
    on_gpu = asked.device != "cpu" and asked.backend != "onnxruntime"
    if spec.rcnn:
        topology = "fused"
    elif topology == "ensemble" and on_gpu and (obstacle := hardware.cuda_ipc_obstacle()):
        if origin in SETTINGS:
            log.warning("this ensemble is for another machine, because %s", obstacle)
        else:
            log.info("topology: fused, because %s", obstacle)
            topology = "fused"
    return spec.model_copy(update={"topology": topology})
