"""Builds that die by SIGKILL. Run as: killed_builds.py

For each line of JSON on stdin, [N, model, repository, spec keys], it forks a build that is killed just before
its Nth change to the repository, and prints that build's exit code. Forking spares each build the imports.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys

from boxcar import InvalidInputError
from boxcar_build import build

CHANGES = {"os.rename", "os.link", "os.mkdir", "os.rmdir", "os.remove"}
REFUSED = 3


@contextlib.contextmanager
def killer():
    """Yields a function like `build`, which takes N first and returns the exit code."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], **pipes) as builds:

        def killed_build(moment, model, repository, **keys):
            print(json.dumps([moment, str(model), str(repository), keys]), file=builds.stdin, flush=True)
            return int(builds.stdout.readline())

        yield killed_build


def die_before_change(left, repository):
    def count(event, arguments):
        nonlocal left
        writes = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(repository):
            left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


if __name__ == "__main__":
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            moment, model, repository, keys = json.loads(line)
            die_before_change(moment, repository)
            try:
                build(model, repository, **keys)
            except InvalidInputError:
                os._exit(REFUSED)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
