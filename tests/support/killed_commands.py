"""Commands that die by SIGKILL. Run as a program, it reads lines of JSON: [folder, N, arguments].

For each it forks a `boxcar` command that is killed just before its Nth change below the folder, or never
if N is 0, and prints how it ended. Forking spares each command the imports.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile

from support import ROOT

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.setxattr", "os.chmod", "os.truncate"}


@contextlib.contextmanager
def forking_runner():
    """Gives `run(folder, *arguments, killed_at=0)`, which returns the exit code, stdout and stderr."""
    command = [sys.executable, "-m", "support.killed_commands"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT / "tests", **pipes) as process:

        def run(folder, *arguments, killed_at=0):
            print(
                json.dumps([str(folder), killed_at, list(map(str, arguments))]),
                file=process.stdin,
                flush=True,
            )
            return tuple(json.loads(process.stdout.readline()))

        yield run


def die_before_change(folder, left):
    def count(event, arguments):
        nonlocal left
        writes = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if (
            writes
            and not isinstance(arguments[0], int)
            and os.path.realpath(os.fsdecode(arguments[0])).startswith(folder)
        ):
            left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


def main():
    import boxcar_cli

    for module in (*boxcar_cli.VERBS, "tools.writers.video_file", "tools.bench.plot"):
        importlib.import_module(f"boxcar_cli.{module}")
    gc.freeze()
    for line in sys.stdin:
        folder, killed_at, sys.argv[1:] = json.loads(line)
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            if (child := os.fork()) == 0:
                os.chdir(folder)
                os.dup2(out.fileno(), 1), os.dup2(err.fileno(), 2)
                die_before_change(os.path.realpath(folder), killed_at)
                return boxcar_cli.main()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            printed = [os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace") for file in (out, err)]
        print(json.dumps([status, *printed]), flush=True)
    return None


if __name__ == "__main__":
    main()
