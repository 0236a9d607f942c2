"""Results to the host, only the rows in use.

A copy's size would be frozen in a CUDA graph, so a kernel writes straight into pinned host memory.
"""

from collections.abc import Sequence

from boxcar_server.arrays import Array
from boxcar_server.ops import cuda

_BLOCKS, _THREADS, _MOST_ARRAYS = 8, 256, 8


def download(arrays: Sequence[Array], pinned: Sequence[Array], counts: Array) -> None:
    """Copy the first `counts[b]` rows of each contiguous (B, K, ...) array, and all of a (B,) one."""
    transfers = [
        (
            array.data.ptr,
            target.ctypes.data,
            array.nbytes // len(array),
            array[0, :1].nbytes if array.ndim > 1 else 0,
        )
        for array, target in zip(arrays, pinned, strict=True)
    ]
    padded = cuda.struct("i8", transfers + [(0, 0, 0, 0)] * (_MOST_ARRAYS - len(transfers)))
    cuda.launch("download.download", (_BLOCKS, len(counts), len(transfers)), _THREADS, padded, counts)
