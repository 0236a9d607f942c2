"""Ctrl-C at each step that it can land on, and not only where a signal happens to."""

import contextlib
import itertools
import signal
import subprocess
import sys

import psutil
import pytest

from boxcar_build import serve
from boxcar_build.serving.process import is_dead
from support.commands import FREE_PORTS, running
from support.operating import wait_until

# Stops for good inside the call that prints the URLs, as a busy machine does for a moment.
SLOW_TO_PRINT = """
import time, typer, boxcar_cli

def echo(text, err=False, echo=typer.echo):
    echo(text, err=err)
    while not err:
        time.sleep(0.01)

typer.echo = echo
boxcar_cli.main()
"""

NEVER_LEFT = """
import sys, boxcar_build

serving = boxcar_build.serve(sys.argv[1], drain_s=3000)
print(serving.__enter__().pid)
"""


@contextlib.contextmanager
def interrupted_at(step):
    """Python looks for signals as a function starts, and as a built-in one returns."""
    steps = itertools.count()

    def profile(_frame, event, _argument):
        if event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            yield
        finally:
            sys.setprofile(None)


@pytest.mark.parametrize("step", range(2, 10))
def test_ctrl_c_at_any_step_of_a_drain_ends_it(echo, step):
    with serve(echo) as server:
        triton = psutil.Process(server.pid)
        processes = [triton, *triton.children()]
        triton.suspend()
        with interrupted_at(step):
            server.stop(drain_s=3000)
    assert all(map(is_dead, processes))


def test_the_callers_thread_takes_no_lock_and_touches_no_process(echo):
    """Ctrl-C just after `Popen.poll` or `Event.set` takes its lock would leave that held for good."""
    modules = set()

    def profile(frame, _event, _argument):
        modules.add(frame.f_globals["__name__"].partition(".")[0])

    with serve(echo) as server:
        sys.setprofile(profile)
        try:
            server.stop(drain_s=2)
            server.wait()
        finally:
            sys.setprofile(None)
    assert "boxcar_build" in modules
    assert not modules & {"threading", "subprocess", "psutil", "http"}


def test_ctrl_c_as_the_urls_are_printed_counts_as_the_first(echo):
    with running([sys.executable, "-c", SLOW_TO_PRINT, "serve", str(echo), *FREE_PORTS]) as server:
        server.process.send_signal(signal.SIGINT)
        assert "again" in server.process.stderr.read()
        assert server.process.wait() == 0


def test_a_program_that_never_leaves_the_block_still_exits(echo):
    done = subprocess.run([sys.executable, "-c", NEVER_LEFT, echo], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    with contextlib.suppress(psutil.NoSuchProcess):
        triton = psutil.Process(int(done.stdout))
        wait_until(lambda: is_dead(triton))
