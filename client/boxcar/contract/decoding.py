"""Packets to upright RGB frames on the CPU, in the same way for the client and the server."""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from boxcar.contract.images import MAX_PIXELS, check_pixels
from boxcar.contract.packets import Coding

_ROTATIONS = cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE


def open_decoder(coding: Coding, *, max_pixels: int = MAX_PIXELS, threads: int = 1) -> av.VideoCodecContext:
    """Return a decoder of Annex B packets. Each further thread holds one more frame back."""
    decoder: Any = av.CodecContext.create("hevc" if coding.hevc else "h264", "r")
    decoder.colorspace, decoder.color_range = coding.colorspace, coding.color_range
    decoder.thread_type, decoder.thread_count = "AUTO", threads
    decoder.options = {"max_pixels": str(max_pixels)}
    return decoder  # type: ignore[no-any-return]


def decode(decoder: av.VideoCodecContext, data: bytes | None, stamp: int = 0) -> list[av.VideoFrame]:
    """Return the frames that are now due, each with its packet's stamp as `pts`. None flushes."""
    if data is None:
        frames = decoder.decode(None)
        decoder.flush_buffers()
        return frames
    packet = av.Packet(len(data))  # FFmpeg reads past a packet's end, and pads only those that it makes.
    packet.update(data)
    packet.pts = stamp
    return decoder.decode(packet)


def upright_pixels(frame: av.VideoFrame, coding: Coding, converter: VideoReformatter) -> NDArray[np.uint8]:
    """Return (H, W, 3) RGB as a player shows it. OpenCV turns it several times faster than NumPy."""
    width = max(1, round(frame.width * coding.pixel_aspect))
    check_pixels(frame.height, width, max_pixels=MAX_PIXELS)
    pixels = converter.reformat(frame, width, format="rgb24", threads=1).to_ndarray()
    pixels = pixels[::-1] if coding.mirrored else pixels
    turned = cv2.rotate(pixels, _ROTATIONS[coding.turns % 4 - 1]) if coding.turns % 4 else pixels
    return np.ascontiguousarray(turned, np.uint8)


def suits_hardware(frame: av.VideoFrame, coding: Coding) -> bool:
    """Whether the video decoders of NVIDIA's GPUs since Turing all take a stream that has such frames."""
    formats = ("yuv420p", "yuvj420p", *(["yuv420p10le", "yuv420p12le"] if coding.hevc else []))
    least, most = (144, 8192) if coding.hevc else (64, 4096)
    fits = all(least <= side <= most and side % 2 == 0 for side in (frame.height, frame.width))
    return fits and frame.format.name in formats and not frame.interlaced_frame
