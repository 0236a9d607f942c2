"""`boxcar build`: a model in, a detector in a Triton model repository out."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar import InvalidInputError
from boxcar_build.engines.backends import check_device, choose_backend
from boxcar_build.engines.plans import with_plans
from boxcar_build.engines.quantizing import quantized
from boxcar_build.importers.cached import Graphs
from boxcar_build.repository.deepstream import check_deepstream
from boxcar_build.repository.folders import folder_names, write_detector
from boxcar_build.repository.graphs import graphs_of
from boxcar_build.repository.publishing import check_folders, publish
from boxcar_build.repository.request import read_request
from boxcar_server.spec import Spec
from boxcar_server.spec.input import Input

if TYPE_CHECKING:
    from torch.nn import Module

log = logging.getLogger(__name__)


def build(
    model: "str | os.PathLike[str] | Module",
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    **spec_keys: Any,
) -> Spec:
    """Add a detector to the model repository `out`, or replace the one that has its name.

    `model` is an ONNX file, a `boxcar.yaml`, `hf://owner/repo/file.onnx`, `torchvision:NAME` or a
    torchvision module. `spec_keys` are the keys of `boxcar.yaml`, and win over those of a file. What
    was read, assumed and chosen goes to the `boxcar_build` logger. Returns the spec that was stored.
    """
    request, repository = read_request(model, spec_keys), Path(out).expanduser()
    check_device(request.asked)
    _check_units(request.asked.input)
    check_folders(repository, request.asked.name, [request.asked.name])
    graphs = graphs_of(request)
    _log_notes(graphs)
    graphs = quantized(graphs)
    spec = graphs.spec
    if spec.backend == "tensorrt_plan" and "topology" not in request.asked.model_fields_set and not spec.rcnn:
        spec = spec.model_copy(update={"topology": "ensemble"})
    spec = choose_backend(spec)
    _warn_of_serving(spec)
    if "deepstream" in spec.outputs:
        check_deepstream(spec)
    check_folders(repository, spec.name, folder_names(spec))  # before the engines, which take long
    spec, files = with_plans(spec, graphs.serialized)
    files |= {f"{network}.onnx": graph for network, graph in graphs.serialized.items()}
    publish(repository, spec.name, partial(write_detector, spec=spec, network_files=files, former=repository))
    return spec


def _check_units(pixels: Input) -> None:
    for key, values in (("mean", pixels.mean), ("std", pixels.std)):
        if 0 < max(values) < 1:
            raise InvalidInputError(
                f"`input.{key}` is {list(values)}, but it is in pixel values, 0..255: multiply it by 255"
            )


def _warn_of_serving(spec: Spec) -> None:
    if spec.serving.instances == 1:
        log.warning("with serving.instances at 1, Triton can leave a request queued for 0.5 s: use 2 or more")
    if spec.device == "gpu" and spec.topology == "ensemble" and len(spec.serving.gpus) > 1:
        log.warning(
            "an ensemble's steps pass tensors between GPUs, and each then holds a CUDA context on every one: "
            "with several in serving.gpus, use --topology fused"
        )


def _log_notes(graphs: Graphs) -> None:
    for kind, text in graphs.notes:
        if kind == "warning":
            log.warning("%s", text)
        else:
            log.info("%s: %s", kind, text)
