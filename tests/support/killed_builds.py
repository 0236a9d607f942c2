"""Builds that die by SIGKILL. Run as: killed_builds.py MODEL REPOSITORY SPEC_KEYS_AS_JSON

For each number N on stdin, it forks a build that is killed just before its Nth change to any file
system, and prints that build's exit code. Forking spares each build the imports.
"""

import json
import os
import signal
import sys

from boxcar_build import build

CHANGES = {"os.rename", "os.link", "os.mkdir", "os.rmdir", "ctypes.dlsym"}


def die_before_change(left):
    def count(event, arguments):
        nonlocal left
        if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


if __name__ == "__main__":
    model, repository, spec_keys = sys.argv[1:]
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            die_before_change(int(line))
            build(model, repository, **json.loads(spec_keys))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
