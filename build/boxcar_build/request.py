"""What a build was asked for: the model, and a spec file's keys under the caller's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxcar import InvalidInputError
from boxcar_build.repository import VERSION, network_folder, owner_of
from boxcar_server.layout import SPEC_FILE
from boxcar_server.spec import Spec
from boxcar_server.spec_file import parse_spec, read_spec


@dataclass(frozen=True)
class Request:
    asked: Spec
    module: Any = None
    """A torchvision module, in place of `asked.source`."""
    stored: Path | None = None
    """For a spec that a build wrote, the folder of its graphs, if they still fit what is asked."""


def read_request(model: Any, spec_keys: Mapping[str, Any]) -> Request:
    keys = {key: os.fspath(value) if isinstance(value, Path) else value for key, value in spec_keys.items()}
    if isinstance(keys.get("weights"), str):
        keys["weights"] = _anchored(keys["weights"])
    if not isinstance(model, str | os.PathLike):
        return Request(parse_spec(keys), module=model)
    path = Path(model).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_spec_file(path, keys)
    return Request(parse_spec({**keys, "source": _anchored(os.fspath(model))}))


def _anchored(name: str) -> str:
    """A file's whole path, as the stored spec is read from another folder. Other names stay as they are."""
    path = Path(name).expanduser()
    return os.path.abspath(path) if path.exists() else name  # noqa: PTH100 (keeps links)


def _from_spec_file(path: Path, keys: Mapping[str, Any]) -> Request:
    written = read_spec(path)
    base = written.model_dump(exclude_unset=True)
    if written.networks and ("device" in keys or "backend" in keys):
        base |= {"device": "auto", "backend": "auto"}  # a build settled the two together
    asked = parse_spec(_merge(base, keys))
    stored = _stored_graphs(path.resolve().parent, asked)
    if not asked.source and not stored:
        raise InvalidInputError(f"{path} names no model: add a line such as `source: model.onnx`")
    return Request(asked, stored=stored)


def _merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if both_sections else value
    return merged


def _stored_graphs(folder: Path, asked: Spec) -> Path | None:
    """The spec may have been edited since, so go by the copy that the steps were given."""
    copies = folder.parent.glob(f"*/{VERSION}/{SPEC_FILE}") if owner_of(folder) == folder.name else ()
    copy = next((file for file in copies if owner_of(file.parents[1]) == folder.name), None)
    if copy is None or _graph_keys(built := read_spec(copy)) != _graph_keys(asked):
        return None
    graphs = network_folder(folder.parent, built)
    return graphs if all((graphs / f"{network}.onnx").is_file() for network in built.networks) else None


def _graph_keys(spec: Spec) -> list[object]:
    """What the importer saw or checked when it made the graphs."""
    keys = [spec.source, spec.weights, spec.family, spec.head, spec.rcnn, spec.networks, len(spec.labels)]
    sizes = [spec.limits.max_detections, spec.mask_size, spec.topology] if spec.rcnn else []
    return [*keys, spec.input.height, spec.input.width, *sizes]
