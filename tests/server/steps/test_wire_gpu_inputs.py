"""Which side of the bus tensors arrive on."""

import base64

import numpy as np
import pytest
from tritonclient import grpc
from tritonclient.utils import np_to_triton_dtype

from boxcar_server.arrays import cupy
from support.operating import counted, wait_until
from support.stock import frames, submit, tensor
from support.toy import toy_frame

pytestmark = pytest.mark.gpu
SCENE = toy_frame((1, 1, 0, 0.9), (5, 5, 2, 0.3))


@pytest.fixture
def ensemble(served, toy_model):
    server = served(toy_model, topology="ensemble", serving={"queue_delay_us": 30_000, "instances": 2})
    with grpc.InferenceServerClient(server.grpc_url.removeprefix("grpc://")) as client:
        yield server, client
        client.unregister_cuda_shared_memory()


def gpu_tensor(client, name, array, keep):
    keep.append(memory := cupy().cuda.Memory(array.nbytes))
    cupy().cuda.MemoryPointer(memory, 0).copy_from_host(array.ctypes.data, array.nbytes)
    handle = base64.b64encode(cupy().cuda.runtime.ipcGetMemHandle(memory.ptr))
    client.register_cuda_shared_memory(f"region{len(keep)}", handle, 0, array.nbytes)
    made = grpc.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_shared_memory(f"region{len(keep)}", array.nbytes)


def test_tensors_stay_on_the_gpu_between_steps_and_either_side_gives_the_same_answer(ensemble):
    server, client = ensemble

    def host_inputs_once_counted(frames_before):
        wait_until(lambda: counted(server, "boxcar_frames_total") > frames_before)
        return counted(server, "boxcar_host_inputs_total")

    warmed = host_inputs_once_counted(0), counted(server, "boxcar_frames_total")
    expected = frames(client, SCENE).result()
    assert host_inputs_once_counted(warmed[1]) == warmed[0]

    pixels = submit(client, "detector_preprocess", [tensor("images", SCENE[None])]).result()
    head = submit(client, "detector_backbone", [tensor("pixels", pixels["pixels"])]).result()
    keep = []
    requests = [
        [tensor("boxcar_table", pixels["boxcar_table"])]
        + [
            gpu_tensor(client, n, array, keep) if n in on_gpu else tensor(n, array)
            for n, array in head.items()
        ]
        for on_gpu in (head, (), ("rows",), ("prototypes",))
    ]
    for future in [submit(client, "detector_postprocess", inputs) for inputs in requests]:
        np.testing.assert_equal(future.result(), expected)
    wait_until(lambda: counted(server, "boxcar_host_inputs_total") == warmed[0] + 5)
