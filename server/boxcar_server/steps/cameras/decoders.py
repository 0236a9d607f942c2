"""The decoders that one process holds for its callers, and the limits on them."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import av

from boxcar import InvalidInputError
from boxcar.contract import packets
from boxcar.contract.bitstream import scan
from boxcar.contract.decoding import decode, open_decoder, suits_hardware
from boxcar.contract.images import check_pixels
from boxcar.contract.packets import Coding, Ending, Packet, Parcel
from boxcar_server.spec import Spec
from boxcar_server.steps.cameras.codecs import Codec, Decoded, Hardware, Software, nvdec

FULL_HD = 1920 * 1080
RETRY_HARDWARE_S = 10.0

log = logging.getLogger(__name__)


class Gone(Exception):
    """The caller has to start again from a keyframe, with a new decoder."""


class Full(Exception):
    """This process has no room for the decoder."""


class Decoder:
    """One caller's stream. Only the thread that took it from `Decoders` may use it."""

    def __init__(self, decoders: "Decoders", token: bytes) -> None:
        self.token, self.sequence, self.pixels = token, 0, 0
        self.size_hw = 0, 0
        """Of the upright frames that are being yielded."""
        self.is_taken = False
        self.last_request: Any = None
        """It is kept for a caller that missed its answer."""
        self._decoders = decoders
        self._codec: Codec | None = None
        self._format: tuple[Coding, tuple[bytes, ...]] | None = None
        self._retry_hardware_at, self._damaged = math.inf, False

    @property
    def is_on_cpu(self) -> bool:
        return isinstance(self._codec, Software)

    def is_idle_since(self, moment: float) -> bool:
        """A caller that waits for its answer is not silent, however slow the detector is."""
        answered_at = self.last_request.answered_at if self.last_request else -math.inf
        return not self.is_taken and answered_at < moment

    def decode(self, parcel: Parcel) -> Iterator[Decoded]:
        for packet in parcel.packets:
            if len(packet.data) > packets.MOST_PACKET_BYTES:
                raise InvalidInputError(f"a packet holds at most {packets.MOST_PACKET_BYTES:,} bytes")
            units = scan(packet.data, hevc=parcel.coding.hevc)
            if units.pictures > 1:
                raise InvalidInputError("a packet holds at most one picture")
            is_new = (parcel.coding, units.sequence_sets) != self._format
            is_due = units.is_idr and time.monotonic() > self._retry_hardware_at
            if (
                units.pictures
                and units.sequence_sets
                and (is_new or (is_due and self._is_sound(parcel, packet)))
            ):
                yield from self._start_afresh(parcel.coding, packet)
                self._format = parcel.coding, units.sequence_sets
            elif self._codec is None or self._format is None or self._format[0] != parcel.coding:
                raise InvalidInputError("a stream begins with a keyframe and its parameter sets")
            else:
                yield from self._codec.decode(packet)
        if self._codec and parcel.ending != Ending.NONE:
            yield from self._codec.flush()

    def met_damage(self) -> bool:
        """Whether it has since the last call."""
        damaged, self._damaged = self._damaged, False
        if self._codec:
            damaged, self._codec.damaged = damaged or self._codec.damaged, False
        return damaged

    def release(self) -> None:
        if self._codec:
            self._codec.wait()
        self._codec = self.last_request = None

    def _is_sound(self, parcel: Parcel, keyframe: Packet) -> bool:
        """A damaged keyframe cannot start a codec, but the one that is running gets past it."""
        try:
            _first_frame(parcel.coding, keyframe.data, self._decoders.most_frame_pixels)
        except InvalidInputError:
            return False
        return True

    def _start_afresh(self, coding: Coding, keyframe: Packet) -> Iterator[Decoded]:
        """FFmpeg reads the keyframe first, so NVDEC never meets a size that has not been checked."""
        if self._codec:
            yield from self._codec.flush()
            self._codec.wait()
            self._damaged |= self._codec.damaged
        first, self._codec = _first_frame(coding, keyframe.data, self._decoders.most_frame_pixels), None
        self.size_hw = coding.upright_size(first.height, first.width)
        check_pixels(*self.size_hw, max_pixels=self._decoders.most_frame_pixels)
        self._decoders.reserve(self, first.height * first.width)
        is_retry, self._retry_hardware_at = math.isfinite(self._retry_hardware_at), math.inf
        if self._decoders.has_hardware and suits_hardware(first, coding):
            try:
                hardware = Hardware(coding, first)
                frames, self._codec = list(hardware.decode(keyframe)), hardware
            except InvalidInputError as error:  # The GPU lacks the format, the memory or a free channel.
                self._retry_hardware_at = time.monotonic() + RETRY_HARDWARE_S
                if not is_retry:
                    log.warning("a stream is decoded on the CPU for now, since %s", error)
        if self._codec is None:
            self._codec = Software(coding, first)
            frames = list(self._codec.decode(keyframe))
        yield from frames


class Decoders:
    def __init__(self, spec: Spec) -> None:
        self.has_hardware = spec.device == "gpu" and nvdec() is not None
        self.most_frame_pixels = min(packets.MOST_FRAME_PIXELS, spec.limits.max_pixels)
        self._most = spec.serving.max_decoders or (128 if self.has_hardware else 32)
        self._idle_s = spec.serving.decoder_idle_s
        self._held: dict[bytes, Decoder] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._held)

    def find(self, token: bytes) -> Decoder | None:
        return self._held.get(token)

    def take(self, parcel: Parcel) -> Decoder:
        """Return the parcel's decoder, to be put back or removed."""
        with self._lock:
            decoder = self._held.get(parcel.token)
            if decoder is None and parcel.sequence == 0:
                if len(self._held) >= self._most:
                    raise Full(f"the server holds {self._most} decoders already (serving.max_decoders)")
                decoder = self._held[parcel.token] = Decoder(self, parcel.token)
            elif decoder is None or decoder.is_taken or decoder.sequence != parcel.sequence:
                raise Gone("the server has no decoder that awaits these packets")
            decoder.sequence, decoder.is_taken = decoder.sequence + 1, True
            return decoder

    def reserve(self, decoder: Decoder, pixels: int) -> None:
        """Larger frames than full HD count as several decoders, since their memory grows with them."""
        with self._lock:
            others = sum(each.pixels for each in self._held.values() if each is not decoder)
            if others and others + pixels > self._most * FULL_HD:
                raise Full("the server's decoders have no room for frames this large (serving.max_decoders)")
            decoder.pixels = pixels

    def put_back(self, decoder: Decoder) -> None:
        decoder.is_taken = False

    def remove(self, decoder: Decoder) -> None:
        with self._lock:
            self._held.pop(decoder.token, None)

    def take_expired(self) -> list[Decoder]:
        """Return those whose callers have gone silent, to be removed."""
        with self._lock:
            before = time.monotonic() - self._idle_s
            expired = [each for each in self._held.values() if each.is_idle_since(before)]
            for decoder in expired:
                decoder.is_taken = True
            return expired


def _first_frame(coding: Coding, keyframe: bytes, max_pixels: int) -> av.VideoFrame:
    decoder = open_decoder(coding, max_pixels=max_pixels)
    with contextlib.suppress(av.FFmpegError, IndexError):
        return [*decode(decoder, keyframe), *decode(decoder, None)][0]
    raise InvalidInputError(f"its keyframe is damaged, or has more than {max_pixels:,} pixels")
