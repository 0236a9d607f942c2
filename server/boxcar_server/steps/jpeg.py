"""Batched JPEG decoding on the GPU, by nvJPEG through nvImageCodec."""

import io
import os
from collections.abc import Sequence
from typing import Any

from PIL import Image

from boxcar.contract.cuda import load_wheel_library
from boxcar.contract.images import turned_upright
from boxcar_server.arrays import Array, cupy

JPEG_FORMATS = ("JPEG", "MPO")
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_THREADS = 4


class JpegDecoder:
    """Decodes on a stream, so later work there may read the frames without waiting."""

    def __init__(self, stream: Any) -> None:
        load_wheel_library("nvjpeg")
        os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # it logs an error for each codec that we lack
        from nvidia import nvimgcodec as codec

        self._stream = stream
        self._decoder = codec.Decoder(
            device_id=cupy().cuda.Device().id,
            max_num_cpu_threads=_THREADS,
            backends=[
                # By default the GPU's JPEG engines would leave part of each batch to the slower decoder.
                codec.Backend(codec.BackendKind.HW_GPU_ONLY, 1.0, codec.LoadHintPolicy.IGNORE),
                codec.Backend(codec.BackendKind.HYBRID_CPU_GPU),
            ],
            options=":fancy_upsampling=1",  # interpolates colour as libjpeg does
        )
        self._open = codec.CodeStream
        self._parameters = codec.DecodeParams(apply_exif_orientation=False, color_spec=codec.ColorSpec.SRGB)
        sample = io.BytesIO()
        Image.new("RGB", (640, 480)).save(sample, "JPEG")
        self.decode([(sample.getvalue(), Image.open(sample))])  # the first call sets the decoder up

    def decode(self, files: Sequence[tuple[bytes, Image.Image]]) -> list[Array | None]:
        """Upright (H, W, 3) views, valid while they are held; None for each file that is left to the CPU."""
        frames: list[Array | None] = [None] * len(files)
        streams = {
            index: stream for index, file in enumerate(files) if (stream := self._accept(*file)) is not None
        }
        if not streams:
            return frames
        try:
            images = self._decoder.decode(
                list(streams.values()), params=self._parameters, cuda_stream=self._stream.ptr
            )
        except RuntimeError:
            return frames
        for index, image in zip(streams, images, strict=True):
            header = files[index][1]
            if image is not None and tuple(image.shape) == (header.height, header.width, 3):
                with self._stream:
                    frames[index] = turned_upright(cupy().asarray(image), header)
        return frames

    def _accept(self, data: bytes, header: Image.Image) -> Any:
        """nvJPEG would fill in a truncated file without a word, so the last scan must have its end."""
        if header.format not in JPEG_FORMATS or header.mode not in ("RGB", "L"):
            return None
        if data.rfind(_END_OF_IMAGE) < data.rfind(_START_OF_SCAN):
            return None
        try:
            stream = self._open(data)
            return stream if (stream.width, stream.height) == header.size else None
        except RuntimeError:
            return None
