"""Keeps a live source current when even decoding it is too much for the machine."""

import math

MOST_BEHIND_S = 1.0


class Backlog:
    """Adds up how much longer frames took to decode than to play. The camera's clock may drift or jump.

    A frame depends on those before it, so once one is skipped all are, up to a recent keyframe.
    """

    def __init__(self, frame_rate: float) -> None:
        self._frame_s = 1 / frame_rate
        self._behind_s, self._stamp_s = 0.0, -math.inf
        self._skipping = False

    def skips(self, *, stamp_s: float, is_keyframe: bool, busy_s: float, idle_s: float) -> bool:
        """Whether to leave this packet undecoded. `busy_s` went on the last, `idle_s` on awaiting it."""
        played_s = stamp_s - self._stamp_s if stamp_s > self._stamp_s else self._frame_s
        self._stamp_s = stamp_s
        self._behind_s = max(0, self._behind_s + busy_s - idle_s - played_s)
        self._skipping = self._behind_s > MOST_BEHIND_S or (self._skipping and not is_keyframe)
        return self._skipping
