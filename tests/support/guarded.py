"""Which groups of endpoints answer, over both protocols.

Run as a program, inside a network namespace of its own, it serves on all addresses and prints that.
"""

import contextlib
import fcntl
import json
import socket
import struct
import sys
from concurrent.futures import Future

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from boxcar_build import serve
from support.operating import fetch
from support.repositories import ECHO_REQUEST
from support.stock import stock_client

HTTP_CALLS = {
    "health": [("/v2/health/ready", None), ("/v2/health/live", None)],
    "config": [("/v2/models/echo/config", None), ("/v2/models/echo", None)],
    "inference": [("/v2/models/echo/infer", ECHO_REQUEST), ("/v2/models/echo/generate", '{"x": 7.0}')],
    "model-control": [("/v2/repository/index", ""), ("/v2/repository/models/echo/load", "")],
    "shared-memory": [("/v2/systemsharedmemory/status", None), ("/v2/cudasharedmemory/status", None)],
    "trace": [("/v2/trace/setting", None)],
    "logging": [("/v2/logging", None)],
}


def answering(server, key=None):
    """The groups that answer. Each must treat all its calls alike, over HTTP and gRPC."""
    headers = {"boxcar-key": key} if key else {}
    with stock_client(server) as client:
        grpc_calls = _grpc_calls(client, {f"triton-grpc-protocol-{name}": key for name in headers})
        for group, calls in HTTP_CALLS.items():
            replies = [fetch(server.http_url + path, body, headers)[1] for path, body in calls]
            replies += map(_error_of, grpc_calls[group])
            (refused,) = {"restricted" in reply for reply in replies}
            if not refused:
                yield group


def _grpc_calls(client, headers):
    inputs = [triton.InferInput("x", [1], "FP32").set_data_from_numpy(np.float32([7]))]

    def stream():
        reply = Future()
        client.start_stream(lambda result, error: reply.set_result(error), headers=headers)
        with contextlib.suppress(InferenceServerException):  # the refusal may come before the request
            client.async_stream_infer("echo", inputs)
        error = reply.result(60)
        client.stop_stream()
        if error:
            raise error

    return {
        "health": [lambda: client.is_server_ready(headers)],
        "config": [lambda: client.get_model_config("echo", headers=headers)],
        "inference": [lambda: client.infer("echo", inputs, headers=headers), stream],
        "model-control": [
            lambda: client.load_model("echo", headers),
            lambda: client.unload_model("echo", headers),
        ],
        "shared-memory": [lambda: client.get_system_shared_memory_status(headers=headers)],
        "trace": [lambda: client.get_trace_settings(headers=headers)],
        "logging": [lambda: client.get_log_settings(headers)],
    }


def _error_of(call):
    try:
        call()
    except InferenceServerException as error:
        return str(error)
    return ""


if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
    options = json.loads(sys.argv[2])
    with serve(sys.argv[1], host="0.0.0.0", **options) as server:
        print(json.dumps([list(answering(server, key)) for key in (None, options.get("api_key"))]))
