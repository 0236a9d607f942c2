"""Each line in surface/ is a promise of a release. Lines may be added and bounds loosened, but no more."""

import dataclasses
import importlib.metadata
import inspect
import json
import re
import typing
from pathlib import Path

import numpy as np
import pytest
from tritonclient.grpc.model_config_pb2 import DataType

import boxcar
import boxcar_build
import boxcar_cli
import boxcar_server
from boxcar.contract import wire as _wire
from boxcar.contract.fingerprint import FINGERPRINT, fingerprint
from boxcar.contract.parameters import PARAMETERS
from boxcar.transport.options import Options
from boxcar.transport.replica import Transport
from boxcar_build.importers.detr import DEFAULT_MODEL
from boxcar_build.serving.access import ADMIN_GROUPS
from boxcar_cli import bench
from boxcar_cli.tools.evaluation.scoring import Accuracy, ClassAccuracy
from boxcar_cli.tools.outputs import Outputs
from boxcar_cli.tools.writers.records import coco_results, json_lines
from boxcar_server.families import FAMILIES
from boxcar_server.spec import Output, Spec
from support import ROOT
from support.answers import numbered_frame
from support.commands import run_boxcar, verb
from support.operating import fetch
from support.repositories import config_of

PACKAGE = importlib.metadata.metadata("boxcar-triton")
PROTOCOLS = {"__enter__", "__aenter__", "__iter__", "__aiter__", "__len__", "__getitem__"}
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "pattern")
MADE_BY_USERS = (
    boxcar.Client,
    boxcar.AsyncClient,
    boxcar.Detections,
    boxcar.Line,
    boxcar.Tracker,
    boxcar.Zone,
)
RECORDED = ("networks", "rcnn", "format_version")
"""The build writes these keys. The fixtures of each format show that they stay readable."""


def assert_pinned(name, lines):
    file = Path(__file__).with_name("surface") / f"{name}.txt"
    pinned, found = set(file.read_text().splitlines()), set(lines)
    assert not pinned - found, "Users rely on these:\n" + "\n".join(sorted(pinned - found))
    assert not found - pinned, f"Hide these, or add them to {file}:\n" + "\n".join(sorted(found - pinned))


def arguments(name, function):
    yield name + (" is awaited" if inspect.iscoroutinefunction(function) else "")
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(each for each in parameters if not re.match("_|self$", each.name)):
        place = f" at {position}" if each.kind < each.VAR_POSITIONAL else ""
        yield f"{name}({each.replace(annotation=each.empty)}){place}"


def members(name, kind):
    bases = (base.__name__ for base in kind.__mro__[1:] if issubclass(base, Exception))
    yield from (f"{name} extends {base}" for base in bases)
    yield from arguments(name, kind) if kind in MADE_BY_USERS else [name]
    for member in {*vars(kind), *inspect.get_annotations(kind)}:
        if not member.startswith("_") or member in PROTOCOLS:
            value, path = getattr(kind, member, None), f"{name}.{member}"
            yield from arguments(path, value) if inspect.isroutine(value) and callable(value) else [path]


def test_python(toy_server):
    lines = [f"Client option {name}" for name in Options.__annotations__]
    lines += [f"Client transport {name}" for name in typing.get_args(Transport)]
    for package in (boxcar, boxcar_build, boxcar_server):
        for name in package.__all__:
            describe = members if inspect.isclass(getattr(package, name)) else arguments
            lines += describe(f"{package.__name__}.{name}", getattr(package, name))
    lines += members("served", type(toy_server))
    lines += [f"served.{name}" for name in vars(toy_server) if not name.startswith("_")]
    assert_pinned("python", lines)


def test_commands():
    lines = [f"boxcar serve --open {group}" for group in ADMIN_GROUPS]
    version = run_boxcar("--version").stdout.strip()
    lines.append(f"boxcar --version prints {version.replace(PACKAGE['Version'], 'VERSION')}")
    lines += [f"extra {name}" for name in PACKAGE.get_all("Provides-Extra")]
    for name in boxcar_cli.VERBS:
        parameters = verb(name).params
        positional = [each for each in parameters if each.param_type_name == "argument"]
        for each in parameters:
            words = [f"argument {positional.index(each)}"] if each in positional else each.opts
            repeats, switch = each.multiple or each.nargs < 0, getattr(each, "is_flag", False)
            traits = " ..." * repeats + " (switch)" * switch + " (required)" * each.required
            default = "" if each.default is None or switch else f" = {each.default}"
            lines += [f"boxcar {name} {word}{traits}{default}" for word in words]
    sources = (path for top in ("client", "server", "build", "cli") for path in (ROOT / top).rglob("*.py"))
    lines += [
        f"${name}" for path in sources for name in re.findall(r'"(BOXCAR_\w+)"', path.read_text("utf-8"))
    ]
    assert_pinned("commands", lines)


def spec_keys(path, schema, definitions):
    """Every key with its default, and the kinds, choices and bounds of its values."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    if "default" in schema:
        yield f"{path} = {json.dumps(schema['default'])}"
    yield from (f"{path} takes {value}" for value in schema.get("enum", [schema.get("type")]) if value)
    yield from (f"{path} {bound} {schema[bound]}" for bound in BOUNDS if bound in schema)
    yield from (f"{path} needs {key}" for key in schema.get("required", ()))
    inner = [(f"{path}.{key}".lstrip("."), value) for key, value in schema.get("properties", {}).items()]
    inner += [(path, choice) for choice in schema.get("anyOf", ())]
    items = [schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())]
    inner += [(f"{path}[]", item) for item in items if item]
    for inner_path, inner_schema in inner:
        yield from spec_keys(inner_path, inner_schema, definitions)


def test_spec():
    schema = Spec.model_json_schema()
    lines = spec_keys("", schema, schema["$defs"])
    lines = [line for line in lines if not line.endswith(("takes object", "takes null"))]
    lines = [line for line in lines if not line.startswith(RECORDED)]
    lines += [f"family takes {name}" for name in FAMILIES]
    variants = (ROOT / "build/boxcar_build/importers/torchvision/_variants.py").read_text()
    lines += [f"source takes torchvision:{name}" for name in re.findall(r'"(\w+rcnn_\w+)"', variants)]
    assert_pinned("spec", [*lines, f"source takes {DEFAULT_MODEL}"])


def tensors(config):
    for direction in ("input", "output"):
        for tensor in getattr(config, direction):
            kind = DataType.Name(tensor.data_type)
            yield f"{config.name} {direction} {tensor.name} {kind} {list(tensor.dims)}"


@pytest.mark.parametrize("topology", ["ensemble", "fused"])
def test_models_and_tensors(toy_model, tmp_path, topology):
    boxcar_build.build(toy_model, tmp_path, topology=topology, outputs=typing.get_args(Output), device="cpu")
    configs = [config_of(tmp_path, folder.name) for folder in tmp_path.glob("[!.]*")]
    lines = [line for config in configs if config.platform == "ensemble" for line in tensors(config)]
    lines += [f"a pose model's output {_wire.KEYPOINTS}", f"a rotated model's output {_wire.ROTATED_BOXES}"]
    assert_pinned("models", lines)


def test_parameters_and_metrics(toy_server, served, toy_model):
    config = json.loads(fetch(f"{toy_server.http_url}/v2/models/detector/config")[1])
    published = config["parameters"]["boxcar"]["string_value"]
    info = _wire.info_from_json(published)
    lines = [f"published {key}" for key in json.loads(published)]
    lines += [f"published canvas.{field.name}" for field in dataclasses.fields(info.canvas)]
    lines += [f"parameter {name} = {json.dumps(value)}" for name, value in info.defaults.items()]
    lines += [f"parameter {FINGERPRINT} of the toy model = {fingerprint(info)}"]
    lines += [f"parameter {parameter.name}" for parameter in PARAMETERS]
    pages = (fetch(server.metrics_url)[1] for server in (toy_server, served(toy_model, topology="ensemble")))
    metrics = re.findall(r"^(boxcar_\w+\{.*\}) ", "".join(pages), re.MULTILINE)
    assert_pinned("wire", lines + [f"metric {name}" for name in metrics])


def json_keys(path, value):
    """The names of stages and steps are no promise."""
    if isinstance(value, list):
        for item in value:
            yield from json_keys(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith("stage_ms"):
        for key, item in value.items():
            yield from json_keys(f"{path}.{'*' if path.endswith('steps') else key}", item)
    elif path.endswith((".error", ".image_id")):  # of more than one type
        yield path
    else:
        yield f"{path} is {'a number' if type(value) in (int, float) else type(value).__name__}"


def test_result_files(toy_server, toy_model, tmp_path):
    with boxcar.Client(toy_server.grpc_url) as client:
        (result,) = client.stream([numbered_frame(1)])
    posed = dataclasses.replace(result.detections, keypoints=np.ones((len(result.detections), 2, 3), "f4"))
    lines, coco = tmp_path / "found.jsonl", tmp_path / "coco.json"
    for writer in (json_lines(Outputs(), lines), coco_results(Outputs(), coco, ["red"], {result.source: 1})):
        with writer as write:
            write(dataclasses.replace(result, detections=posed))
    figures = tmp_path / "bench.json"
    load = {"batch": "1", "concurrency": "1", "seconds": 0.1, "processes": 1}
    bench.command(model=str(toy_model), precision="fp32", topology="fused", json_file=figures, **load)
    files = {"detect --json ": lines.read_text(), "detect --coco-json ": coco.read_text()}
    files["bench --json "] = figures.read_text()
    keys = [line for name, text in files.items() for line in json_keys(name, json.loads(text))]
    of_a_class = (field.name for field in dataclasses.fields(ClassAccuracy) if field.compare)
    keys += [f"eval --json .per_class[].{name}" for name in of_a_class]
    assert_pinned("results", keys + [f"eval --json .{field.name}" for field in dataclasses.fields(Accuracy)])
