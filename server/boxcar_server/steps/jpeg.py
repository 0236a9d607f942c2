"""Batched JPEG decoding on the GPU, by nvJPEG through nvImageCodec."""

import contextlib
import functools
import io
import logging
import os
from collections.abc import Sequence
from typing import Any, ClassVar

from PIL import Image

from boxcar.contract.cuda import load_wheel_library
from boxcar.contract.images import turned_upright
from boxcar_server.arrays import Array, cupy
from boxcar_server.steps.files import JPEG_FORMATS, ImageFile

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_THREADS = 4

log = logging.getLogger(__name__)


class JpegDecoder:
    """Decodes on a stream, so later work there may read the frames without waiting.

    The GPU's JPEG engines get every file first, and the CUDA cores only those that the engines refuse.
    Given both at once, nvImageCodec leaves most of the work to the slower one.
    """

    _has_met_engines: ClassVar[bool] = False

    def __init__(self, stream: Any) -> None:
        load_wheel_library("nvjpeg")
        os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # It logs an error for each codec that we lack.
        from nvidia import nvimgcodec

        self._codec, self._stream, self._device = nvimgcodec, stream, cupy().cuda.Device().id
        self._parameters = nvimgcodec.DecodeParams(
            apply_exif_orientation=False, color_spec=nvimgcodec.ColorSpec.SRGB
        )
        Image.new("RGB", (640, 480)).save(blank := io.BytesIO(), "JPEG")
        sample = [nvimgcodec.CodeStream(blank.getvalue())]
        self._engines = None
        with contextlib.suppress(RuntimeError):
            engines = self._decoder(nvimgcodec.BackendKind.HW_GPU_ONLY)
            if self._run(engines, sample)[0] is not None:  # The first call also sets a decoder up.
                self._engines, JpegDecoder._has_met_engines = engines, True
        if self._engines is None:
            if self._has_met_engines:
                log.warning(
                    "a slot decodes JPEGs more slowly, since the GPU has no room for it on its engines"
                )
            self._run(self._cores, sample)

    def decode(self, files: Sequence[ImageFile]) -> list[Array | None]:
        """Upright (H, W, 3) views, valid while they are held; None for each file that is left to the CPU."""
        streams = {at: stream for at, file in enumerate(files) if (stream := self._accept(file)) is not None}
        images: dict[int, Any] = {}
        if streams and self._engines is not None:
            images = dict(zip(streams, self._run(self._engines, list(streams.values())), strict=True))
        if left := [at for at in streams if images.get(at) is None and not files[at].has_too_many_scans()]:
            images |= zip(left, self._run(self._cores, [streams[at] for at in left]), strict=True)
        return [_upright(images.get(at), file.header, self._device) for at, file in enumerate(files)]

    @functools.cached_property
    def _cores(self) -> Any:
        return self._decoder(self._codec.BackendKind.HYBRID_CPU_GPU)

    def _decoder(self, kind: Any) -> Any:
        return self._codec.Decoder(
            device_id=self._device,
            max_num_cpu_threads=_THREADS,
            backends=[self._codec.Backend(kind, 1.0, self._codec.LoadHintPolicy.IGNORE)],
            options=":fancy_upsampling=1",  # This interpolates colour as libjpeg does.
        )

    def _run(self, decoder: Any, streams: list[Any]) -> list[Any]:
        try:
            return list(decoder.decode(streams, params=self._parameters, cuda_stream=self._stream.ptr))
        except RuntimeError:
            return [None] * len(streams)

    def _accept(self, file: ImageFile) -> Any:
        """nvJPEG would fill in a truncated file without a word, so the last scan must have its end."""
        data, header = file
        if header.format not in JPEG_FORMATS or header.mode not in ("RGB", "L"):
            return None
        end = data.rfind(_END_OF_IMAGE)
        if end < 0 or data.find(_START_OF_SCAN, end) >= 0:
            return None
        try:
            stream = self._codec.CodeStream(data)
            return stream if (stream.width, stream.height) == header.size else None
        except RuntimeError:
            return None


def jpeg_decoder(stream: Any) -> JpegDecoder | None:
    try:
        return JpegDecoder(stream)
    except (ImportError, RuntimeError) as error:
        log.warning("JPEGs will be decoded on the CPU, since nvImageCodec cannot start: %s", error)
        return None


def _upright(image: Any, header: Image.Image, device: int) -> Array | None:
    if image is None or tuple(image.shape) != (header.height, header.width, 3):
        return None
    # `cupy.asarray` would wait for the stream, partly with the interpreter's lock held.
    cp, layout = cupy(), image.__cuda_array_interface__
    strides = layout.get("strides") or (3 * header.width, 3, 1)
    memory = cp.cuda.UnownedMemory(layout["data"][0], header.height * strides[0], image, device)
    return turned_upright(
        cp.ndarray(layout["shape"], "uint8", cp.cuda.MemoryPointer(memory, 0), strides), header
    )
