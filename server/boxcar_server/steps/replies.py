"""Each request gets exactly one response, which may be sent after `execute` has returned."""

import os
import threading
import traceback
from collections.abc import Mapping
from typing import Any

import triton_python_backend_utils as triton

from boxcar import InvalidInputError, OverloadedError
from boxcar_server.arrays import Array, is_cuda_error
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.tensors import to_tensor

_LAST_ANSWER_S = 0.2


class Reply:
    """Only the first call of `send` or `fail` counts. With no response, or two, Triton could not unload."""

    def __init__(self, request: Any, metrics: Metrics) -> None:
        self._sender, self._metrics = request.get_response_sender(), metrics
        self._requested, self._is_returned = request.requested_output_names(), False
        self.response: Any = None
        """For `execute` to return, after `return_from_execute`."""
        metrics.add(requests_in_flight=1)

    def return_from_execute(self) -> None:
        """Keep the response, which then reaches Triton sooner. It has to be made before `execute` returns."""
        self._is_returned = True

    def send(self, outputs: Mapping[str, Array]) -> None:
        # Triton 2.51 would free the other outputs without the interpreter's lock, which can crash the step.
        tensors = [to_tensor(name, array) for name, array in outputs.items() if name in self._requested]
        self._respond(triton.InferenceResponse(tensors))

    def fail(self, error: Exception) -> None:
        if self._sender is None:
            return
        codes, message = triton.TritonError, str(error)
        if isinstance(error, InvalidInputError):
            self._metrics.add(refused_requests=1)
            code = codes.INVALID_ARG
        elif isinstance(error, OverloadedError):
            code = codes.UNAVAILABLE
        elif isinstance(error, MemoryError):
            code, message = codes.UNAVAILABLE, f"the server is out of memory: {error}"
        elif is_cuda_error(error):
            # Most CUDA errors stick to their process. Ending it turns the server's health red.
            triton.Logger.log_error(f"a step stops after a CUDA error: {error}")
            threading.Timer(_LAST_ANSWER_S, os._exit, [1]).start()
            code, message = codes.UNAVAILABLE, f"the GPU failed: {error}"
        else:
            triton.Logger.log_error("".join(traceback.format_exception(error)))
            code, message = codes.INTERNAL, f"{type(error).__name__}: {error}"
        text = message.encode(errors="replace").decode()
        self._respond(triton.InferenceResponse(error=triton.TritonError(text, code)))

    def _respond(self, response: Any) -> None:
        sender, self._sender = self._sender, None
        if sender is None:
            return
        try:
            if self._is_returned:
                self.response = response
            else:
                sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        except triton.TritonModelException as error:  # Triton has told the client itself.
            triton.Logger.log_warn(f"a response could not be delivered: {error}")
        finally:
            self._metrics.add(requests_in_flight=-1)
