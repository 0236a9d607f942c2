"""The limits of a detector, and how Triton runs it."""

from typing import Annotated

from pydantic import Field, PositiveInt

from boxcar.contract.images import MAX_PIXELS, PIXEL_CEILING
from boxcar_server.spec.section import ONCE_EACH, Section

MOST_DETECTIONS = 32768


class Limits(Section):
    max_batch: Annotated[int, Field(ge=1, le=256)] = 8
    """Frames in one request, and in one run of the engine."""
    max_detections: Annotated[int, Field(ge=1, le=MOST_DETECTIONS)] = 300
    max_candidates: PositiveInt = 32768
    """The best scores of a frame that enter NMS."""
    max_pixels: Annotated[int, Field(ge=1, le=PIXEL_CEILING)] = MAX_PIXELS
    max_bytes: PositiveInt = 128 << 20


class Serving(Section):
    gpus: Annotated[tuple[Annotated[int, Field(ge=0, le=1023)], ...], Field(min_length=1), ONCE_EACH] = (0,)
    instances: Annotated[int, Field(ge=1, le=256)] | None = None
    """Of each step, on each GPU. A build on a GPU chooses it; otherwise it is 2."""
    queue_delay_us: Annotated[int, Field(ge=0, le=60_000_000)] = 0
    max_queue: Annotated[int, Field(ge=1, le=1_000_000)] = 64
    """Requests that may wait for each step."""
    queue_timeout_s: Annotated[float, Field(gt=0, le=86_400)] = 30
