"""Encoded files to frames."""

import base64
import binascii
import re
from itertools import islice
from typing import NamedTuple

from PIL import Image

from boxcar import InvalidInputError
from boxcar.contract.images import open_image, upright_rgb
from boxcar_server.arrays import Array
from boxcar_server.spec.serving import Limits

JPEG_FORMATS = ("JPEG", "MPO")
_BASE64 = re.compile(rb"(data:[^,]{0,100},)?(?=[A-Za-z0-9+/_-]{24})")
"""Every format that we read has a byte outside that alphabet within its first 24."""
_SCAN = re.compile(rb"\xff\xda\x00(?:\x08\x01|\x0a\x02|\x0c\x03|\x0e\x04)")
_MOST_SCANS = 100
"""A scan of a few bytes can make a decoder visit every pixel."""


class ImageFile(NamedTuple):
    data: bytes
    header: Image.Image

    @property
    def pixels(self) -> int:
        return self.header.width * self.header.height

    def has_too_many_scans(self) -> bool:
        """This reads the whole file, so it is asked only before a decoder that takes several scans."""
        return self.header.format in JPEG_FORMATS and any(
            islice(_SCAN.finditer(self.data), _MOST_SCANS, None)
        )


def open_file(data: bytes, limits: Limits) -> ImageFile:
    """Check a raw or base64 file against the limits, without decoding its pixels."""
    text = _BASE64.match(data)
    size = len(data) * 3 // 4 if text else len(data)
    if size > limits.max_bytes:
        raise InvalidInputError(f"the file has {size:,} bytes, over the limit of {limits.max_bytes:,}")
    if text:
        try:
            data = base64.urlsafe_b64decode(data[text.end() :] + b"==")
        except binascii.Error as error:
            raise InvalidInputError(f"the file is neither an image nor whole base64: {error}") from error
    return ImageFile(data, open_image(data, max_pixels=limits.max_pixels))


def decode_file(file: ImageFile) -> Array:
    """An upright RGB frame, decoded on the CPU."""
    try:
        if file.has_too_many_scans():
            raise InvalidInputError(f"the JPEG has more than {_MOST_SCANS} scans; encoders write about 10")
        return upright_rgb(file.header)
    finally:
        file.header.close()  # This frees Pillow's own copy of the pixels.
