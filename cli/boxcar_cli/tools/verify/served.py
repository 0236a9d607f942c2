"""Looking inside a served detector: through its steps on Triton, or by running its files in this process."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from boxcar import Detections, ServerError
from boxcar.contract import wire
from boxcar.results.detections import unpack
from boxcar.transport.address import KEY_VARIABLE, Access, Url
from boxcar_cli.tools.verify.reference import Reference, with_fields
from boxcar_server import ticket
from boxcar_server.arrays import Array
from boxcar_server.detector import Detector
from boxcar_server.ops.table import table_for
from boxcar_server.rules import rules_for
from boxcar_server.spec import Spec
from boxcar_server.stages.stage import CANDIDATES, TABLE, Tensors

SLOW_FRAME_S = 600
_GRPC_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
"""Like the client, it goes to the server itself whatever $http_proxy says."""
_NO_NMS = {"iou_threshold": "1.0"}
"""It is text, since not every version of Triton's client can send a fraction."""
_ROLES = ("preprocess", "backbone", "postprocess")
_PLACEMENT = ("placed_height", "placed_width", "top", "left")


class Inside(NamedTuple):
    """One frame's way through the server."""

    tensors: Tensors
    """All that can be seen, on the host, with FP16 widened."""
    candidates: Detections
    """No more than it may answer with."""
    kept: Detections
    half: bool
    """Its networks take and give FP16."""


class Window(Protocol):
    def look(self, frame: Array) -> Inside: ...


class InProcess:
    """For a fused detector whose folder is at hand: the same stages and engines that Triton runs."""

    def __init__(self, spec: Spec, folder: Path, reference: Reference) -> None:
        self._spec, self._detector, self._reference = spec, Detector(spec, folder), reference

    def look(self, frame: Array) -> Inside:
        tensors = {name: _on_host(value) for name, value in self._detector.trace([frame]).items()}
        candidates = self._reference.candidates(tensors)[: self._spec.limits.max_detections]
        del tensors[CANDIDATES]  # so that, as for an ensemble, a cap shows in the boxes that it costs
        return Inside(
            tensors, candidates, self._reference.kept(tensors), self._spec.tensor_dtype == "float16"
        )


class Steps:
    """An ensemble's private models, called one after another as Triton would."""

    def __init__(self, url: Url, name: str, info: wire.ModelInfo) -> None:
        self._url, self._name, self._info = url, name, info
        self._models: dict[str, str] = {}
        grpc = url.scheme.startswith("grpc")
        self._api: Any = tritonclient.grpc if grpc else tritonclient.http
        access = Access(os.environ.get(KEY_VARIABLE, "").strip(), {}, None)
        self._headers = access.all_headers("triton-grpc-protocol-" if grpc else "")
        self._deadline = {"client_timeout": SLOW_FRAME_S} if grpc else {}
        options = {"channel_args": _GRPC_OPTIONS} if grpc else {"network_timeout": SLOW_FRAME_S}
        self._triton = self._api.InferenceServerClient(
            url.authority() + url.path, ssl=url.uses_tls, **options
        )

    def close(self) -> None:
        self._triton.close()

    def can_be_called(self) -> bool:
        """A fused detector has no steps, a gateway may hide them, and a GPU's may refuse host tensors."""
        with contextlib.suppress(InferenceServerException, ServerError):
            names = self._step_names()
            if len(names) == len(_ROLES):
                self._models = dict(zip(_ROLES, names, strict=True))
                self.look(np.zeros((self._info.canvas.height, self._info.canvas.width, 3), np.uint8))
                return True
        return False

    def look(self, frame: Array) -> Inside:
        pixels = self._call("preprocess", {wire.IMAGES: frame[None]})
        tickets = pixels.pop(ticket.NAME)
        head = self._call("backbone", pixels)
        answers = (
            self._call("postprocess", {**head, ticket.NAME: tickets}, rules) for rules in (_NO_NMS, None)
        )
        candidates, kept = (unpack(answer, self._info, [frame.shape[:2]])[0] for answer in answers)
        tensors = {name: _on_host(array) for name, array in {**pixels, **head}.items()}
        tensors[TABLE] = self._table(tickets[0])
        return Inside(tensors, candidates, kept, any(array.dtype == np.float16 for array in head.values()))

    def _step_names(self) -> list[str]:
        options = {"as_json": True} if self._api is tritonclient.grpc else {}
        config = self._triton.get_model_config(self._name, headers=self._headers, **options, **self._deadline)
        steps = config.get("config", config).get("ensemble_scheduling", {}).get("step", ())
        return [step["model_name"] for step in steps]

    def _table(self, row: Array) -> Array:
        """The frame's table, with the place on the canvas that the first step gave it."""
        height, width = row[ticket.SIZE].tolist()
        table = table_for([(height, width)], rules_for({}, self._info), self._info.canvas)
        return with_fields(table, **dict(zip(_PLACEMENT, row[ticket.PLACEMENT], strict=True)))

    def _call(self, role: str, tensors: Tensors, rules: dict[str, str] | None = None) -> dict[str, Array]:
        inputs = [
            self._api.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
                array
            )
            for name, array in tensors.items()
        ]
        with self._explained(step := self._models[role]):
            result = self._triton.infer(
                step, inputs, parameters=rules, headers=self._headers, **self._deadline
            )
        response = result.get_response()
        if isinstance(response, dict):
            return {output["name"]: result.as_numpy(output["name"]) for output in response["outputs"]}
        return {output.name: result.as_numpy(output.name) for output in response.outputs}

    @contextlib.contextmanager
    def _explained(self, step: str) -> Iterator[None]:
        try:
            yield
        except (InferenceServerException, OSError) as error:
            raise ServerError(f"{self._url} failed to run {step}: {error}") from error


def _on_host(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_on_host, value))
    if value is None or isinstance(value, list):
        return value
    array = value if isinstance(value, np.ndarray) else value.get()
    return array.astype(np.float32) if array.dtype == np.float16 else array
