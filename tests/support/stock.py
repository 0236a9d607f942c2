"""Calling a model with nothing but tritonclient."""

from concurrent.futures import Future
from urllib.parse import urlsplit

import numpy as np
from tritonclient import grpc
from tritonclient.utils import np_to_triton_dtype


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
