"""`boxcar build`: a model in, a detector in a Triton model repository out."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar import InvalidInputError
from boxcar_build.engines.backends import check_device, choose_backend
from boxcar_build.engines.plans import with_plans
from boxcar_build.engines.quantizing import quantized
from boxcar_build.importers.cached import Graphs
from boxcar_build.repository.deepstream import check_deepstream
from boxcar_build.repository.folders import detector_files, network_folder
from boxcar_build.repository.graphs import graphs_of
from boxcar_build.repository.publishing import Destination
from boxcar_build.repository.request import Request
from boxcar_build.repository.spec_text import text_for_user
from boxcar_build.repository.starting import start_build
from boxcar_build.repository.topology import with_topology
from boxcar_build.repository.unsure import settle_unsure
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.input import Input
from boxcar_server.spec.record import SETTINGS

if TYPE_CHECKING:
    from torch.nn import Module

log = logging.getLogger(__name__)


def build(
    model: "str | os.PathLike[str] | Module",
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    prefer_ensemble: bool = False,
    **spec_keys: Any,
) -> Spec:
    """Add a detector to the model repository `out`, or replace the one that has its name.

    `model` is an ONNX file, a `boxcar.yaml`, `hf://owner/repo/file.onnx`, `torchvision:NAME` or a
    torchvision module. `spec_keys` are the keys of `boxcar.yaml`, and win over those of a file. What
    was read, assumed and chosen goes to the `boxcar_build` logger. Returns the spec that was stored.

    `overwrite` and `prefer_ensemble` are the flags of `boxcar build` with those names.
    """
    request, destination = start_build(model, Path(out).expanduser(), spec_keys, overwrite)
    check_device(request.asked)
    _check_units(request.asked.input)
    destination.check()
    request = settle_unsure(request)
    graphs = graphs_of(request)
    _log_notes(graphs)
    spec = choose_backend(with_topology(graphs.spec, request, prefer_ensemble=prefer_ensemble))
    _warn_of_serving(spec)
    if "deepstream" in spec.outputs:
        check_deepstream(spec)
    destination.check(_files(spec, request, destination, _by_file(graphs)))  # The rest takes long.
    graphs = quantized(dataclasses.replace(graphs, spec=spec))
    is_named = request.origins.get("precision") in SETTINGS
    spec, plans = with_plans(graphs.spec, graphs.serialized, named=is_named)
    destination.publish(_files(spec, request, destination, _by_file(graphs) | plans))
    return spec


def _by_file(graphs: Graphs) -> dict[str, bytes]:
    return {f"{network}.onnx": graph for network, graph in graphs.serialized.items()}


def _files(
    spec: Spec, request: Request, destination: Destination, networks: Mapping[str, bytes]
) -> dict[str, bytes]:
    """All of the detector's files, by their paths in the repository."""
    home = Path(os.path.abspath(destination.repository / spec.name))  # noqa: PTH100 (keeps links)
    text = text_for_user(spec, request.origins, home, destination.former_spec)
    files = {str(network_folder(Path(), spec) / name): content for name, content in networks.items()}
    return detector_files(spec) | files | {f"{spec.name}/{SPEC_FILE}": text.encode()}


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
