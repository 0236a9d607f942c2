"""Decoders for packets of one size and format: NVDEC, and FFmpeg where that cannot be had."""

import functools
import heapq
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from boxcar import InvalidInputError
from boxcar.contract.decoding import decode, open_decoder, upright_pixels
from boxcar.contract.packets import Coding, Packet
from boxcar_server.arrays import Array, cupy
from boxcar_server.ops.table import cut, frames_of
from boxcar_server.ops.yuv import Surface, YuvResize
from boxcar_server.steps.cameras import concealment

_FULL_RANGE = 2
_MOST_HELD = 32
"""A decoder holds back at most 16 frames, so one that is this late will not come."""
_OPENING = threading.Lock()

log = logging.getLogger(__name__)


class Decoded(NamedTuple):
    position: int
    place: Callable[[Array], Array] | None
    """Given the frame's row of the table, return its region in RGB, at no more than its placed size.

    Call it before the decoder's next packet. None stands for a frame that is lost.
    """


class Codec(Protocol):
    damaged: bool

    def decode(self, packet: Packet) -> Iterator[Decoded]:
        """Yield the wanted frames that are now ready."""

    def flush(self) -> Iterator[Decoded]:
        """Yield those that were held back."""

    def wait(self) -> None:
        """Return when it may be freed, since no frame of its own is still being read."""


class Software:
    """Frames come in the order in which they are shown, and so some packets late."""

    def __init__(self, coding: Coding, first: av.VideoFrame) -> None:
        self._size_hw = first.height, first.width
        self._decoder = open_decoder(coding, max_pixels=(first.height + 64) * (first.width + 64))
        self._coding, self._converter = coding, VideoReformatter()
        self._awaited: list[int] = []
        self.damaged = False

    def decode(self, packet: Packet) -> Iterator[Decoded]:
        if packet.wanted:
            heapq.heappush(self._awaited, packet.position)
        yield from self._run(packet.data, packet.position)
        while len(self._awaited) > _MOST_HELD:
            yield Decoded(heapq.heappop(self._awaited), None)

    def flush(self) -> Iterator[Decoded]:
        yield from self._run(None)
        while self._awaited:
            yield Decoded(heapq.heappop(self._awaited), None)

    def wait(self) -> None:
        return

    def _run(self, data: bytes | None, position: int = 0) -> Iterator[Decoded]:
        try:
            frames = decode(self._decoder, data, position)
        except av.FFmpegError:
            frames, self.damaged = [], True
        for frame in frames:
            self.damaged |= frame.is_corrupt
            while self._awaited and frame.pts is not None and self._awaited[0] <= frame.pts:
                position = heapq.heappop(self._awaited)
                is_here = position == frame.pts and (frame.height, frame.width) == self._size_hw
                yield Decoded(position, functools.partial(self._place, frame) if is_here else None)

    def _place(self, frame: av.VideoFrame, row: Array) -> Array:
        region = cut(upright_pixels(frame, self._coding, self._converter), row)
        height, width = _placed_size(row)
        return cv2.resize(region, (width, height)) if width < region.shape[1] else region.copy()


class Hardware:
    """Each packet gives its own frame at once. The decoder writes the next one to the same memory."""

    def __init__(self, coding: Coding, first: av.VideoFrame) -> None:
        cp, self._library = cupy(), nvdec()
        self._coding, self.damaged = coding, False
        self._stream = decoding_stream()
        sample_bytes = 1 if first.format.components[0].bits == 8 else 2
        full_range = first.color_range == _FULL_RANGE or first.format.name.startswith("yuvj")
        self._surface = Surface(first.height, first.width, sample_bytes, first.colorspace, full_range)
        self._planes: dict[int, Array] = {}
        self._resize: tuple[Array, YuvResize] | None = None
        self._packet = self._library.PacketData()
        self._packet.decode_flag = self._library.VideoPacketFlag.ENDOFPICTURE
        codecs = self._library.cudaVideoCodec
        with _OPENING:
            self._decoder = self._library.CreateDecoder(
                gpuid=cp.cuda.Device().id,
                codec=codecs.HEVC if coding.hevc else codecs.H264,
                cudacontext=cp.cuda.driver.ctxGetCurrent(),
                cudastream=self._stream.ptr,
                usedevicememory=True,
                latency=self._library.DisplayDecodeLatencyType.ZERO,
            )

    def decode(self, packet: Packet) -> Iterator[Decoded]:
        data = np.frombuffer(packet.data, np.uint8)
        self._packet.bsl_data, self._packet.bsl = data.ctypes.data, len(data)
        try:
            frames = self._decoder.Decode(self._packet)
        except Exception as error:  # The library's own kinds of error are not exported.
            raise InvalidInputError(f"the GPU cannot decode it: {' '.join(str(error).split())}") from None
        finally:
            self.damaged |= concealment.was_reported()
        if packet.wanted:
            yield Decoded(packet.position, functools.partial(self._place, frames[-1]) if frames else None)

    def flush(self) -> Iterator[Decoded]:
        return iter(())

    def wait(self) -> None:
        self._stream.synchronize()

    def _place(self, frame: Any, row: Array) -> Array:
        if self._resize is None or self._resize[0] is not row:
            roi = tuple(frames_of(row[None])[0]["roi"].tolist())
            self._resize = row, YuvResize(self._surface, self._coding, roi, _placed_size(row))
        resize = self._resize[1]
        with self._stream:
            resize(self._planes_of(frame), placed := cupy().empty(resize.shape, np.uint8))
        return placed

    def _planes_of(self, frame: Any) -> Array:
        height, width, sample_bytes, *_ = self._surface
        address, nbytes = frame.GetPtrToPlane(0), height * width * sample_bytes * 3 // 2
        if (self._decoder.GetHeight(), self._decoder.GetFrameSize()) != (height, nbytes):
            raise InvalidInputError("its frames are not of the size that its keyframe gave")
        if address not in self._planes:
            cp = cupy()
            memory = cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(address, nbytes, None), 0)
            self._planes = {address: cp.ndarray((height * 3 // 2, width), f"u{sample_bytes}", memory)}
        return self._planes[address]


@functools.cache
def decoding_stream() -> Any:
    """All of a process's frames are placed on one CUDA stream, so the detector waits once for a batch."""
    return cupy().cuda.Stream(non_blocking=True)


@functools.cache
def nvdec() -> Any:
    """Return PyNvVideoCodec, or None without it or the driver's video libraries."""
    try:
        import PyNvVideoCodec
    except (ImportError, RuntimeError) as error:
        log.warning("packets will be decoded on the CPU, since PyNvVideoCodec cannot start: %s", error)
        return None
    concealment.listen()
    return PyNvVideoCodec


def _placed_size(row: Array) -> tuple[int, int]:
    height, width = frames_of(row[None])[0][["placed_height", "placed_width"]].item()
    return height, width
