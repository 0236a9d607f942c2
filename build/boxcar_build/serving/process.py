"""One tritonserver process, with the model processes and shared memory that it makes."""

import contextlib
import fcntl
import math
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from boxcar_build.tritonserver import STUB

SHM = Path("/dev/shm")
_CLAIM = "claim"


@contextlib.contextmanager
def finally_run(script: str, *arguments: object) -> Iterator[None]:
    """Run a shell script when the block ends, or when this process dies, by SIGKILL too.

    A forked child that leaves the block runs nothing.
    """
    owner = os.getpid()
    command = ["/bin/sh", "-c", f"trap '' HUP INT TERM; read _; {script}", "boxcar-cleanup"]
    with subprocess.Popen(
        [*command, *map(str, arguments)], stdin=subprocess.PIPE, start_new_session=True
    ) as waiter:
        try:
            yield
        finally:
            if os.getpid() == owner:
                waiter.communicate(b"\n")  # a forked child may hold the pipe open, so closing won't do


@contextlib.contextmanager
def _claimed_shm_prefix() -> Iterator[str]:
    """For the names of one Triton's shared memory. A locked file among them shows that they are in use."""
    for claim in SHM.glob(f"boxcar_*_{_CLAIM}"):
        with contextlib.suppress(OSError):
            _remove_if_abandoned(claim)
    prefix = f"boxcar_{os.getpid()}_{secrets.token_hex(4)}_"
    with (SHM / f"{prefix}{_CLAIM}").open("xb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield prefix


def _remove_if_abandoned(claim: Path) -> None:
    """A pod's /dev/shm outlives a container that was killed whole, as for want of memory."""
    if claim.lstat().st_uid == os.geteuid():
        with claim.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for region in SHM.glob(claim.name.removesuffix(_CLAIM) + "*"):
                region.unlink()


class TritonProcess:
    """Leads a session of its own: Ctrl-C reaches only us, and one signal reaches all of it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log_path: Path) -> None:
        self._cleanup = contextlib.ExitStack()
        shm_prefix = self._cleanup.enter_context(_claimed_shm_prefix())
        with log_path.open("ab") as log:
            self._popen = subprocess.Popen(
                [*command, f"--backend-config=python,shm-region-prefix-name={shm_prefix}"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self._process = psutil.Process(self.pid)
        script = 'kill -9 "-$1" 2>/dev/null; rm -f "$2"*'
        self._cleanup.enter_context(finally_run(script, self.pid, SHM / shm_prefix))

    def ending(self) -> str | None:
        """How it ended, or None while it runs."""
        code = self._popen.poll()
        if code is None:
            return None
        return f"exited with status {code}" if code >= 0 else f"was ended by {signal.Signals(-code).name}"

    def crashed(self) -> bool:
        """As it does when a model process that it gave up on answers after all."""
        return self._popen.returncode in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS)

    def model_processes(self) -> list[psutil.Process]:
        """The Python backend's stubs, dead ones too: Triton does not collect those."""
        with contextlib.suppress(psutil.Error):
            return [child for child in self._process.children() if STUB.startswith(child.name()[:15])]
        return []

    def models_by_process(self) -> dict[psutil.Process, str]:
        """The model that each living stub runs. A dead one no longer says."""
        models = {}
        for process in self.model_processes():
            with contextlib.suppress(psutil.Error, IndexError):
                models[process] = Path(process.cmdline()[1]).parents[1].name
        return models

    def erase_arguments(self, words: Iterable[str]) -> None:
        """Take secrets out of what `ps` shows, once Triton has read them; it accepts them no other way.

        They are overwritten with NULs, so a Triton that had not read them yet would refuse to start.
        """
        proc = Path("/proc", str(self.pid))
        arguments = (proc / "cmdline").read_bytes()
        for word in words:
            arguments = arguments.replace(f"={word}\0".encode(), b"=".ljust(len(word) + 2, b"\0"))
        arg_start = int((proc / "stat").read_text().rpartition(")")[2].split()[45])  # field 48 of proc(5)
        with (proc / "mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), arguments, arg_start)

    def terminate(self) -> None:
        self._popen.terminate()

    def kill(self) -> None:
        """End whatever still runs and remove its shared memory."""
        models = self.model_processes()
        self._cleanup.close()
        self._popen.wait()
        deadline = time.monotonic() + 10
        while not all(map(is_dead, models)) and time.monotonic() < deadline:
            time.sleep(0.01)  # GPU memory is free only once they are gone


class Crashes:
    """Tells of model processes that have crashed since it was made, though they were never seen alive.

    Triton collects a process that it ends itself, so a zombie that lasts has crashed.
    """

    def __init__(self, triton: TritonProcess, lasting_s: float) -> None:
        self._triton, self._lasting_s = triton, lasting_s
        self._seen_at = dict.fromkeys(self._zombies(), math.inf)

    def any(self) -> bool:
        now = time.monotonic()
        self._seen_at = {zombie: self._seen_at.get(zombie, now) for zombie in self._zombies()}
        return any(now - seen_at > self._lasting_s for seen_at in self._seen_at.values())

    def _zombies(self) -> list[psutil.Process]:
        return list(filter(is_dead, self._triton.model_processes()))


def is_dead(process: psutil.Process) -> bool:
    try:
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
