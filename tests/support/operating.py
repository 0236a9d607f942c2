"""Operating a real server from a test: its command, its processes and plain calls to it."""

import contextlib
import http.client
import os
import re
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import psutil
import tritonclient.grpc as triton

from boxcar_build import build
from support.toy import toy_box, toy_frame

FREE_PORTS = ("--grpc-port=0", "--http-port=0", "--metrics-port=0")
ECHO_CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
instance_group { kind: KIND_CPU }
"""
ECHO_MODEL = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        inputs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", x)]) for x in inputs]
"""
GATE = """
import os, time

class TritonPythonModel(TritonPythonModel):
    def execute(self, requests):
        while os.path.exists({flag!r}):
            time.sleep(0.01)
        return super().execute(requests)
"""
ECHO_REQUEST = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [7]}]}'


def echo_repository(folder, *, config=ECHO_CONFIG, model=ECHO_MODEL):
    """A repository that Boxcar did not build."""
    (folder / "echo" / "1").mkdir(parents=True)
    (folder / "echo" / "config.pbtxt").write_text(config)
    (folder / "echo" / "1" / "model.py").write_text(model)
    return folder


def boxcar(*arguments):
    return [sys.executable, "-m", "boxcar_cli", *map(str, arguments)]


@contextlib.contextmanager
def running(command, *, environment=(), **options):
    """A command that ends in `boxcar serve`, once it has printed its URLs."""
    environment = {**os.environ, **dict(environment)}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **(pipes | options)) as process:
        try:
            printed = ""
            while "/metrics" not in printed:
                printed += (line := process.stdout.readline())
                assert line, (printed, process.communicate())
            grpc_url, http_url, metrics_url = re.findall(r"\w+://\S+", printed)
            yield SimpleNamespace(
                process=process,
                printed=printed,
                grpc_url=grpc_url,
                http_url=http_url,
                metrics_url=metrics_url,
            )
        finally:
            process.kill()


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def fetch(url, body=None, headers=()):
    """The status and text of a GET, or with a body a POST. The status is None if nothing listens."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        try:
            connection.request(
                "GET" if body is None else "POST", url.partition(parts.netloc)[2], body, dict(headers)
            )
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        except ConnectionError:
            return None, ""


def is_ready(server):
    return fetch(server.http_url + "/v2/health/ready")[0] == 200


def processes_of(pid, model):
    """The model's stubs, among the descendants of this process."""
    children = psutil.Process(pid).children(recursive=True)
    return [child for child in children if f"/{model}/1/model.py" in " ".join(child.cmdline())]


def gated_repository(model, folder, **spec_keys):
    """A detector whose real steps `held` can hold up."""
    build(model, folder, **{"device": "cpu", **spec_keys})
    for file in folder.glob("*/1/model.py"):
        file.write_text(file.read_text() + GATE.format(flag=str(folder / f".{file.parents[1].name}")))
    return folder


@contextlib.contextmanager
def held(repository, model):
    """Stands in for a step that cannot keep up, with no dependence on timing."""
    (flag := repository / f".{model}").touch()
    try:
        yield
    finally:
        flag.unlink()


def waiting_requests(server, model):
    pattern = rf'^nv_inference_pending_request_count{{model="{model}".*}} (\d+)'
    return int(re.search(pattern, fetch(server.metrics_url)[1], re.MULTILINE)[1])


def stock_client(server):
    """Unlike Boxcar's, it never retries."""
    return triton.InferenceServerClient(urlsplit(server.grpc_url).netloc)


def send(client, frames, **options):
    """A future of the result, for (B, H, W, 3) pixels or a list of files."""
    if isinstance(frames, list):
        model, array = "detector_encoded", np.array(frames, object)[:, None]
        tensor = triton.InferInput("encoded", array.shape, "BYTES")
    else:
        model, array, tensor = "detector", frames, triton.InferInput("images", frames.shape, "UINT8")
    future = Future()

    def finish(result, error):
        future.set_exception(error) if error else future.set_result(result)

    outputs = [triton.InferRequestedOutput(name) for name in ("detection_boxes", "detection_classes")]
    tensor.set_data_from_numpy(array)
    client.async_infer(model, [tensor], finish, outputs=outputs, client_timeout=120, **options)
    return future


def numbered_frame(number):
    """A batch of one toy frame, whose only object lies in the cell of this number."""
    return toy_frame((*divmod(number % 64, 8), number % 3, 1.0))[None]


def assert_answers_frame(result, number):
    assert result.as_numpy("detection_classes").tolist() == [[number % 3]]
    np.testing.assert_allclose(
        result.as_numpy("detection_boxes")[0], [toy_box(*divmod(number % 64, 8))], atol=0.1
    )


def write_certificate(folder):
    """tls.crt and tls.key, self-signed for 127.0.0.1."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
