import json
import re
import subprocess
import sys

import pytest
from PIL import Image

from boxcar import BoxcarError, OverloadedError
from boxcar_build import build
from boxcar_cli.bench import command
from boxcar_cli.tools.bench.served import measure_grid
from support.answers import numbered_frame
from support.commands import run_boxcar


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(3):
        Image.fromarray(numbered_frame(number)).save(folder / f"{number}.png")
    return str(folder)


@pytest.fixture
def bench(tmp_path, pictures):
    def run(**options):
        saved = tmp_path / "new" / "bench.json"
        command([pictures], **{"seconds": 0.1, "concurrency": "1", "json_file": saved, **options})
        return json.loads(saved.read_text())["runs"]

    return run


def test_a_model_gives_tables_json_and_a_plot(toy_model, tmp_path):
    files = "--json", tmp_path / "bench.json", "--plot", tmp_path / "bench.png"
    options = "--topology", "fused", "--max-batch", "4", "--concurrency", "2,1", "--seconds", "0.1"
    arguments = [sys.executable, "-m", "boxcar_cli", "bench", "--model", toy_model, *options, *files]
    printed = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    (run,) = json.loads((tmp_path / "bench.json").read_text())["runs"]
    grid = [(point["batch"], point["concurrency"]) for point in run["points"]]
    assert grid == [(1, 1), (1, 2), (4, 1), (4, 2)]
    assert [run["points"][at]["server"]["steps"]["fused"]["mean_batch"] for at in (0, 2)] == [1, 4]
    assert list(run["costs"][0]["stage_ms"]) == ["letterbox", "backbone", "decode", "nms", "masks"]
    best = max(cost["batch"] / cost["engine_ms"] * 1000 for cost in run["costs"])
    for point in run["points"]:
        assert point["share_of_engine"] == pytest.approx(point["frames_per_s"] / best)
        assert f"{point['p50_ms']:.2f}" in printed
    with Image.open(tmp_path / "bench.png") as plot:
        assert plot.format == "PNG"


def test_a_url_has_steps_with_its_metrics_and_never_an_engine(bench, toy_server, tmp_path):
    (plain,) = bench(url=toy_server.http_url, batch="2", plot=tmp_path / "plot.svg")
    (point,) = plain["points"]
    assert (plain["costs"], point["server"], point["share_of_engine"]) == ([], None, None)
    assert "batch 2" in (tmp_path / "plot.svg").read_text()
    (run,) = bench(
        url=toy_server.grpc_url,
        batch="2",
        metrics=toy_server.metrics_url.removesuffix("metrics"),
        encoded=True,
    )
    assert run["points"][0]["server"]["steps"]["fused"]["mean_batch"] == 2


def test_a_built_folder_needs_a_name_only_among_several(bench, toy_model, tmp_path):
    folder = tmp_path / "repository"
    build(toy_model, folder, name="first", topology="fused")
    (run,) = bench(model=str(folder), batch="1")
    assert list(run["points"][0]["server"]["steps"]) == ["fused"]
    build(toy_model, folder, name="second")
    with pytest.raises(BoxcarError, match="--name with one of first, second"):
        bench(model=str(folder))


def test_a_refused_precision_fails_after_the_others_are_reported(bench, toy_model, tmp_path, capsys):
    with pytest.raises(BoxcarError, match=r"int8 failed.*--calibrate"):
        bench(model=str(toy_model), precision="int8,fp16", topology="fused", batch="1")
    refused, measured = json.loads((tmp_path / "new" / "bench.json").read_text())["runs"]
    assert (refused["label"], refused["points"], measured["label"]) == ("int8", [], "fp16")
    assert measured["agreement"] == {"share": 1, "boxes": 3, "fp32_boxes": 3}
    assert "100.0%" in capsys.readouterr().out


def test_points_before_a_failure_are_kept(bench, toy_server, tmp_path, monkeypatch):
    def giving_way(*arguments):
        yield from measure_grid(*arguments)
        raise OverloadedError("the queue stayed full")

    monkeypatch.setattr("boxcar_cli.tools.bench.runs.measure_grid", giving_way)
    with pytest.raises(BoxcarError, match="the queue stayed full"):
        bench(url=toy_server.grpc_url, batch="1")
    (run,) = json.loads((tmp_path / "new" / "bench.json").read_text())["runs"]
    assert (len(run["points"]), run["error"]) == (1, "the queue stayed full")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "model.onnx"}, "either --model"),
        ({"url": None}, "either --model"),
        ({"precision": "fp16"}, "need a model to build"),
        ({"url": None, "model": "model.onnx", "precision": "int4"}, "--precision takes"),
        ({"url": None, "model": "model.onnx", "calibrate": "photos"}, "goes with int8"),
        ({"url": None, "model": "model.onnx", "metrics": "metrics"}, "goes with --url"),
        ({"batch": "9"}, "max batch of 8"),
        ({"batch": "1,x"}, "--batch takes"),
        ({"concurrency": "0"}, "--concurrency takes"),
        ({"concurrency": "100000"}, "--concurrency takes"),
        ({"seconds": float("nan")}, "--seconds must"),
        ({"transport": "post"}, "--transport must"),
        ({"metrics": "metrics"}, "cannot read metrics"),
    ],
)
def test_a_wrong_option_is_named(bench, toy_server, options, message):
    with pytest.raises(BoxcarError, match=message):
        bench(**{"url": toy_server.grpc_url, **options})


@pytest.mark.parametrize(
    "words",
    [
        "bench . --model toy.onnx --plot a.png",
        "bench --model toy.onnx --json toy.onnx",
        "verify toy.onnx --report toy.onnx",
    ],
)
def test_no_output_lands_on_an_input(toy_model, tmp_path, words):
    (tmp_path / "toy.onnx").write_bytes(toy_model.read_bytes())
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    done = run_boxcar(*words.split(), cwd=tmp_path)
    assert done.returncode == 1 and re.search("is also an input|would be overwritten", done.stderr)


def test_figures_on_stdout_stand_alone(toy_server):
    load = "--batch 1 --concurrency 1 --seconds 0.1 --processes 1 --json -"
    done = run_boxcar("bench", "--url", toy_server.grpc_url, *load.split())
    assert json.loads(done.stdout)["runs"][0]["points"][0]["requests"] > 0
