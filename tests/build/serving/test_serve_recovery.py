import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

from boxcar import BoxcarError, Client
from boxcar_build import build, serve
from boxcar_build.serving import log
from support.answers import numbered_frame
from support.operating import fetch, is_ready, processes_of, wait_until
from support.repositories import ECHO_MODEL, ECHO_REQUEST, echo_repository
from support.toy import toy_box, toy_frame, write_toy_model


def test_a_dead_step_turns_health_red_and_heals_with_no_failed_call(toy_model, tmp_path, caplog):
    build(toy_model, tmp_path, topology="ensemble", serving={"instances": 1})
    with serve(tmp_path) as server, Client(server.grpc_url, timeout_s=300) as client:
        assert list(client.detect(numbered_frame(0)).labels) == ["red"]
        for step in processes_of(server.pid, "detector_backbone"):
            step.kill()
        answer = client.submit([numbered_frame(1)])
        wait_until(lambda: not is_ready(server))
        assert list(answer.result()[0].labels) == ["green"]
        wait_until(lambda: is_ready(server))
    assert caplog.messages.count("A model process died; restarting Triton.") == 1


def test_a_server_that_cannot_heal_ends_with_the_cause(tmp_path):
    with serve(echo_repository(tmp_path)) as server:
        (tmp_path / "echo" / "1" / "model.py").write_text("raise RuntimeError('the GPU is gone')")
        processes_of(server.pid, "echo")[0].kill()
        with pytest.raises(BoxcarError, match="the GPU is gone"):
            server.wait()
        assert not is_ready(server)


def test_a_process_that_dies_as_it_loads_fails_the_start(tmp_path):
    echo_repository(tmp_path, model="import os; os._exit(1)")
    with pytest.raises(BoxcarError, match="died while it loaded"), serve(tmp_path):
        pass


def test_a_crashed_triton_is_replaced_and_a_killed_one_is_reported(echo):
    with serve(echo) as server:
        crashed = psutil.Process(server.pid)
        crashed.rlimit(psutil.RLIMIT_CORE, (0, 0))
        crashed.send_signal(signal.SIGSEGV)
        wait_until(lambda: server.pid != crashed.pid and fetch(server.metrics_url)[0] == 200)
        os.kill(server.pid, signal.SIGKILL)
        with pytest.raises(BoxcarError, match="ended by SIGKILL"):
            server.wait()


def test_a_crash_is_told_from_an_unloading(tmp_path):
    echo_repository(
        tmp_path, model=ECHO_MODEL.replace("        inputs =", "        import os; os._exit(1)\n        _ =")
    )
    with serve(tmp_path, triton_flags=["--model-control-mode=explicit", "--load-model=echo"]) as server:
        pid = server.pid
        assert fetch(server.http_url + "/v2/repository/models/echo/unload", "")[0] == 200
        wait_until(lambda: not processes_of(pid, "echo"))
        assert fetch(server.http_url + "/v2/repository/models/echo/load", "")[0] == 200
        assert server.pid == pid
        assert fetch(server.http_url + "/v2/models/echo/infer", ECHO_REQUEST)[0] != 200
        wait_until(lambda: server.pid != pid and is_ready(server))


def test_only_tensorrt_can_report_a_lost_cuda_context():
    said = "an illegal memory access was encountered"
    assert log.is_sticky_cuda_error(f'E0101 10:00:00.000001 7 logging.cc:40] "Cuda Runtime ({said})"')
    assert not log.is_sticky_cuda_error('E0101 10:00:00.000001 7 logging.cc:40] "out of memory"')
    assert not log.is_sticky_cuda_error(f'E0101 10:00:00.000001 7 infer_handler.cc:9] "[request id: {said}]"')


def test_the_log_stays_bounded_and_loses_no_half_written_line(tmp_path):
    reader = log.Log(tmp_path / "log", ["sesame"])
    with reader.path.open("a", buffering=1) as file:
        print("x" * log.MAX_BYTES, file=file)
        assert len(reader.new_lines()) == 1
        print("key=ses", end="", file=file, flush=True)
        assert reader.new_lines() == []
        print("ame", file=file)
    assert reader.new_lines() == ["key=***"]
    assert reader.path.stat().st_size < 100


def test_a_model_of_another_size_and_labels_rolls_out_with_no_failed_request(toy_model, tmp_path):
    serving = {"instances": 1, "decoding_processes": 0}
    build(toy_model, tmp_path / "old", serving=serving)
    larger = write_toy_model(tmp_path / "new.onnx", size=128, labels=("rouge", "vert", "bleu"))
    build(larger, tmp_path / "new", serving=serving)
    frame, seen, done = toy_frame((3, 4, 1, 1.0), scale=4), [], threading.Event()

    def keep_asking(client):
        while not done.wait(0.005):
            seen.append(client.detect(frame))

    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(serve(tmp_path / "old")) for _ in range(2)]
        client = stack.enter_context(Client([replica.grpc_url for replica in replicas], timeout_s=300))
        asking = stack.enter_context(ThreadPoolExecutor()).submit(keep_asking, client)
        stack.callback(done.set)
        wait_until(lambda: seen or asking.done())
        with contextlib.ExitStack() as new:
            for replica in replicas:
                replica.stop(drain_s=2)
                new.enter_context(serve(tmp_path / "new", grpc_port=urlsplit(replica.grpc_url).port))
            count = len(seen)
            wait_until(lambda: len(seen) > count + 20 or asking.done())
            done.set()
            asking.result()

    # The patch is one cell of the old model and four of the new, so labels and boxes must agree.
    expected = {
        ("green",): [toy_box(3, 4, scale=4)],
        ("vert",) * 4: [
            (np.array([-2, -2, 10, 10]) + 8 * np.array([x, y, x, y])) * 2 for y in (6, 7) for x in (8, 9)
        ],
    }
    assert (seen[0].labels[0], seen[-1].labels[0]) == ("green", "vert")
    for detections in seen:
        np.testing.assert_allclose(detections.boxes_xyxy, expected[tuple(detections.labels)], atol=0.5)
