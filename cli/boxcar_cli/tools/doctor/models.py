"""Reading one folder of a Triton repository as Triton would."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

from boxcar import InvalidInputError
from boxcar_build.repository.folders import CONFIG_FILE, owner_of, versions_of
from boxcar_cli.tools.doctor.findings import Finding
from boxcar_cli.tools.doctor.network_files import NetworkFile, Port, read_onnx, read_plan

_BACKENDS = {
    "ensemble": "ensemble",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
    "tensorrt_plan": "tensorrt",
}
_FILES = {"tensorrt": "model.plan", "onnxruntime": "model.onnx", "pytorch": "model.pt", "python": "model.py"}


@dataclass(frozen=True)
class Model:
    folder: Path
    version: Path
    """The folder of the newest version that Triton would load."""
    config: ModelConfig
    backend: str
    network: NetworkFile | None

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def inputs(self) -> dict[str, Port]:
        """As declared, or else as Triton would complete them from the network."""
        return self.ports(self.config.input) or (self.network.inputs if self.network else {})

    @property
    def outputs(self) -> dict[str, Port]:
        return self.ports(self.config.output) or (self.network.outputs if self.network else {})

    def ports(self, tensors: Iterable[Any], *, reshaped: bool = False) -> dict[str, Port]:
        """`reshaped` gives them as the network sees them, not as a request does."""
        batch = (-1,) if self.config.max_batch_size else ()
        return {
            tensor.name: Port(
                DataType.Name(tensor.data_type),
                (*batch, *(tensor.reshape.shape if reshaped and tensor.HasField("reshape") else tensor.dims)),
            )
            for tensor in tensors
        }


def read_model(folder: Path, findings: list[Finding]) -> Model | None:
    """None if there is no config to go by. Faults met on the way are added to `findings`."""

    def fault(text: str, cure: str) -> None:
        findings.append(Finding("error", folder.name, text, cure))

    try:
        config = _read_config(folder / CONFIG_FILE)
    except (text_format.ParseError, UnicodeDecodeError, OSError, RecursionError) as error:
        fault(f"{CONFIG_FILE} cannot be read: {error!s:.300}", "correct it, and save it as UTF-8 with no BOM")
        return None
    if config.name not in ("", folder.name):
        fault(f"its config is named {config.name}, and its folder {folder.name}", "give both one name")
    versions = versions_of(folder)
    if not versions:
        fault("it has no version folder", f"make {folder / '1'}, or move the folder out if it is no model")
        return None
    pinned = config.version_policy.specific.versions
    version = ([each for each in versions if int(each.name) in pinned] or versions)[-1]
    backend = config.backend or _BACKENDS.get(config.platform) or _backend_of_files(version)
    file = config.default_model_filename or min(config.cc_model_filenames.values(), default="")
    network = None
    try:
        network = _read_network(version / (file or _FILES.get(backend, "")), backend)
    except (InvalidInputError, OSError) as error:
        if not owner_of(folder):  # our own plans are judged by their stamps, and rebuilt
            fault(str(error), "export or build it again")
    return Model(folder, version, config, backend, network)


def _read_config(path: Path) -> ModelConfig:
    return text_format.Parse(path.read_text(encoding="utf-8") if path.exists() else "", ModelConfig())


def _backend_of_files(version: Path) -> str:
    return next((backend for backend, name in _FILES.items() if (version / name).exists()), "")


def _read_network(path: Path, backend: str) -> NetworkFile | None:
    if not path.exists():
        raise InvalidInputError(f"{path} is missing")
    if backend == "onnxruntime":
        return read_onnx(path / _FILES[backend] if path.is_dir() else path)
    return read_plan(path) if backend == "tensorrt" else None
