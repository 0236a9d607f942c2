"""A container's packets in the form that the server decodes, and the order in which their frames show."""

import contextlib
import heapq
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import av
from av.bitstream import BitStreamFilterContext

from boxcar.contract import packets
from boxcar.contract.bitstream import START_CODE, Units, scan
from boxcar.contract.decoding import decode, open_decoder, suits_hardware
from boxcar.contract.errors import InvalidInputError
from boxcar.contract.packets import Coding
from boxcar.sources.coded.pictures import CodedFrame, Gop, Player
from boxcar.sources.coded.runs import Coded
from boxcar.sources.video import Video

if TYPE_CHECKING:
    from boxcar.sources.packets import Packet

CODECS = "h264", "hevc"
DEEPEST_REORDERING = 16
PACKETS_A_TURN, LONGEST_TURN_S = 32, 0.5
MOST_GOP_BYTES = 64 << 20
"""A group is kept for `result.image` and for a new decoder, so an endless one must travel as pixels."""

_SERIALS = itertools.count()

T = TypeVar("T")


class Unsuitable(Exception):
    """The video has to be decoded here. Its message says why."""


class Opening(NamedTuple):
    """What a video's first keyframe shows."""

    coding: Coding
    pixels: int
    suits_hardware: bool


def opening_of(video: Video) -> Opening:
    """Read ahead to the first keyframe. The video can still be read from its start, in either way."""
    context = video.stream.codec_context
    if context.name not in CODECS:
        raise Unsuitable(f"its codec is {context.name}")
    annex_b = _AnnexB(video)
    with contextlib.suppress(av.FFmpegError, IndexError, InvalidInputError):
        for packet in video.packets.ahead():
            data, units = annex_b.convert(av.Packet(bytes(packet)), is_keyframe=packet.is_keyframe)
            if packet.is_keyframe and units.pictures:
                return _opening(video, packet, data, units)
    raise Unsuitable("it has no keyframe that can be read")


def _opening(video: Video, packet: "Packet", data: bytes, units: Units) -> Opening:
    context = video.stream.codec_context
    try:  # Only the container's own decoder tells how its frames are turned.
        first = [*context.decode(av.Packet(bytes(packet))), *context.decode(None)][0]
    finally:
        context.flush_buffers()
    coding = video.coding_of(first)
    if not (units.is_intra and units.sequence_sets) or units.pictures > 1 or first.interlaced_frame:
        raise Unsuitable("it is interlaced, or its keyframes do not stand alone")
    if not 1 / packets.WIDEST_PIXEL <= coding.pixel_aspect <= packets.WIDEST_PIXEL:
        raise Unsuitable("its pixels are too far from square")
    return Opening(coding, first.height * first.width, suits_hardware(first, coding))


class Ordering:
    def __init__(self, video: Video, coding: Coding) -> None:
        self._video, self._annex_b = video, _AnnexB(video)
        self._player = Player(coding, threads=1 if video.live else 0)
        self._gop: Gop | None = None
        self._before: Gop | None = None
        self._key: Coded | None = None
        self._gop_bytes, self._reordering = 0, 0
        self._latest_tick: int | None = None
        self._sequence_sets: tuple[bytes, ...] = ()

    def frames(self, on_packet: Callable[[Coded], None], turn: "threading.Lock | None") -> Iterator[Coded]:
        """Yield the frames as they are shown. `on_packet` has had each before, in the order of decoding."""
        waiting: list[tuple[int, int, Coded]] = []
        read = _in_turns(self._read_all(), turn) if turn else self._read_all()
        for arrival, (coded, is_hidden, reordering) in enumerate(read):
            while waiting and (coded.is_key or coded.tick is None):  # No later frame shows before these.
                yield heapq.heappop(waiting)[2]
            coded.decided = is_hidden
            on_packet(coded)
            if not is_hidden:
                heapq.heappush(waiting, (coded.tick or 0, arrival, coded))
            depth = reordering if self._video.live else DEEPEST_REORDERING * bool(reordering)
            while len(waiting) > depth:
                yield heapq.heappop(waiting)[2]
        while waiting:
            yield heapq.heappop(waiting)[2]

    def _read_all(self) -> Iterator[tuple[Coded, bool, int]]:
        """Each packet comes with whether its frame is hidden, and how far frames are reordered there."""
        for packet in self._video.packets:
            is_hidden = packet.is_discard
            if coded := self._read(packet):
                yield coded, is_hidden, self._reordering

    def _read(self, packet: "Packet") -> Coded | None:
        """Return None for a packet that no decoder could use."""
        tick, is_keyframe = self._video.tick_of(packet), packet.is_keyframe
        try:
            data, units = self._annex_b.convert(packet, is_keyframe=is_keyframe)
        except (av.FFmpegError, InvalidInputError):
            self._video.damaged |= self._gop is not None
            return None
        if units.pictures > 1 or len(data) > packets.MOST_PACKET_BYTES:
            raise Unsuitable("a packet is too large, or holds several pictures")
        coded = Coded(data, None, tick, is_keyframe and units.is_intra, units.is_idr)  # type: ignore[arg-type]
        if coded.is_key:
            self._begin_group(coded, units)
        if not units.pictures or self._gop is None or self._key is None:
            return None
        self._check_order(tick, units)
        key, gop = self._key, self._gop
        if not key.is_idr and tick is not None and tick < (key.tick or 0):
            if self._before is None:
                return None
            if len(gop.packets) > 1 + gop.leading:
                raise Unsuitable("its frames refer back across keyframes")
            coded.is_leading, gop.leading = True, gop.leading + 1
        coded.picture = CodedFrame(
            gop, len(gop.packets), self._before if coded.is_key or coded.is_leading else None
        )
        gop.packets.append(data)
        self._gop_bytes += len(data)
        if self._gop_bytes > MOST_GOP_BYTES:
            raise Unsuitable("its keyframes are too far apart")
        return coded

    def _begin_group(self, key: Coded, units: Units) -> None:
        self._before, self._gop = None if key.is_idr else self._gop, Gop(self._player, next(_SERIALS))
        self._key, self._gop_bytes, self._latest_tick = key, 0, None
        if units.sequence_sets != self._sequence_sets:
            is_first, self._sequence_sets = not self._sequence_sets, units.sequence_sets
            decoder = self._video.stream.codec_context
            if not is_first:
                with contextlib.suppress(av.FFmpegError):
                    decode(decoder := open_decoder(self._player.coding), key.data)
            self._reordering = decoder.reorder_depth

    def _check_order(self, tick: int | None, units: Units) -> None:
        """Some containers stamp frames as they are decoded, or not at all. A decoder must sort those."""
        is_latest = tick is None or self._latest_tick is None or tick >= self._latest_tick
        if is_latest and units.is_b and self._reordering:
            raise Unsuitable("its timestamps do not give the order of its B-frames")
        self._latest_tick = tick if is_latest else self._latest_tick


def _in_turns(packets: Iterator[T], turn: "threading.Lock") -> Iterator[T]:
    """FFmpeg gives up the interpreter's lock several times for each packet. Readers that ran at once
    would spend most of their time passing it around. A reader that is stuck keeps no other waiting.
    """
    while turn.acquire(timeout=LONGEST_TURN_S):
        try:
            block = list(itertools.islice(packets, PACKETS_A_TURN))
        finally:
            turn.release()
        if not block:
            return
        yield from block
    yield from packets


class _AnnexB:
    """Gives packets start codes, and every keyframe the parameter sets that a new decoder needs."""

    def __init__(self, video: Video) -> None:
        context = video.stream.codec_context
        self._hevc = context.name == "hevc"
        self._filter = BitStreamFilterContext(f"{context.name}_mp4toannexb", video.stream)
        extra = context.extradata or b""
        self._sets = scan(extra, hevc=self._hevc).parameter_sets if START_CODE in extra[:4] else b""

    def convert(self, packet: "Packet", *, is_keyframe: bool) -> tuple[bytes, Units]:
        """This empties the packet."""
        data = b"".join(map(bytes, self._filter.filter(packet)))
        units = scan(data, hevc=self._hevc)
        if units.sequence_sets:
            self._sets = units.parameter_sets
        elif is_keyframe and self._sets:
            data = self._sets + data
            units = scan(data, hevc=self._hevc)
        return data, units
