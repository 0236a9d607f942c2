"""A DETR's weights, under one set of names whichever release of `transformers` saved them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from boxcar.contract.errors import InvalidInputError

_RENAMES = (
    (r"^model\.backbone\.(conv_encoder\.)?model\.", "resnet."),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.fc", ".fc"),
    (r"^model\.(backbone\.)?position_embedding\.", "positions."),
    # These turn the ResNet of `transformers` into that of `timm`.
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    *((rf"encoder\.stages\.{n}\.layers", f"layer{n + 1}") for n in range(4)),
    *((rf"layer\.{n}\.convolution", f"conv{n + 1}") for n in range(3)),
    *((rf"layer\.{n}\.normalization", f"bn{n + 1}") for n in range(3)),
)
_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "BF16": "<u2"}


def read_weights(files: Sequence[Path]) -> dict[str, NDArray[np.float32]]:
    weights: dict[str, NDArray[np.float32]] = {}
    for file in files:
        try:
            tensors = safetensors.deserialize(file.read_bytes())  # type: ignore[no-untyped-call]
        except (safetensors.SafetensorError, OSError) as error:
            raise InvalidInputError(
                f"{file} is not a whole safetensors file ({error}). Download or save it again; in a Git "
                "clone, run `git lfs pull`."
            ) from error
        weights |= {_renamed(name): _floats(each) for name, each in tensors if each["dtype"] in _FLOATS}
    return weights


def _renamed(name: str) -> str:
    for old, new in _RENAMES:
        name = re.sub(old, new, name)
    return name


def _floats(tensor: dict[str, Any]) -> NDArray[np.float32]:
    values = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]]).reshape(tensor["shape"])
    if tensor["dtype"] == "BF16":  # These are the upper halves of FP32 numbers.
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)
