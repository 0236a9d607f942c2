"""Taking the tensors of an earlier step, without ever reading a stale one.

When Triton's CUDA pool is full, it gives a GPU output a buffer in its pinned pool, and the Python
backend then never fills that buffer. So where Triton has a pinned pool, a tensor that left one step
on the GPU and reaches the next on the host cannot be trusted, and its request is refused.

Triton's TensorRT backend makes no such check. There the last step takes the backbone's input too,
as a witness of where it lay.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boxcar import OverloadedError
from boxcar_server import ticket
from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.layout import backbone_tensors
from boxcar_server.spec import Spec
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.tensors import to_array


class Handover:
    def __init__(self, spec: Spec, config: Mapping[str, Any], metrics: Metrics) -> None:
        pixels, head = ({tensor.name for tensor in side} for side in backbone_tensors(spec))
        self._on_gpu, self._metrics = spec.device == "gpu", metrics
        self._witnesses = pixels if spec.backend == "tensorrt_plan" else set()
        self._from_python = self._witnesses or pixels | head
        self._trusts_host = not _triton_has_pinned_pool()
        # Triton runs a model's warm-up requests, whose inputs are on the host, before any other.
        self._warm_ups = sum(max(1, int(each.get("count", 1))) for each in config.get("model_warmup", ()))

    def tensors(self, request: Any) -> dict[str, Array]:
        """Those on the GPU are valid until `execute` returns. The tickets are on the host."""
        inputs = {tensor.name(): tensor for tensor in request.inputs()}
        if self._warm_ups:
            self._warm_ups -= 1
        elif self._on_gpu:
            self._check([name for name, tensor in inputs.items() if name != ticket.NAME and tensor.is_cpu()])
        tensors = {name: to_array(tensor) for name, tensor in inputs.items() if name not in self._witnesses}
        if ticket.NAME in tensors and not on_host(tensors[ticket.NAME]):
            tensors[ticket.NAME] = cupy().asnumpy(tensors[ticket.NAME])
        return tensors

    def _check(self, on_the_host: list[str]) -> None:
        self._metrics.add(host_inputs=len(on_the_host))
        if not self._trusts_host and self._from_python.intersection(on_the_host):
            raise OverloadedError(
                "the server is busy: Triton's CUDA memory pool is full, so a tensor between two steps "
                "was lost. Send the request again, "
                "or start Triton with the --cuda-memory-pool-byte-size that "
                "`boxcar doctor` gives and --pinned-memory-pool-byte-size=0, as `boxcar serve` does"
            )


def _triton_has_pinned_pool() -> bool:
    """It has one unless its command line says otherwise. A step's process is Triton's child."""
    command = Path(f"/proc/{os.getppid()}/cmdline").read_bytes()
    return re.findall(rb"\0--pinned-memory-pool-byte-size[=\0]([^\0]*)", command)[-1:] != [b"0"]
