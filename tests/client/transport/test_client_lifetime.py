"""Closing, forking and exiting, with work under way."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from boxcar import BoxcarError, Client, UnavailableError
from boxcar.transport import roster
from boxcar.transport.address import Url
from support.answers import assert_is_answer_to, numbered_frame
from support.operating import regions_of

PREAMBLE = """
import itertools, os, sys, threading, numpy, boxcar
client = boxcar.Client(sys.argv[1])
frame = numpy.zeros((64, 64, 3), "uint8")
"""


@pytest.fixture
def server(served, toy_model):
    server = served(toy_model, topology="fused", limits={"max_batch": 4})
    yield server
    assert regions_of(server) == []


@pytest.fixture(params=["grpc_url", "http_url"])
def url(request, server):
    return getattr(server, request.param)


def output_of(script, url):
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(script), url]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 0, ended.stderr
    assert "Traceback" not in ended.stderr
    return ended.stdout.splitlines()


def test_closing_finishes_what_was_submitted(url):
    with Client(url, max_in_flight=2) as client:
        futures = [client.submit([numbered_frame(number)] * 9) for number in range(5)]
    for number, future in enumerate(futures):
        assert_is_answer_to(number, future.result(0)[-1])
    with pytest.raises(BoxcarError, match="closed"):
        client.detect(numbered_frame(0))


def test_closing_under_other_threads_tells_them_so_and_leaves_no_region(url):
    busy = threading.Barrier(5)

    def keep_asking(count):
        client.detect(numbered_frame(0))
        busy.wait()
        while True:
            assert_is_answer_to(3, client.detect_batch([numbered_frame(3)] * count)[-1])

    with ThreadPoolExecutor(4) as threads, Client(url, max_in_flight=3) as client:
        asking = [threads.submit(keep_asking, count) for count in (1, 1, 40, 40)]
        busy.wait()
        time.sleep(0.05)
    assert {str(future.exception()) for future in asking} == {"this client is closed"}


def test_ctrl_c_does_not_wait_for_a_frozen_server(server):
    try:
        with pytest.raises(KeyboardInterrupt), Client(server.grpc_url, transport="raw") as client:
            os.kill(server.pid, signal.SIGSTOP)
            future = client.submit([numbered_frame(0)])
            while not future.running():
                time.sleep(0.01)
            time.sleep(0.1)
            raise KeyboardInterrupt
        assert isinstance(future.exception(10), UnavailableError)  # cut off, well before its deadline
    finally:
        os.kill(server.pid, signal.SIGCONT)


def test_a_fork_may_use_a_client_only_if_it_had_not_connected(url):
    script = """
        def in_a_fork():
            if os.fork() == 0:
                try:
                    with client:
                        print(client.detect(frame).size_hw)
                except boxcar.BoxcarError as error:
                    print(error)
                sys.exit()
            os.wait()

        in_a_fork()
        client.detect(frame)
        in_a_fork()
        print(client.detect(frame).size_hw, flush=True)
    """
    refusal = "this client connected before a fork; make one in each process"
    assert output_of(script, url) == ["(64, 64)", refusal, "(64, 64)"]


@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 12, 3), reason="these Pythons start no thread by then")
def test_a_thread_goes_on_after_the_main_thread_has_ended(url):
    script = """
        def work():
            threading.main_thread().join()
            print(len(client.detect_batch([frame] * 20)), len(list(client.stream([frame] * 20))))

        client.detect_batch([frame] * 20)
        threading.Thread(target=work).start()
    """
    assert output_of(script, url) == ["20 20"]


def test_exit_is_clean_with_a_stream_left_running(url):
    script = "stream = client.stream(itertools.repeat(frame)); print(next(stream).frame)"
    assert output_of(script, url) == ["0"]


def test_slow_look_ups_do_not_pile_up(server, monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(roster, "SURVEY_EVERY_S", 0)
    with Client(server.grpc_url) as client:
        monkeypatch.setattr(Url, "resolve", lambda url: answered.wait() and [url.host])
        for _ in range(20):
            client.detect(numbered_frame(0))
        surveys = sum(thread.name == "boxcar-survey" for thread in threading.enumerate())
        answered.set()
    assert 1 <= surveys <= 3
