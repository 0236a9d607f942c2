"""Changes to files, each reported once, when it has settled."""

import time
from collections.abc import Callable

from boxcar_build.serving.watch.builds import Stamp

_SETTLED_S = 0.5
"""Files that are copied in by hand take no lock, so they must first stay the same for this long."""
_REMOVED_S = 3.0
"""A folder that is deleted and copied anew is missing for a moment, which is no removal."""


class Changes:
    def __init__(self, look: Callable[[], dict[str, Stamp] | None]) -> None:
        """`look` gives the stamps by name, or None when it cannot tell."""
        self._look = look
        self._reported: dict[str, Stamp | None] = {**(look() or {})}
        self._waiting: dict[str, tuple[Stamp | None, float]] = {}

    def next(self) -> tuple[str, bool] | None:
        """The name whose change is the oldest, and whether it still exists."""
        stamps, now, earlier = self._look(), time.monotonic(), self._waiting
        self._waiting = {}
        if stamps is None:
            return None
        for name in {**self._reported, **stamps}:
            if (stamp := stamps.get(name)) != self._reported.get(name):
                is_same = name in earlier and earlier[name][0] == stamp
                self._waiting[name] = earlier[name] if is_same else (stamp, now)
        for name, (stamp, since) in sorted(self._waiting.items(), key=lambda item: item[1][1]):
            if now - since >= (_SETTLED_S if stamp else _REMOVED_S):
                self._reported[name] = stamp
                return name, stamp is not None
        return None

    def is_outdated(self, name: str) -> bool:
        """Whether it may have changed since it was reported. It will then be reported again."""
        if (self._look() or {}).get(name) == self._reported[name]:
            return False
        self._reported[name] = frozenset()
        return True
