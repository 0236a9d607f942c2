import logging
import os
import shutil
import threading

import psutil
import pytest

from boxcar import Client, InvalidInputError
from boxcar_build import build, serve
from boxcar_build.serving.watch import changes
from support import stock
from support.answers import encode, numbered_frame
from support.coded import calling, live_packets
from support.guarded import answering
from support.operating import fetch, is_ready, processes_of, wait_until, waiting_requests
from support.repositories import ECHO_REQUEST, echo_repository, gated_repository, held
from support.toy import write_toy_model
from support.web import KEY, call, labels_in

SMALL = {"device": "cpu", "serving": {"instances": 1, "decoding_processes": 0}}
FRENCH = ["rouge", "vert", "bleu"]
PHOTO = encode(numbered_frame(0))
BROKEN = {
    "raise RuntimeError('no such weights')": "it did not load: RuntimeError: no such weights",
    "import os; os._exit(1)": "died while it loaded",
    """
import os

class TritonPythonModel(TritonPythonModel):
    def execute(self, requests):
        if "score_threshold" in requests[0].parameters():
            os._exit(1)
        return super().execute(requests)
""": "trial photo",
}


@pytest.fixture(scope="module")
def server(toy_model, tmp_path_factory):
    """Beside the detector it serves a model that Boxcar did not build."""
    repository = echo_repository(tmp_path_factory.mktemp("watched") / "models")
    build(toy_model, repository, **SMALL)
    with serve(repository, watch=True, web_port=0, api_key=KEY) as server:
        server.repository = repository
        yield server


@pytest.fixture
def said(caplog):
    """Waits for a message that holds these words, and takes it from the log."""
    caplog.set_level(logging.INFO, "boxcar_build")

    def wait(words):
        record = wait_until(
            lambda: next((each for each in caplog.records if words in each.getMessage()), None)
        )
        caplog.records.remove(record)
        return record.getMessage()

    return wait


def label(server, name="detector"):
    (found,) = labels_in(call(server, f"/detect/{name}", PHOTO).json)
    return found


def request_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("boxcar-request")}


def copy_in(built, repository):
    """As `cp -r` does, over the files that are there."""
    shutil.copytree(built, repository, dirs_exist_ok=True, copy_function=shutil.copyfile)


def test_only_the_supervisor_may_load(server):
    assert "model-control" not in [*answering(server), *answering(server, KEY)]


@pytest.mark.parametrize(
    "options",
    [
        {"open_endpoints": ["model-control"]},
        {"triton_flags": ["--model-control-mode=poll"]},
        {"triton_flags": ["--allow-sagemaker=true"]},
    ],
)
def test_no_option_opens_the_load_call(echo, options):
    with pytest.raises(InvalidInputError, match="--watch"), serve(echo, watch=True, **options):
        pass


def test_detectors_come_change_and_go_and_the_others_are_untouched(server, toy_model, said):
    others = psutil.Process(server.pid).children()
    build(toy_model, server.repository, name="yard", topology="ensemble", outputs=["efficient-nms"], **SMALL)
    said("new build of yard is live")
    drop_in = f"{server.http_url}/v2/models/yard_efficient_nms/config"
    assert (label(server, "yard"), fetch(drop_in, None, {"boxcar-key": KEY})[0]) == ("red", 200)

    build(toy_model, server.repository, name="yard", labels=FRENCH, **SMALL)
    said("new build of yard is live")
    assert call(server, "/models").json["models"][1]["labels"] == FRENCH
    assert label(server, "yard") == "rouge"
    wait_until(lambda: fetch(drop_in, None, {"boxcar-key": KEY})[0] != 200)

    shutil.rmtree(server.repository / "yard")
    said("yard has been removed")
    assert call(server, "/detect/yard", PHOTO).status == 404
    wait_until(lambda: psutil.Process(server.pid).children() == others)
    assert ([spec.name for spec in server.detectors], label(server)) == (["detector"], "red")
    assert fetch(server.http_url + "/v2/models/echo/infer", ECHO_REQUEST, {"boxcar-key": KEY})[0] == 200


def test_a_build_that_fails_leaves_the_old_one_serving_and_says_why(server, toy_model, said, tmp_path):
    pid, processes, threads = server.pid, psutil.Process(server.pid).children(), request_threads()
    build(toy_model, tmp_path / "new", labels=FRENCH, **SMALL)
    file = tmp_path / "new" / "detector_fused" / "1" / "model.py"
    sound = file.read_text()
    for code, cause in BROKEN.items():
        file.write_text(sound + code)
        copy_in(tmp_path / "new", server.repository)
        assert cause in said("The new detector is not live")
        assert (label(server), is_ready(server), server.pid) == ("red", True, pid)
        assert all(process.is_running() for process in processes)

    # A new Triton comes up with what was live, and not with the broken files.
    wait_until(lambda: processes_of(pid, "detector_fused_g1"))[0].kill()
    said("A model process died")
    assert (label(server), server.pid != pid) == ("red", True)

    file.write_text(sound)
    copy_in(tmp_path / "new", server.repository)
    said("new build of detector is live")
    assert label(server) == "rouge"
    wait_until(lambda: request_threads() <= threads)  # Python would wait for a trial's at its exit.


def test_a_request_between_two_steps_ends_on_the_build_that_it_began_on(toy_model, said, tmp_path):
    repository = gated_repository(toy_model, tmp_path / "models", topology="ensemble", **SMALL)
    larger = write_toy_model(tmp_path / "larger.onnx", size=128)
    with serve(repository, watch=True) as server, stock.stock_client(server) as client:
        frame = numbered_frame(0, scale=2)
        with held(repository, "detector_backbone"):
            early = [stock.frames(client, frame)]
            while not waiting_requests(server, "detector_backbone_g1"):
                early.append(stock.frames(client, frame))
            build(larger, repository, topology="fused", overwrite=True, **SMALL)
            said("new build of detector is live")
            assert stock.frames(client, frame).result()["num_detections"] == 4
        assert {answer.result()["num_detections"].item() for answer in early} == {1}

        wait_until(lambda: not processes_of(server.pid, "detector_backbone_g1"))
        processes_of(server.pid, "detector_fused_g2")[0].kill()
        said("A model process died")


def test_a_decoding_process_is_warm_at_a_swap_if_it_had_cameras(toy_model, said, tmp_path):
    keys = {"device": "cpu", "serving": {"instances": 1, "decoding_processes": 2}}
    build(toy_model, tmp_path / "models", **keys)
    with serve(tmp_path / "models", watch=True) as server:
        with calling(server) as caller:
            caller.send(caller.parcel(live_packets(1)), process=1)
        build(toy_model, tmp_path / "models", labels=FRENCH, **keys)
        said("new build of detector is live")
        with calling(server) as caller:
            reports = [caller.send(process=process)[0] for process in (0, 1)]
    assert [(each.warm, each.decoders) for each in reports] == [(False, 0), (True, 0)]


@pytest.mark.parametrize("watch", [True, False])
def test_a_model_file_that_is_replaced(watch, said, tmp_path):
    model = write_toy_model(tmp_path / "best.onnx")
    with serve(model, watch=watch) as server, Client(server.grpc_url) as client:
        write_toy_model(model, labels=FRENCH)
        said("new build of detector is live" if watch else "best.onnx is newer than what is live")
        assert list(client.detect(PHOTO).labels) == ["rouge" if watch else "red"]


def test_without_watch_newer_files_are_reported(front, said):
    os.utime(front.repository / "narrow" / "config.pbtxt")
    assert "--watch" in said("narrow is newer than what is live")


def test_a_change_is_reported_once_and_only_when_it_has_settled(monkeypatch):
    clock, stamps = [0.0], {"a": frozenset({1}), "b": frozenset({1})}
    monkeypatch.setattr(changes, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    watching = changes.Changes(lambda: dict(stamps))

    def after(seconds):
        clock[0] += seconds
        return watching.next()

    for size in range(2, 9):  # a slow copy
        stamps["a"] = frozenset({size})
        assert after(1) is None
    assert [after(1), after(1)] == [("a", True), None]

    stamps["a"] = frozenset({9})  # while it was read
    assert watching.is_outdated("a")
    assert [after(1), after(1), watching.is_outdated("a")] == [None, ("a", True), False]

    kept = stamps.pop("b")
    assert [after(1), after(1)] == [None, None]
    stamps["b"] = kept
    assert after(9) is None
    del stamps["b"]
    assert [after(1), after(9), after(9)] == [None, ("b", False), None]
