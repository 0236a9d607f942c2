"""The limits of a detector, and how Triton runs it."""

from typing import Annotated

from pydantic import Field, PositiveInt

from boxcar.contract.images import MAX_PIXELS, PIXEL_CEILING
from boxcar_server.spec.section import ONCE_EACH, Section

MOST_DETECTIONS = 32768


class Limits(Section):
    max_batch: Annotated[int, Field(ge=1, le=256)] = 8
    """Frames in one request."""
    engine_batch: Annotated[int, Field(ge=1, le=256)] | None = None
    """Frames that several requests may pool in one run of the engine. It is never under `max_batch`."""
    max_detections: Annotated[int, Field(ge=1, le=MOST_DETECTIONS)] = 300
    max_candidates: PositiveInt = 32768
    """The best scores of a frame that enter NMS."""
    max_pixels: Annotated[int, Field(ge=1, le=PIXEL_CEILING)] = MAX_PIXELS
    max_bytes: PositiveInt = 128 << 20
    max_request_pixels: PositiveInt | None = None
    """Of all a request's frames. By default there is room for eight 50-megapixel photos."""
    max_request_bytes: PositiveInt | None = None
    """Of all a request's files."""

    @property
    def pooled_batch(self) -> int:
        return max(self.engine_batch or 0, self.max_batch)

    @property
    def request_pixels(self) -> int:
        return self.max_request_pixels or max(420_000_000, self.max_pixels, self.max_batch * 3840 * 2160)

    @property
    def request_bytes(self) -> int:
        return self.max_request_bytes or max(512 << 20, self.max_bytes * 4 // 3 + 200)


class Serving(Section):
    gpus: Annotated[tuple[Annotated[int, Field(ge=0, le=1023)], ...], Field(min_length=1), ONCE_EACH] = (0,)
    instances: Annotated[int, Field(ge=1, le=256)] | None = None
    """Processes of each step, on each GPU."""
    slots: Annotated[int, Field(ge=1, le=16)] | None = None
    """Batches that each process holds at once. By default, as many as help and fit the GPU."""
    queue_delay_us: Annotated[int, Field(ge=0, le=60_000_000)] = 0
    max_queue: Annotated[int, Field(ge=1, le=1_000_000)] = 64
    """Requests that may wait for a slot."""
    queue_timeout_s: Annotated[float, Field(gt=0, le=86_400)] = 30
    decoding_processes: Annotated[int, Field(ge=0, le=16)] | None = None
    """That take cameras' packets, on each GPU. By default there are four, or one on the CPU."""
    max_decoders: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Of full-HD size, in each of those. By default there is room for 128, or 32 on the CPU."""
    decoder_idle_s: Annotated[float, Field(gt=0, le=86_400)] = 30
    """A decoder that gets no packet for this long is closed."""

    @property
    def instance_count(self) -> int:
        """Never one by default.

        With a bounded queue, Triton's batcher can miss the moment that a lone instance comes free, and
        then sleeps for half a second.
        """
        return self.instances or 2
