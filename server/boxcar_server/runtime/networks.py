"""A spec's networks as functions from named tensors to named tensors."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from boxcar_server.runtime.engine import Engine, load_engine
from boxcar_server.spec import Network, Spec
from boxcar_server.stages.stage import Tensors


def load_network(spec: Spec, folder: Path, name: str) -> Callable[[Tensors], Tensors]:
    if spec.device == "gpu":
        return load_engine(spec, folder, name)
    return _load_onnx(folder / f"{name}.onnx", spec.networks[name])


class SharedNetworks:
    """Loads each network's weights once. What `load` returns at two calls may run at the same time."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        self._spec, self._folder = spec, folder
        self._loaded: dict[str, Callable[[Tensors], Tensors]] = {}

    @property
    def any_loaded(self) -> bool:
        return bool(self._loaded)

    def load(self, name: str) -> Callable[[Tensors], Tensors]:
        if first := self._loaded.get(name):
            return first.sibling() if isinstance(first, Engine) else first
        return self._loaded.setdefault(name, load_network(self._spec, self._folder, name))


def _load_onnx(path: Path, network: Network) -> Callable[[Tensors], Tensors]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the other steps need the cores
    # Q/DQ nodes run as written, since the INT8 kernels that would replace them saturate without VNNI.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # These two drop the activation before an FP8 QuantizeLinear, as if that clipped at zero.
    unsound = ["ReluQuantRewrite", "ClipQuantRewrite"]
    session = onnxruntime.InferenceSession(
        path, options, ["CPUExecutionProvider"], disabled_optimizers=unsound
    )
    ((source, _),), names = network.inputs.items(), list(network.outputs)

    def run(tensors: Tensors) -> Tensors:
        # A batch is no faster on a CPU, and this way a frame's answer cannot depend on its neighbours.
        frames = [session.run(names, {source: frame[None]}) for frame in tensors[source]]
        return {name: np.concatenate(parts) for name, *parts in zip(names, *frames, strict=True)}

    return run
