"""What the headers of an H.264 or H.265 packet's units say. The packet is in Annex B form."""

import re
from typing import NamedTuple

from boxcar.contract.errors import InvalidInputError

START_CODE = b"\0\0\1"
MOST_UNITS = 2048

_START = re.compile(START_CODE)
_H264_SLICES, _H264_IDR, _H264_SPS, _H264_PPS = (1, 5), 5, 7, 8
_HEVC_IDR, _HEVC_CRA, _HEVC_VPS, _HEVC_SPS, _HEVC_PPS = range(16, 21), 21, 32, 33, 34
_HEVC_UNREFERENCED = 0, 2, 4
_B, _I = 1, 2


class Units(NamedTuple):
    pictures: int
    is_intra: bool
    """Its picture needs no other."""
    is_idr: bool
    """No later picture needs an earlier one either."""
    is_b: bool
    """It is of the kind that encoders put between two pictures that are decoded before it."""
    sequence_sets: tuple[bytes, ...]
    """They fix the size and format of the pictures."""
    parameter_sets: bytes
    """Those and the other sets that a decoder needs first, in Annex B form."""


def scan(data: bytes, *, hevc: bool) -> Units:
    starts = [match.end() for match, _ in zip(_START.finditer(data), range(MOST_UNITS + 1), strict=False)]
    if len(starts) > MOST_UNITS:
        raise InvalidInputError(f"a packet holds at most {MOST_UNITS} units")
    pictures, sequence_sets, parameter_sets = 0, [], b""
    is_intra = is_idr = is_b = False
    for start, following in zip(starts, [*starts[1:], len(data) + len(START_CODE)], strict=False):
        first, second, third = data[start : start + 3].ljust(3, b"\0")
        kind = first >> 1 & 63 if hevc else first & 31
        if kind < _HEVC_VPS if hevc else kind in _H264_SLICES:
            if (third if hevc else second) & 0x80:  # This slice begins a picture.
                pictures += 1
                is_idr = kind in _HEVC_IDR if hevc else kind == _H264_IDR
                is_intra = is_idr or (kind == _HEVC_CRA if hevc else _slice_type(second) == _I)
                is_b = kind in _HEVC_UNREFERENCED if hevc else _slice_type(second) == _B
        elif kind in ((_HEVC_VPS, _HEVC_SPS, _HEVC_PPS) if hevc else (_H264_SPS, _H264_PPS)):
            unit = data[start : following - len(START_CODE)].rstrip(b"\0")
            parameter_sets += START_CODE + unit
            if kind == (_HEVC_SPS if hevc else _H264_SPS) and unit not in sequence_sets:
                sequence_sets.append(unit)
    return Units(pictures, is_intra, is_idr, is_b, tuple(sequence_sets), parameter_sets)


def _slice_type(first_byte: int) -> int:
    """In H.264 it follows the one bit that says macroblock 0, as an Exp-Golomb number."""
    bits = first_byte & 0x7F
    zeros = 7 - bits.bit_length()
    return ((bits >> max(0, 6 - 2 * zeros)) - 1) % 5
