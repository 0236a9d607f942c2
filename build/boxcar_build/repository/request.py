"""What a build was asked for: the model, and a spec file's keys under the caller's."""

import glob
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxcar import InvalidInputError
from boxcar_build.repository.folders import built_spec, network_folder
from boxcar_server.spec import Spec
from boxcar_server.spec.file import layered, parse_spec, read_spec
from boxcar_server.spec.input import PREPROCESSING


@dataclass(frozen=True)
class Request:
    asked: Spec
    module: Any = None
    """A torchvision module, in place of `asked.source`."""
    stored: Path | None = None
    """For a spec that a build wrote, the folder of its graphs, if they still fit what is asked."""


def read_request(model: Any, spec_keys: Mapping[str, Any]) -> Request:
    keys = {key: os.fspath(value) if isinstance(value, Path) else value for key, value in spec_keys.items()}
    keys |= {key: _anchored(keys[key]) for key in ("source", "weights") if isinstance(keys.get(key), str)}
    if keys.get("calibrate") and isinstance(keys["calibrate"], str):  # always a path, but it may be a glob
        keys["calibrate"] = _whole_path(keys["calibrate"])
    if samples := keys.pop("sample", None):
        names = [samples] if isinstance(samples, str | os.PathLike) else samples
        keys["sample"] = [_whole_path(os.fspath(name)) for name in names]
    if not isinstance(model, str | os.PathLike):
        return Request(parse_spec(keys), module=model)
    path = Path(model).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_spec_file(path, keys)
    return Request(parse_spec({**keys, "source": _anchored(os.fspath(model))}))


def sample_for(model: str, sources: Sequence[str]) -> tuple[str, ...]:
    """The sample for a model that a command builds for itself: the spec's own, or the command's sources."""
    return on_disk(read_request(model, {}).asked.sample) or on_disk(sources)


def on_disk(names: Sequence[str]) -> tuple[str, ...]:
    """The names that are files, folders or globs with a match. Cameras, URLs and pipes are left out."""

    def is_found(name: str) -> bool:
        matches = itertools.chain([name], glob.iglob(name, recursive=True))  # noqa: PTH207
        return any(os.path.isfile(match) or os.path.isdir(match) for match in matches)  # noqa: PTH112, PTH113

    return tuple(name for name in names if is_found(os.path.expanduser(name)))  # noqa: PTH111


def _anchored(name: str) -> str:
    """What is no file, such as the name of published weights, stays as it is."""
    return _whole_path(name) if name and Path(name).expanduser().exists() else name


def _whole_path(name: str) -> str:
    """The stored spec is read from another folder."""
    return os.path.abspath(Path(name).expanduser())  # noqa: PTH100 (keeps links)


def _from_spec_file(path: Path, keys: Mapping[str, Any]) -> Request:
    written = read_spec(path)
    unsettled: dict[str, Any] = {}
    if written.networks and ("device" in keys or "backend" in keys):
        unsettled |= {"device": True, "backend": True}  # a build settled the two together
    if written.networks and keys.get("family", written.family) != written.family:
        unsettled |= {"head": True, "input": set(PREPROCESSING)}  # and assumed these for the old family
    asked = parse_spec(layered(written.model_dump(exclude_unset=True, exclude=unsettled), keys))
    stored = _stored_graphs(path.resolve().parent, asked)
    if not asked.source and not stored:
        raise InvalidInputError(f"{path} names no model: add a line such as `source: model.onnx`")
    return Request(asked, stored=stored)


def _stored_graphs(folder: Path, asked: Spec) -> Path | None:
    built = built_spec(folder)
    if built is None or _graph_keys(built) != _graph_keys(asked):
        return None
    if built.is_calibrated and _calibration_keys(built) != _calibration_keys(asked):
        return None
    graphs = network_folder(folder.parent, built)
    return graphs if all((graphs / f"{network}.onnx").is_file() for network in built.networks) else None


def _graph_keys(spec: Spec) -> list[object]:
    """What the importer saw or checked when it made the graphs."""
    keys = [spec.source, spec.weights, spec.family, spec.head, spec.rcnn, spec.networks, len(spec.labels)]
    sizes = [spec.limits.max_detections, spec.mask_size, spec.topology] if spec.rcnn else []
    return [*keys, spec.input.height, spec.input.width, *sizes]


def _calibration_keys(spec: Spec) -> list[object]:
    return [spec.precision, spec.calibrate, spec.input]
