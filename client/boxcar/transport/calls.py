"""What the frames of one call share, and their futures joined into one."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from boxcar.contract.errors import BoxcarError
from boxcar.transport.options import Options

T = TypeVar("T")


@dataclass(slots=True)
class Call:
    """One `detect_batch`, one `submit` or one whole stream."""

    options: Options
    outage_s: float = 0.0
    """How long a request is tried again, even after a timeout, if that is longer than the client's limit."""
    skips_bad_frames: bool = False
    """Whether the other frames go on after one is refused."""
    failure: BaseException | None = None
    """Once this is set, the frames that have not left fail with it, and no request is tried again."""

    def abandon(self) -> None:
        self.failure = self.failure or BoxcarError("the call was given up")


def joined(futures: Sequence[Future[T]]) -> Future[list[T]]:
    """It is done when all are, with their results in order or the first error. It cannot be cancelled."""
    whole: Future[list[T]] = Future()
    whole.set_running_or_notify_cancel()
    waiting = list(futures)

    def advance(_done: object = None) -> None:
        while waiting:
            if not (last := waiting.pop()).done():  # a batch's last frame is done last, so one wait is enough
                last.add_done_callback(advance)
                return
        try:
            results = [future.result() for future in futures]
        except BaseException as error:
            whole.set_exception(error)
        else:
            whole.set_result(results)

    advance()
    return whole
