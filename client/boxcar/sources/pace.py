"""Which of a source's frames are looked at, when only so many a second are wanted."""

import math
from numbers import Real

from boxcar.contract.errors import InvalidInputError

ROUNDING_S = 0.001
"""Many containers store times in whole milliseconds."""


class Pace:
    """Chooses by the frames' own times, so a file gives the same frames however fast it is read."""

    def __init__(self, fps: float | None) -> None:
        self._period_s = 1 / fps if fps else 0.0
        self._due_s: float | None = None

    def is_due(self, time_s: float) -> bool:
        return self._due_s is None or time_s >= self._due_s - ROUNDING_S

    def takes(self, time_s: float) -> bool:
        """Whether to look at this frame. Ask once for each, in the order in which they are shown."""
        if not self._period_s:
            return True
        if not self.is_due(time_s):
            return False
        due_s = (time_s if self._due_s is None else self._due_s) + self._period_s
        # Turns that were missed in a gap are not made up for. Half a period allows for a camera's jitter.
        self._due_s = due_s if due_s > time_s - self._period_s / 2 else time_s + self._period_s / 2
        return True


def checked_fps(fps: object) -> float | None:
    if fps is None:
        return None
    if isinstance(fps, bool) or not isinstance(fps, Real) or not 0 < float(fps) < math.inf:
        raise InvalidInputError(f"fps must be a finite number above 0, got {fps!r}")
    return float(fps)
