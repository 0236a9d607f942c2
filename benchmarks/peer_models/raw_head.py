"""The usual Triton model: FP32 pixels in, the FP32 head out, from Boxcar's engine under a CUDA graph."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from boxcar_server.arrays import Array, cupy
from boxcar_server.runtime.engine import batch_buckets
from boxcar_server.runtime.graphs import capture
from boxcar_server.runtime.memory import copy_into, copy_to, pinned
from boxcar_server.runtime.networks import load_network
from boxcar_server.spec import BACKBONE, SPEC_FILE, Spec
from boxcar_server.spec.file import read_spec


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        folder = Path(json.loads(args["model_config"])["parameters"]["networks"]["string_value"])
        spec = read_spec(folder / SPEC_FILE)
        self._run = GraphedEngine(spec, folder) if spec.device == "gpu" else on_cpu(spec, folder)

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        parts = [request.inputs()[0].as_numpy() for request in requests]
        head, responses, stop = self._run(parts), [], 0
        for part in parts:
            start, stop = stop, stop + len(part)
            tensors = [triton.Tensor(name, array[start:stop]) for name, array in head.items()]
            responses.append(triton.InferenceResponse(tensors))
        return responses


def on_cpu(spec: Spec, folder: Path) -> Callable[[Sequence[Array]], Mapping[str, Array]]:
    network = load_network(spec, folder, BACKBONE)
    return lambda parts: network({"pixels": np.concatenate(parts)})


class GraphedEngine:
    def __init__(self, spec: Spec, folder: Path) -> None:
        most, network = spec.limits.max_batch, spec.networks[BACKBONE]
        self._stream, self._dtype = cupy().cuda.Stream(non_blocking=True), spec.tensor_dtype
        self._head = {name: pinned((most, *shape), "float32") for name, shape in network.outputs.items()}
        with self._stream:
            self._engine = load_network(spec, folder, BACKBONE)
            self._pixels = cupy().zeros((most, *network.inputs["pixels"]), "float32")
            self._graphs = {
                size: capture(functools.partial(self._enqueue, size)) for size in batch_buckets(most)
            }

    def __call__(self, parts: Sequence[Array]) -> dict[str, Array]:
        with self._stream:
            count = 0
            for part in parts:
                copy_into(self._pixels, count, part)
                count += len(part)
            graph, head = self._graphs[min(size for size in self._graphs if size >= count)]
            graph.launch(self._stream)
            for name, array in head.items():
                copy_to(self._head[name].ctypes.data, array[:count])
            self._stream.synchronize()
        return self._head

    def _enqueue(self, size: int) -> dict[str, Array]:
        head = self._engine({"pixels": self._pixels[:size].astype(self._dtype)})
        return {name: array.astype("float32") for name, array in head.items()}
