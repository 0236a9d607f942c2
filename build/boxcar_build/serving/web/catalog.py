"""The file through which the front learns which detectors are live."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from boxcar.contract import wire
from boxcar_server.published import model_info
from boxcar_server.spec import Spec


class Entry(NamedTuple):
    info: wire.ModelInfo
    places: int
    """How many requests one process of the front holds for the detector before it refuses more."""


def write_catalog(path: Path, specs: Iterable[Spec]) -> None:
    entries = {
        spec.name: (wire.info_to_json(model_info(spec)), spec.serving.max_queue + spec.limits.pooled_batch)
        for spec in specs
    }
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(entries, sort_keys=True))
    draft.replace(path)


class Catalog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = 0, 0
        self._entries: dict[str, Entry] = {}

    def entries(self) -> dict[str, Entry]:
        """By the detectors' names. The file is read again whenever it has been replaced."""
        status = self._path.stat()
        if (stamp := (status.st_ino, status.st_mtime_ns)) != self._stamp:
            stored = json.loads(self._path.read_bytes()).items()
            self._entries = {
                name: Entry(wire.info_from_json(info), places) for name, (info, places) in stored
            }
            self._stamp = stamp
        return self._entries
