"""What a build was asked for: the model, the keys of a spec file, and the caller's keys over those."""

import glob
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from boxcar import InvalidInputError
from boxcar_build.repository.edits import read_edited, values_of
from boxcar_build.repository.folders import built_spec, network_folder
from boxcar_server.spec import STANDING, Spec
from boxcar_server.spec.file import SpecFile, parse_spec, paths_in
from boxcar_server.spec.input import PREPROCESSING_KEYS
from boxcar_server.spec.record import SETTINGS, Origin, dotted, nested

_GIVEN: Origin = "given"


@dataclass(frozen=True)
class Request:
    asked: Spec
    """From a built spec, it also holds what the last build inferred."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """Of each key that is set in `asked`, by its dotted name."""
    module: Any = None
    """A torchvision module, in place of `asked.source`."""
    stored: Path | None = None
    """For a spec that a build wrote, the folder of its graphs, if they still fit what is asked."""
    earlier: Spec | None = None
    """What the last build made of this source, if its pre-processing still stands."""
    files: tuple[Path, ...] = ()
    """The spec and the list of labels that were read."""

    def settings(self) -> Spec:
        """What an import starts from. All else it infers again, so that it follows the model file."""
        kept = {key for key, origin in self.origins.items() if origin != "inferred"} | set(STANDING)
        if self.origins.get("topology") not in SETTINGS:
            kept.discard("topology")
        return parse_spec(nested({key: value for key, value in values_of(self.asked).items() if key in kept}))

    def inputs(self) -> list[Path]:
        """The files and folders that the build reads."""
        return [*self.files, *(Path(match) for name in paths_in(self.asked) for match in _matches(name))]


def read_request(model: Any, spec_keys: Mapping[str, Any]) -> Request:
    keys = {key: os.fspath(value) if isinstance(value, Path) else value for key, value in spec_keys.items()}
    keys |= {key: _anchored(keys[key]) for key in ("source", "weights") if isinstance(keys.get(key), str)}
    if keys.get("calibrate") and isinstance(keys["calibrate"], str):  # always a path, but it may be a glob
        keys["calibrate"] = _whole_path(keys["calibrate"])
    if samples := keys.pop("sample", None):
        names = [samples] if isinstance(samples, str | os.PathLike) else samples
        keys["sample"] = [_whole_path(os.fspath(name)) for name in names]
    labels = keys.get("labels")
    files = (Path(labels).expanduser(),) if isinstance(labels, str) else ()
    if not isinstance(model, str | os.PathLike):
        return _request(values_of(parse_spec(keys)), {}, module=model, files=files)
    path = Path(model).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_spec_file(path, dotted(parse_spec(keys).model_dump(exclude_unset=True)), files)
    return _request(values_of(parse_spec({**keys, "source": _anchored(os.fspath(model))})), {}, files=files)


def sample_for(model: str, sources: Sequence[str]) -> tuple[str, ...]:
    """The sample for a model that a command builds for itself: the spec's own, or the command's sources."""
    return on_disk(read_request(model, {}).asked.sample) or on_disk(sources)


def on_disk(names: Sequence[str]) -> tuple[str, ...]:
    """The names that are files, folders or globs with a match. Cameras, URLs and pipes are left out."""
    return tuple(name for name in names if next(_matches(name), None))


def _matches(name: str) -> Iterator[str]:
    name = os.path.expanduser(name)  # noqa: PTH111
    matches = itertools.chain([name], glob.iglob(name, recursive=True))  # noqa: PTH207
    return (match for match in matches if os.path.isfile(match) or os.path.isdir(match))  # noqa: PTH112, PTH113


def _anchored(name: str) -> str:
    """What is no file, such as the name of published weights, stays as it is."""
    return _whole_path(name) if name and Path(name).expanduser().exists() else name


def _whole_path(name: str) -> str:
    """The stored spec is read from another folder."""
    return os.path.abspath(Path(name).expanduser())  # noqa: PTH100 (keeps links)


def _request(values: Mapping[str, Any], origins: Mapping[str, Origin], **rest: Any) -> Request:
    """Keys with no origin are the caller's. None and `auto` leave a choice to the build."""
    chosen = {key: value for key, value in values.items() if value is not None}
    chosen = {key: value for key, value in chosen.items() if key not in STANDING or value != "auto"}
    return Request(parse_spec(nested(chosen)), {key: origins.get(key, _GIVEN) for key in chosen}, **rest)


def _from_spec_file(path: Path, given: Mapping[str, Any], files: tuple[Path, ...]) -> Request:
    file = read_edited(path)
    outdated = _outdated(file, given)
    values = {key: value for key, value in values_of(file.spec).items() if key not in outdated} | dict(given)
    # A new source is recorded as given, so that the next edit of it shows.
    origins = {key: origin for key, origin in file.origins.items() if key not in (*given, "source")}
    is_same = file.origins.get("source") != "edited" and values.get("source", "") == file.spec.source
    files = (*files, path, *filter(None, [file.labels_file]))
    request = _request(values, origins, earlier=earlier_build(file, values) if is_same else None, files=files)
    stored = _stored_graphs(path.resolve().parent, request.asked)
    if not request.asked.source and not stored:
        raise InvalidInputError(f"{path} names no model: add a line such as `source: model.onnx`")
    return replace(request, stored=stored)


def _outdated(file: SpecFile, given: Mapping[str, Any]) -> set[str]:
    """The keys of a built spec that were chosen to go with a value that is now another."""
    spec, outdated = file.spec, set()
    chosen = {key for key, origin in file.origins.items() if origin not in SETTINGS}
    if spec.networks and given.keys() & {"device", "backend"}:
        outdated |= {"device", "backend"} | chosen & {"serving.instances"}
    elif "auto" in (spec.device, spec.backend) or (spec.device == "cpu") != (spec.backend == "onnxruntime"):
        outdated |= chosen & {"device", "backend"}
    if given.get("family", spec.family) != spec.family:
        outdated |= {key for key in chosen if key.startswith("head.") or key in PREPROCESSING_KEYS}
    return outdated


def earlier_build(file: SpecFile, values: Mapping[str, Any]) -> Spec | None:
    """Deleting a key of the pre-processing, or naming another family, has it worked out afresh."""
    spec = file.spec
    is_whole = bool(spec.networks) and file.origins.keys() >= PREPROCESSING_KEYS
    return spec if is_whole and values.get("family", spec.family) == spec.family else None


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
