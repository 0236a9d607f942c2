"""JPEGs on the CUDA cores, through nvImageCodec. A few CPU threads undo their Huffman coding."""

import os
from collections.abc import Sequence
from typing import Any

from PIL import Image

from boxcar_server.arrays import Array, cupy
from boxcar_server.steps.files import ImageFile

_THREADS = 4


class Cores:
    def __init__(self, stream: Any) -> None:
        os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # It logs an error for each codec that we lack.
        from nvidia import nvimgcodec as codec

        self._codec, self._stream, self._device = codec, stream, cupy().cuda.Device().id
        self._parameters = codec.DecodeParams(apply_exif_orientation=False, color_spec=codec.ColorSpec.SRGB)
        self._decoder = codec.Decoder(
            device_id=self._device,
            max_num_cpu_threads=_THREADS,
            backends=[codec.Backend(codec.BackendKind.HYBRID_CPU_GPU, 1.0, codec.LoadHintPolicy.IGNORE)],
            options=":fancy_upsampling=1",  # This interpolates colour as libjpeg does.
        )

    def decode(self, files: Sequence[ImageFile]) -> list[Array | None]:
        """Return (H, W, 3) frames as they are stored, and None for each file that is refused."""
        streams = {at: stream for at, file in enumerate(files) if (stream := self._parse(file)) is not None}
        images = dict(zip(streams, self._run(list(streams.values())), strict=True)) if streams else {}
        return [self._as_array(images.get(at), file.header) for at, file in enumerate(files)]

    def _parse(self, file: ImageFile) -> Any:
        try:
            stream = self._codec.CodeStream(file.data)
            return stream if (stream.width, stream.height) == file.header.size else None
        except RuntimeError:
            return None

    def _run(self, streams: list[Any]) -> list[Any]:
        try:
            return list(self._decoder.decode(streams, params=self._parameters, cuda_stream=self._stream.ptr))
        except RuntimeError:
            return [None] * len(streams)

    def _as_array(self, image: Any, header: Image.Image) -> Array | None:
        if image is None or tuple(image.shape) != (header.height, header.width, 3):
            return None
        # `cupy.asarray` would wait for the stream, partly with the interpreter's lock held.
        cp, layout = cupy(), image.__cuda_array_interface__
        strides = layout.get("strides") or (3 * header.width, 3, 1)
        memory = cp.cuda.UnownedMemory(layout["data"][0], header.height * strides[0], image, self._device)
        return cp.ndarray(layout["shape"], "uint8", cp.cuda.MemoryPointer(memory, 0), strides)
