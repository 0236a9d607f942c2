"""Watching what a server was started on. A change is put live, or else only reported."""

import logging
import time

from boxcar import BoxcarError
from boxcar_build.serving.supervisor import Supervisor
from boxcar_build.serving.watch.source import Watched
from boxcar_build.serving.watch.swapping import Swapper

_POLL_S = 0.25
_REPORTING_POLL_S = 1.0
_CURE = "Restart the server to serve that, or start it with --watch."

log = logging.getLogger(__name__)


def report_changes(watched: Watched, supervisor: Supervisor) -> None:
    while supervisor.is_serving:
        if (change := watched.model_file.next()) and change[1]:
            log.warning("%s is newer than what is live. %s", change[0], _CURE)
        if change := watched.detectors.next():
            name, exists = change
            if not exists:
                log.warning(
                    "%s has been removed from %s, but is live until a restart.", name, watched.repository
                )
            else:
                log.warning("%s is newer than what is live. %s", watched.repository / name, _CURE)
        time.sleep(_REPORTING_POLL_S)


def put_changes_live(watched: Watched, supervisor: Supervisor, swapper: Swapper) -> None:
    while supervisor.is_serving:
        name = None
        try:
            if (change := watched.model_file.next()) and change[1]:
                log.info("%s has changed; building it.", name := change[0])
                watched.rebuild()
            elif change := watched.detectors.next():
                name, exists = change
                (_replace if exists else _remove)(name, watched, swapper)
        except Exception as error:  # Whatever is wrong with one build, the next may be right.
            if supervisor.is_serving:
                cause = error if isinstance(error, BoxcarError) else f"{type(error).__name__}: {error}"
                log.warning("The new %s is not live, and what was serving carries on: %s", name, cause)
        time.sleep(_POLL_S)


def _replace(name: str, watched: Watched, swapper: Swapper) -> None:
    """If the files change while they are read, they may be parts of two builds, and are read again later."""
    try:
        new = swapper.stage(watched.repository, name)
    except Exception:
        if not watched.detectors.is_outdated(name):
            raise
        return
    if not watched.detectors.is_outdated(name):
        log.info("Loading a new build of %s.", name)
        swapper.prove(new)
        with swapper.switched(name, new):
            log.info("The new build of %s is live.", name)


def _remove(name: str, _watched: Watched, swapper: Swapper) -> None:
    with swapper.switched(name, None):
        log.info("%s has been removed.", name)
