"""A Triton Python model that takes frames and does nothing with them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: Sequence[Any]) -> list[Any]:
        nothing = np.zeros((1, 1), np.int32)
        return [triton.InferenceResponse([triton.Tensor("count", nothing)]) for _ in requests]
