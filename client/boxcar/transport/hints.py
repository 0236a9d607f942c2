"""What the client says, once, about frames that lose their small objects."""

import logging
import threading

from boxcar.contract.geometry import Canvas, Region

MOST_SHRINKING = 4

log = logging.getLogger("boxcar")


class ShrinkHint:
    def __init__(self) -> None:
        self._said = threading.Lock()

    def consider(self, canvas: Canvas, size_hw: tuple[int, int], roi: Region | None) -> None:
        height, width = roi.within(*size_hw).size_hw if roi else size_hw
        factor = max(height / canvas.height, width / canvas.width)
        if factor > MOST_SHRINKING and self._said.acquire(blocking=False):
            side = min(canvas.height, canvas.width)
            log.warning(
                f"{width}x{height} pixels are shrunk {factor:.1f} times for this model, so small objects are "
                f"lost; --tile {side}, or tile={side} in Python, looks at them at full size"
            )
