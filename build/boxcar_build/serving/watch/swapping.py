"""Replacing a live detector without failing a request, and without one meeting steps of two builds.

A new build's steps are loaded under names of their own. Each public model is an ensemble that names
its steps, and Triton replaces an ensemble in one move, so a request runs wholly on one generation.
"""

import contextlib
import functools
import itertools
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TypeVar

import psutil

from boxcar import BoxcarError
from boxcar_build.repository.commits import settled
from boxcar_build.repository.deriving import derive_detector
from boxcar_build.repository.folders import CONFIG_FILE, built_spec
from boxcar_build.serving.live import Generation, freeze, generation_tag
from boxcar_build.serving.process import is_dead
from boxcar_build.serving.supervisor import DIED_LOADING, Supervisor
from boxcar_build.serving.watch.control import Control
from boxcar_build.serving.watch.decoding import warm_decoding
from boxcar_build.serving.watch.trial import run_trial, write_stand_ins
from boxcar_server.layout import decoding_gpus

_FINISH_S = 120
"""How long an old generation may take over its last requests."""
_FAILED_FINISH_S = 5
_LOADS_AT_ONCE = 3
"""Each holds one of Triton's eight HTTP threads, which requests and health checks also need."""

T = TypeVar("T")


class Swapper:
    def __init__(self, supervisor: Supervisor, staging: Path, *, by_reference: bool) -> None:
        self._supervisor, self._live, self._control = supervisor, supervisor.launch.live, Control(supervisor)
        self._staging, self._by_reference = staging, by_reference
        self._tags = map(generation_tag, itertools.count(2))

    def stage(self, repository: Path, name: str) -> Generation:
        """Copy a stored detector to where Triton does not look yet. A stale engine is built again."""
        tag = next(tag for tag in self._tags if not any(self._live.repository.glob(f"{name}*_{tag}")))
        shutil.rmtree(self._staging, ignore_errors=True)
        with settled(repository):
            if (spec := built_spec(repository / name)) is None:
                raise BoxcarError("its folder has gone")
            derive_detector(repository, spec, self._staging, by_reference=self._by_reference, generation=tag)
        new = Generation.derived_in(self._staging, spec, tag)
        for step in new.steps:
            freeze(self._staging / step)
        return new

    def prove(self, new: Generation) -> None:
        """Load and try a staged generation beside the live one. If that fails, nothing of it stays."""
        self._check_names(new)
        launch, name = self._supervisor.launch, f"{new.spec.name}_{new.tag}"
        stand_ins = write_stand_ins(self._staging, new, name)
        models = [*stand_ins, *new.steps]
        try:
            for model in models:
                (self._staging / model).rename(self._live.repository / model)
            crashes = self._supervisor.crashes_while_loading()
            _unless(
                crashes.any, f"one of its processes {DIED_LOADING}", lambda: self._load(new.steps, stand_ins)
            )
            processes = self._supervisor.processes_of(new.steps)
            url, key = launch.endpoints.url("http", launch.endpoints.http), launch.access.api_key or ""

            def has_died() -> bool:
                return any(map(is_dead, processes))

            _unless(
                has_died,
                "one of its processes died on a trial photo",
                lambda: run_trial(new.spec, url=url, name=name, key=key, has_died=has_died),
            )
            if old := self._live.detectors.get(new.spec.name):
                count = min(len(decoding_gpus(each.spec)) for each in (old, new))
                warm = functools.partial(warm_decoding, url=url, live=new.spec.name, new=name, key=key)
                cause = f"one of its processes {DIED_LOADING}"
                _unless(has_died, cause, lambda: _side_by_side(warm, range(count)))
        except Exception:
            # Triton does not answer an unload call while it is stuck in the load.
            wait([_in_background(lambda: self._drop(models, _FAILED_FINISH_S))], _FAILED_FINISH_S)
            _kill(self._supervisor.processes_of(new.steps))
            raise
        self._drop(stand_ins, 0)

    @contextlib.contextmanager
    def switched(self, name: str, new: Generation | None) -> Iterator[None]:
        """Put a proved generation live, or with None take the detector away. Clear up after the block.

        The files change first, so a Triton that is restarted meanwhile comes up with the new generation.
        """
        old, public = self._live.detectors.get(name), new.public if new else ()
        supervisor = self._supervisor
        pid, before = supervisor.pid, supervisor.unloadings.copy()
        for model in public:
            if (folder := self._live.repository / model).exists():
                (self._staging / model / CONFIG_FILE).replace(folder / CONFIG_FILE)
            else:
                (self._staging / model).rename(folder)
        others = {other: each for other, each in self._live.detectors.items() if other != name}
        self._live.detectors = {**others, name: new} if new else others
        for model in public:
            self._control.load(model, persist=True)
        self._live.announce()
        yield
        if old:
            self._drop([model for model in old.public if model not in public], 0)
            # A request finds its ensemble before it finds the steps, so they must outlive the ensembles.
            self._wait(
                lambda: (
                    supervisor.pid != pid or all(supervisor.unloadings[m] > before[m] for m in old.public)
                ),
                _FINISH_S,
            )
            self._drop(old.steps, _FINISH_S)

    def _check_names(self, new: Generation) -> None:
        old = self._live.detectors.get(new.spec.name)
        if taken := set(new.public) & self._live.models() - set(old.public if old else ()):
            raise BoxcarError(f"another live model is named {min(taken)}; restart the server to replace it")

    def _load(self, steps: Sequence[str], ensembles: Sequence[str]) -> None:
        """The steps start side by side."""
        turns = threading.Semaphore(_LOADS_AT_ONCE)

        def load(step: str) -> None:
            with turns:
                self._control.load(step)

        _side_by_side(load, steps)
        for ensemble in ensembles:
            self._control.load(ensemble)

    def _drop(self, models: Sequence[str], patience_s: float) -> None:
        """Triton waits for ever on a request that a dead process held, and so would keep the others."""
        processes = self._supervisor.processes_of(models)
        for model in models:
            self._control.unload(model)
        self._wait(lambda: all(map(is_dead, processes)), patience_s)
        _kill(processes)
        for model in models:
            shutil.rmtree(self._live.repository / model, ignore_errors=True)

    def _wait(self, condition: Callable[[], bool], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition() and self._supervisor.is_serving and time.monotonic() < deadline:
            time.sleep(0.05)


def _unless(has_died: Callable[[], bool], cause: str, work: Callable[[], None]) -> None:
    """Do work that would never end if a process died."""
    done = _in_background(work)
    while not wait([done], 0.1).done:
        if has_died():
            raise BoxcarError(cause)
    done.result()


def _side_by_side(work: Callable[[T], None], items: Iterable[T]) -> None:
    """Raise the first failure once all have ended."""
    runs = [_in_background(functools.partial(work, item)) for item in items]
    wait(runs)
    for run in runs:
        run.result()


def _in_background(work: Callable[[], None]) -> Future[None]:
    """Python would wait for an executor's thread at exit."""
    done: Future[None] = Future()

    def settle() -> None:
        try:
            work()
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    threading.Thread(target=settle, name="boxcar-swap", daemon=True).start()
    return done


def _kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
