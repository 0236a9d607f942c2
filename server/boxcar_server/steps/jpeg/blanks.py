"""Grey JPEGs of any size, made without encoding a pixel."""

import functools
import struct
from typing import NamedTuple

_ONE_CODE = b"\x01" + bytes(16)
"""A Huffman table whose only code is the bit 0. For DC it means no change, and for AC the end of a block."""


class Layout(NamedTuple):
    width: int
    height: int
    luma: tuple[int, int] | None
    """The blocks of luma across and down, for one of each chroma. None for a picture with no chroma."""


@functools.lru_cache(maxsize=64)
def blank(layout: Layout, *, cut_short: bool = False) -> bytes:
    """Each block takes two zero bits. With `cut_short`, the data ends after the first few."""
    (across, down), chromas = layout.luma or (1, 1), 2 * bool(layout.luma)
    units = -(-layout.width // (8 * across)) * -(-layout.height // (8 * down))
    channels = range(1, 2 + chromas)
    sampling = b"".join(bytes([each, across << 4 | down if each == 1 else 0x11, 0]) for each in channels)
    segments = {
        b"\xff\xdb": b"\x00" + b"\x01" * 64,
        b"\xff\xc0": struct.pack(">BHHB", 8, layout.height, layout.width, len(channels)) + sampling,
        b"\xff\xc4": b"\x00" + _ONE_CODE + b"\x10" + _ONE_CODE,
        b"\xff\xda": bytes([len(channels), *(byte for each in channels for byte in (each, 0)), 0, 63, 0]),
    }
    header = b"".join(marker + struct.pack(">H", len(body) + 2) + body for marker, body in segments.items())
    data = bytes(4 if cut_short else units * (across * down + chromas) // 4 + 1)
    return b"\xff\xd8" + header + data + b"\xff\xd9"
