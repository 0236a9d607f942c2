"""A model's config against the network that it serves."""

from collections.abc import Iterator

from boxcar_build.importers.onnx.nms_settings import ONNX_NMS, PLUGINS
from boxcar_build.repository.folders import owner_of
from boxcar_cli.tools.doctor.findings import Finding
from boxcar_cli.tools.doctor.models import Model
from boxcar_cli.tools.doctor.network_files import NetworkFile, Port, installed_tensorrt, is_release


def check_network(model: Model) -> Iterator[Finding]:
    network = model.network
    if network is None:
        return
    if not owner_of(model.folder):
        yield from _plan_version(model, network)
    yield from check_batch(model, network)
    if network.inputs:
        yield from _tensors(model, "input", network)
        yield from _tensors(model, "output", network)
    if network.nms:
        yield Finding(
            "warning",
            model.name,
            f"{network.path.name} still holds {' and '.join(network.nms)}. NonMaxSuppression makes the host "
            "wait and rules out CUDA graphs; the plugins are deprecated, or gone in TensorRT 11",
            "run boxcar build on the ONNX file, which cuts the NMS out and runs it beside the engine"
            if set(network.nms) <= {ONNX_NMS, *PLUGINS}
            else "export the model without NMS, and run boxcar build on that",
        )


def check_batch(model: Model, network: NetworkFile) -> Iterator[Finding]:
    wanted, file = model.config.max_batch_size, network.path.name
    fixed = [(name, port) for name, port in network.inputs.items() if port.shape and port.shape[0] > 0]
    if fixed and wanted > (1 if network.tensorrt else 0):  # only TensorRT's backend takes 1 for a fixed 1
        name, port = fixed[0]
        yield Finding(
            "error",
            model.name,
            f"max_batch_size is {wanted}, but {file} is fixed at batch {port.shape[0]}: "
            f"its input {name} is {port.axes}",
            "export it with a varying first axis (boxcar build can re-batch it), or set max_batch_size: 0 "
            "and put the batch in dims",
        )
    elif network.max_batch and wanted > network.max_batch:
        yield Finding(
            "error",
            model.name,
            f"max_batch_size is {wanted}, but {file} is built for batches up to {network.max_batch}",
            f"set max_batch_size: {network.max_batch}, or build the engine for {wanted}",
        )


def _plan_version(model: Model, network: NetworkFile) -> Iterator[Finding]:
    installed = installed_tensorrt()
    if network.tensorrt is None or is_release(network.tensorrt, installed):
        return
    built = f"{network.path.name} was built with TensorRT {network.tensorrt}"
    if installed:
        cure = "build it again with the server's own TensorRT, unless it was built version-compatible"
        yield Finding("error", model.name, f"{built}, and this machine has {installed}", cure)
    else:
        cure = "run boxcar doctor where the server runs"
        yield Finding(
            "note", model.name, f"{built}; no TensorRT runs here, so its tensors are unchecked", cure
        )


def _tensors(model: Model, side: str, network: NetworkFile) -> Iterator[Finding]:
    actual: dict[str, Port] = getattr(network, f"{side}s")
    file = network.path.name
    for name, declared in model.ports(getattr(model.config, side), reshaped=True).items():
        port = actual.get(name)
        if port is None:
            text = f"its config has the {side} {name}, and {file} has {', '.join(actual)}"
            yield Finding("error", model.name, text, "use the network's names in the config")
        elif port.dtype != declared.dtype:
            text = f"the {side} {name} is {declared.dtype} in its config, and {port.dtype} in {file}"
            yield Finding("error", model.name, text, f"set data_type: {port.dtype}")
        elif port.shape and not port.fits(declared):
            text = f"the {side} {name} is {declared.axes} in its config, and {port.axes} in {file}"
            dims = list(port.shape[1:] if model.config.max_batch_size else port.shape)
            cure = f"set dims: {dims}" if dims else "set dims: [1] and reshape: { shape: [] }"
            yield Finding("error", model.name, text, cure)
