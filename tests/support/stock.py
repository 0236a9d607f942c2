"""Calling a model with nothing but tritonclient."""

import contextlib
import subprocess
import time
from concurrent.futures import Future
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
from tritonclient import grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from boxcar_build.serving.endpoints import reserve
from boxcar_build.tritonserver import find_triton


def stock_client(server):
    """Unlike Boxcar's, it never retries."""
    return grpc.InferenceServerClient(urlsplit(server.grpc_url).netloc)


def tensor(name, array):
    made = grpc.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array)


def submit(client, model, inputs, *, outputs=None, timeout_us=None, **parameters):
    """A future of the outputs by name."""
    future = Future()

    def settle(result, error):
        if error:
            future.set_exception(error)
        else:
            future.set_result({out.name: result.as_numpy(out.name) for out in result.get_response().outputs})

    wanted = outputs and [grpc.InferRequestedOutput(name) for name in outputs]
    client.async_infer(
        model, inputs, settle, outputs=wanted, parameters=parameters, timeout=timeout_us, client_timeout=120
    )
    return future


def frames(client, *pixels, **options):
    return submit(client, "detector", [tensor("images", np.stack(pixels))], **options)


def files(client, *data, **options):
    return submit(client, "detector_encoded", [tensor("encoded", np.array(data, object)[:, None])], **options)


def frames_and_batches(client):
    """How many of each the first step has run."""
    steps = {model.name: model for model in client.get_inference_statistics().model_stats}
    step = steps.get("detector_fused") or steps["detector_preprocess"]
    return np.array([step.inference_count, step.execution_count])


@contextlib.contextmanager
def plain_triton(repository, scratch):
    """Triton on a repository as it is stored, with flags for nothing but its ports and its backends."""
    triton = find_triton()
    with reserve("127.0.0.1", grpc=0, http=0, metrics=0) as endpoints:
        command = [triton.binary, f"--model-repository={repository}"]
        command += [f"--backend-directory={triton.backend_directory(scratch)}"]
        command += [f"{name}={value}" for name, value in endpoints.flags().items()]
        server = SimpleNamespace(grpc_url=endpoints.url("grpc", endpoints.grpc))
        with subprocess.Popen(command, env=triton.environment()) as process:
            try:
                with stock_client(server) as client:
                    while not _is_ready(client):
                        assert process.poll() is None, "Triton did not start"
                        time.sleep(0.1)
                yield server
            finally:
                process.terminate()


def _is_ready(client):
    try:
        return client.is_server_ready()
    except InferenceServerException:
        return False
