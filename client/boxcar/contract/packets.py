"""The route on which H.264 and H.265 packets travel, and the server decodes them.

A decoder lives in one process, and each such process is a model of its own. A request is one array of
bytes: a header, and a parcel of packets for each of several decoders. The answer has the usual outputs,
with a row for each frame, and a `Report` that says which frames those are.

The client names a decoder with a secret token, and has at most one of its parcels under way.
"""

import enum
import json
import struct
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from boxcar.contract.errors import InvalidInputError

INPUT, REPORT = "packets", "report"
VERSION = 1
TOKEN_BYTES = 16

MOST_PACKETS = 128
"""In one request."""
MOST_PACKET_BYTES = 16 << 20
MOST_FRAME_PIXELS = 8192 * 4352
WIDEST_PIXEL = 8

_HEADER = struct.Struct(f"<B?{TOKEN_BYTES}sH")
_PARCEL = struct.Struct(f"<{TOKEN_BYTES}sIBH4i?BBB?d")
_PACKET = struct.Struct("<q?I")


def model_name(detector: str, process: int) -> str:
    return f"{detector}_packets_{process}"


class Coding(NamedTuple):
    """What the container says of a video."""

    hevc: bool
    colorspace: int
    color_range: int
    """FFmpeg's numbers for these two. They count only where the packets state none."""
    turns: int = 0
    """Quarter turns anticlockwise, which follow the mirroring."""
    mirrored: bool = False
    """From top to bottom."""
    pixel_aspect: float = 1.0

    def upright_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the size at which a player shows a frame that is stored at this one."""
        size = height, max(1, round(width * self.pixel_aspect))
        return size[::-1] if self.turns % 2 else size


class Packet(NamedTuple):
    data: bytes
    """One picture, in Annex B form."""
    position: int
    """In the order in which frames are shown, or -1 for one that is not."""
    wanted: bool
    """Whether to detect objects in its frame."""


class Ending(enum.IntEnum):
    NONE = 0
    FLUSH = 1
    """The decoder gives up the frames that it holds back. Its next packet is a keyframe."""
    CLOSE = 2


class Parcel(NamedTuple):
    """One decoder's part of a request."""

    token: bytes
    sequence: int
    """The parcels that this decoder has had before. The first opens it."""
    coding: Coding
    packets: Sequence[Packet] = ()
    ending: Ending = Ending.NONE
    roi: tuple[int, int, int, int] = (0, 0, 0, 0)
    """All zeros for the request's own."""


class Shipment(NamedTuple):
    """A request. With no parcels it only asks for the report."""

    token: bytes
    """A request that is sent again has the same, and gets the first one's answer."""
    parcels: Sequence[Parcel] = ()
    warm_up: bool = False
    """Load the engine now. Otherwise the first parcel waits for that."""


Problem = Literal["gone", "full", "invalid"]
"""The decoder no longer exists; there is no room for it; its packets cannot be used."""


class Outcome(NamedTuple):
    """What became of one parcel. A frame may come with a later parcel than its packet."""

    frames: Sequence[Sequence[int]] = ()
    """The position, height and width of the frame in each of this parcel's rows."""
    lost: Sequence[int] = ()
    """The positions of wanted frames that will never come."""
    damaged: bool = False
    problem: Problem | None = None
    """With one, the decoder is closed."""
    message: str = ""


class Report(NamedTuple):
    processes: int
    """That this server has for packets."""
    hardware: bool
    """Whether they decode on a GPU."""
    warm: bool
    decoders: int
    """That this process holds."""
    outcomes: Sequence[Outcome] = ()


def pack(shipment: Shipment) -> bytes:
    pieces = [_HEADER.pack(VERSION, shipment.warm_up, shipment.token, len(shipment.parcels))]
    for token, sequence, coding, packets, ending, roi in shipment.parcels:
        pieces.append(_PARCEL.pack(token, sequence, ending, len(packets), *roi, *coding))
        for data, position, wanted in packets:
            pieces += _PACKET.pack(position, wanted, len(data)), data
    return b"".join(pieces)


def unpack(content: bytes) -> Shipment:
    try:
        version, warm_up, token, count = _HEADER.unpack_from(content)
        if version != VERSION:
            raise InvalidInputError(f"packets come in form {version}, and this server reads form {VERSION}")
        return Shipment(token, list(_parcels(content, count)), warm_up)
    except struct.error:
        raise InvalidInputError(f"{INPUT} ends before all that it announces") from None


def _parcels(content: bytes, count: int) -> Iterator[Parcel]:
    at, total = _HEADER.size, 0
    for _ in range(count):
        token, sequence, ending, length, x1, y1, x2, y2, *facts = _PARCEL.unpack_from(content, at)
        at, total, coding, packets = at + _PARCEL.size, total + max(length, 1), Coding(*facts), []
        if total > MOST_PACKETS:
            raise InvalidInputError(f"a request holds at most {MOST_PACKETS} packets")
        if ending > Ending.CLOSE or not 1 / WIDEST_PIXEL <= coding.pixel_aspect <= WIDEST_PIXEL:
            raise InvalidInputError("a parcel's ending or pixel shape is out of range")
        for _ in range(length):
            position, wanted, size = _PACKET.unpack_from(content, at)
            at += _PACKET.size + size
            if at > len(content):
                raise struct.error
            packets.append(Packet(content[at - size : at], position, wanted))
        yield Parcel(token, sequence, coding, packets, Ending(ending), (x1, y1, x2, y2))


def report_to_json(report: Report) -> bytes:
    return json.dumps(report).encode()


def report_from_json(text: bytes) -> Report:
    processes, hardware, warm, decoders, outcomes = json.loads(text)
    return Report(processes, hardware, warm, decoders, [Outcome(*each) for each in outcomes])
