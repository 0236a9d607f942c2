import os
import signal
import subprocess
import sys
from concurrent.futures import wait
from pathlib import Path

import psutil
import pytest

from boxcar_build import serve
from boxcar_build.serving.process import is_dead
from support import ROOT
from support.answers import assert_answers_frame, numbered_frame
from support.commands import FREE_PORTS, boxcar, running
from support.operating import is_ready, processes_of, wait_until, waiting_requests
from support.repositories import ECHO_MODEL, echo_repository, gated_repository, held
from support.stock import frames, stock_client


def belongings(pid, temporary):
    """A function that lists what is left of all that this command has made."""
    processes = psutil.Process(pid).children(recursive=True)

    def left():
        files = [*Path("/dev/shm").glob(f"boxcar_{pid}_*"), *temporary.glob("boxcar-*")]
        return files + [process for process in processes if not is_dead(process)]

    assert {path.parent for path in left() if isinstance(path, Path)} == {Path("/dev/shm"), temporary}
    return left


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind(echo, tmp_path, ending):
    command = boxcar("serve", echo, *FREE_PORTS)
    with running(command, environment={"TMPDIR": str(tmp_path)}, start_new_session=True) as server:
        left = belongings(server.process.pid, tmp_path)
        os.killpg(server.process.pid, ending)
        if ending == signal.SIGKILL:
            wait_until(lambda: not left())
        else:
            assert server.process.wait() == 0
            assert not left()
            assert len(server.process.stderr.readlines()) == 1


def test_the_next_server_removes_the_shared_memory_of_one_that_was_killed_whole(echo, toy_server, tmp_path):
    in_use = {*Path("/dev/shm").glob(f"boxcar_{os.getpid()}_*")}
    with running(boxcar("serve", echo, *FREE_PORTS), environment={"TMPDIR": str(tmp_path)}) as server:
        pid = server.process.pid
        server.process.send_signal(signal.SIGSTOP)
        for process in reversed(psutil.Process(pid).children(recursive=True)):
            process.kill()
        assert len([*Path("/dev/shm").glob(f"boxcar_{pid}_*")]) > 1
    with serve(echo):
        assert not [*Path("/dev/shm").glob(f"boxcar_{pid}_*")]
    assert in_use and all(region.exists() for region in in_use)


FORKS = """
import os, sys
from boxcar_build import serve
from support.operating import is_ready

with serve(sys.argv[1], drain_s=1000) as server:
    first = server.pid
    if (child := os.fork()) == 0:
        sys.exit()
    print(os.waitpid(child, 0)[1], is_ready(server), server.pid == first, server.log_path.exists())
    server.stop()
"""


def test_a_forked_child_leaves_the_block_and_its_parents_server_goes_on(echo):
    printed = subprocess.check_output([sys.executable, "-c", FORKS, echo], cwd=ROOT / "tests", timeout=300)
    assert printed.split() == [b"0", b"True", b"True", b"True"]


def test_a_second_ctrl_c_ends_the_drain(echo, tmp_path):
    command = boxcar("serve", echo, *FREE_PORTS, "--drain-seconds=3000")
    with running(command, environment={"TMPDIR": str(tmp_path)}) as server:
        left = belongings(server.process.pid, tmp_path)
        processes_of(server.process.pid, "echo")[0].parent().suspend()
        server.process.send_signal(signal.SIGINT)
        assert "again" in server.process.stderr.readline()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert not left()


def test_ctrl_c_while_a_model_loads(tmp_path):
    repository = echo_repository(tmp_path / "slow", model="import time; time.sleep(3000)" + ECHO_MODEL)
    command = boxcar("serve", repository, *FREE_PORTS)
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        try:
            wait_until(lambda: len([*Path("/dev/shm").glob(f"boxcar_{process.pid}_*")]) > 1)
            left = belongings(process.pid, tmp_path)
            process.send_signal(signal.SIGINT)
            process.wait(60)
        finally:
            process.kill()
    assert not left()


def test_sigterm_turns_health_red_and_answers_requests_that_are_between_steps(toy_model, tmp_path):
    repository = gated_repository(
        toy_model, tmp_path / "models", topology="ensemble", serving={"instances": 1}
    )
    command = boxcar("serve", repository, *FREE_PORTS, "--drain-seconds=120")
    with running(command, environment={"TMPDIR": str(tmp_path)}) as server, stock_client(server) as client:
        left = belongings(server.process.pid, tmp_path)
        with held(repository, "detector_backbone"):
            futures = [frames(client, numbered_frame(number)) for number in range(50)]
            wait_until(lambda: waiting_requests(server, "detector_backbone") > 0)
            server.process.terminate()
            wait_until(lambda: not is_ready(server))
            # In this time Triton, left to itself, would close the queue of the last step.
            assert not wait(futures, timeout=1.5).done
        for number, future in enumerate(futures):
            assert_answers_frame(future.result(), number)
        assert server.process.wait() == 0
        assert not left()
