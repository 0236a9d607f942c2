"""Where a box will be: a Kalman filter at constant velocity, for frames that come at any times.

Variances are in units of the box's own sides, so one set of constants serves any size of object, and the
two axes share one covariance. It is written on floats because a frame has too few boxes to repay NumPy.
docs/analytics.md says how the constants were chosen.
"""

import math
from collections.abc import Sequence

CENTRE_NOISE = 0.12**2
SIZE_NOISE = 0.12**2
"""With `CENTRE_NOISE`, the variance of a detector's error."""
HEIGHT_WEIGHT = 1.8
"""Heights are steadier than widths, which change as objects stride, turn and pass one another."""
DOUBT = 0.7
"""A box of an unexpected size is often half hidden, or holds two objects. It moves the estimate less."""
FIRST_SPEED = 2.0
"""The variance of a new object's speed, in sides a second."""
NOISY_STEP = 0.35
SPEED_DRIFT = 0.06
SIZE_DRIFT = 0.06
"""With `SPEED_DRIFT`, the variance that a second adds."""
EDGE_SIZE_DRIFT, EDGE_PLACE_DRIFT = 0.5, 0.1
EDGE_S = 0.2
"""A box that the frame's edge cuts grows or shrinks quickly, and its centre with it, for about this long."""
AGILITY = 2.5
LAG_MEMORY = 0.7
"""Errors that keep pointing one way mean a turn, so their running mean raises the speed's drift."""
PARKED_WITHIN = 0.25
PARKED_AFTER_S = 1.5
HORIZON_S = 3600.0
PARKED_HORIZON_S = 0.5
"""However long a parked object is hidden, its place is as certain as after this time."""


class Motion:
    """A box is its centre and the logarithms of its width and height."""

    __slots__ = (
        "_covariance",
        "_drift",
        "_home",
        "_lag",
        "_log_height",
        "_log_width",
        "_prediction",
        "_size_variance",
        "_speed_x",
        "_speed_y",
        "height",
        "is_cut",
        "parked_s",
        "seen_s",
        "width",
        "x",
        "y",
    )

    def __init__(self, box: Sequence[float], time_s: float) -> None:
        self.x, self.y, self._log_width, self._log_height = box
        self.width, self.height = math.exp(self._log_width), math.exp(self._log_height)
        self.seen_s = time_s
        self.is_cut = False
        self.parked_s = 0.0
        """How long it had stood in one place when last seen, or 0 if that was only briefly."""
        self._speed_x = self._speed_y = 0.0
        self._covariance = CENTRE_NOISE, 0.0, FIRST_SPEED
        self._size_variance = SIZE_NOISE
        self._lag, self._drift = (0.0, 0.0), SPEED_DRIFT
        self._home = self.x, self.y, time_s

    def expect(self, time_s: float, *, turned: bool = False) -> tuple[float, ...]:
        """The box at this time, the reciprocal of each value's deviation, and the log of their spread.

        With `turned`, the object stopped or turned at once when last seen.
        """
        x, y, place, _, _, size = self._prediction = self._predict(time_s, turned)
        place, size = place + CENTRE_NOISE, size + SIZE_NOISE
        by_place, by_size = place**-0.5, size**-0.5
        spread = math.log(place * size / (CENTRE_NOISE * SIZE_NOISE))
        by_x, by_y = by_place / self.width, by_place / self.height
        return x, y, self._log_width, self._log_height, by_x, by_y, by_size, by_size * HEIGHT_WEIGHT, spread

    def correct(self, box: Sequence[float], time_s: float) -> None:
        """Call `expect` for the same time first."""
        if not self._covariance[1] and time_s > self.seen_s:
            self._allow_for_first_step(box, time_s - self.seen_s)
            self._prediction = self._predict(time_s, False)
        x, y, place, both, speed, size = self._prediction
        off_width, off_height = box[2] - self._log_width, box[3] - self._log_height
        doubt = 1 + DOUBT * (off_width**2 + off_height**2) / (size + SIZE_NOISE)
        gain, speed_gain = place / (place + doubt * CENTRE_NOISE), both / (place + doubt * CENTRE_NOISE)
        off_x, off_y = box[0] - x, box[1] - y
        self.x, self.y = x + gain * off_x, y + gain * off_y
        self._speed_x += speed_gain * off_x
        self._speed_y += speed_gain * off_y
        self._covariance = (1 - gain) * place, (1 - gain) * both, speed - speed_gain * both

        weight = (1 - LAG_MEMORY) * (place + doubt * CENTRE_NOISE) ** -0.5
        lag_x = LAG_MEMORY * self._lag[0] + weight * off_x / self.width
        lag_y = LAG_MEMORY * self._lag[1] + weight * off_y / self.height
        self._lag, self._drift = (
            (lag_x, lag_y),
            SPEED_DRIFT * (1 + AGILITY * (lag_x * lag_x + lag_y * lag_y)) ** 2,
        )

        gain = size / (size + doubt * SIZE_NOISE)
        self._log_width += gain * off_width
        self._log_height += gain * off_height
        self._size_variance = (1 - gain) * size
        self.width, self.height = math.exp(self._log_width), math.exp(self._log_height)

        self.seen_s = time_s
        self._note_parking()

    def _allow_for_first_step(self, box: Sequence[float], step_s: float) -> None:
        """A step that noise cannot explain shows an object that is faster than most."""
        step = math.hypot((box[0] - self.x) / self.width, (box[1] - self.y) / self.height)
        speed = (step * step - NOISY_STEP**2) / max(step_s, 1e-3) ** 2
        self._covariance = self._covariance[0], 0.0, max(self._covariance[2], speed)

    def _note_parking(self) -> None:
        x, y, since_s = self._home
        if abs(self.x - x) > PARKED_WITHIN * self.width or abs(self.y - y) > PARKED_WITHIN * self.height:
            self._home, self.parked_s = (self.x, self.y, self.seen_s), 0.0
        elif self.seen_s - since_s > PARKED_AFTER_S:
            self.parked_s = self.seen_s - since_s

    def turn(self) -> None:
        """Take it that the object did stop or turn."""
        self._covariance = self._turned_covariance()
        self._speed_x = self._speed_y = 0.0

    def _turned_covariance(self) -> tuple[float, float, float]:
        speed = (self._speed_x / self.width) ** 2 + (self._speed_y / self.height) ** 2
        return self._covariance[0], 0.0, self._covariance[2] + speed

    def _predict(self, time_s: float, turned: bool) -> tuple[float, float, float, float, float, float]:
        """The centre, the covariance of place and speed, and the variance of the size."""
        step_s, horizon_s = time_s - self.seen_s, PARKED_HORIZON_S if self.parked_s else HORIZON_S
        if step_s > horizon_s:
            step_s = horizon_s
        place, both, speed = self._turned_covariance() if turned else self._covariance
        drift, cut_s = self._drift * step_s, min(step_s, EDGE_S) if self.is_cut else 0.0
        moved_s = 0.0 if turned else step_s
        return (
            self.x + self._speed_x * moved_s,
            self.y + self._speed_y * moved_s,
            place + step_s * (2 * both + step_s * (speed + drift / 3)) + EDGE_PLACE_DRIFT * cut_s,
            both + step_s * (speed + drift / 2),
            speed + drift,
            self._size_variance + SIZE_DRIFT * step_s + EDGE_SIZE_DRIFT * cut_s,
        )
