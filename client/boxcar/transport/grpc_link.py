"""Triton's gRPC protocol, on tritonclient's messages and stubs."""

import functools
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import MAX_GRPC_MESSAGE_SIZE, service_pb2, service_pb2_grpc

from boxcar.contract import errors
from boxcar.transport.address import Access, Url
from boxcar.transport.failures import classify
from boxcar.transport.link import DTYPES, CudaHandle, Outputs, Request, time_left_s

_KINDS: dict[grpc.StatusCode, type[errors.BoxcarError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidInputError,
    grpc.StatusCode.UNAUTHENTICATED: errors.AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: errors.AuthenticationError,
    grpc.StatusCode.UNAVAILABLE: errors.UnavailableError,
    grpc.StatusCode.CANCELLED: errors.UnavailableError,  # we never cancel: it is a server shutting down
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.DeadlineExceededError,
}
_CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", MAX_GRPC_MESSAGE_SIZE),
    ("grpc.max_receive_message_length", MAX_GRPC_MESSAGE_SIZE),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Pings rare enough for Triton to allow. They also make gRPC drop a connection whose data goes
    # unacknowledged for the timeout, as when a node loses power.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.keepalive_timeout_ms", 10_000),
)
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
_RAW_INPUT_TAG = service_pb2.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER << 3 | 2


class GrpcLink:
    def __init__(self, url: Url, ip: str, access: Access) -> None:
        self._url = url
        self._metadata = tuple(access.all_headers("triton-grpc-protocol-").items()) or None
        options = (*_CHANNEL_OPTIONS, ("grpc.default_authority", url.authority()))
        target = f"{'ipv6' if ':' in ip else 'ipv4'}:{url.authority(ip)}"
        if url.uses_tls:
            trust = grpc.ssl_channel_credentials(access.ca_pem and access.ca_pem.encode())
            self._channel = grpc.secure_channel(target, trust, options)
        else:
            self._channel = grpc.insecure_channel(target, options)
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        self._infer_serialised = self._channel.unary_unary(
            "/inference.GRPCInferenceService/ModelInfer",
            response_deserializer=service_pb2.ModelInferResponse.FromString,
        )

    def config_parameters(self, model: str, deadline: float) -> dict[str, str]:
        answer = self._call(self._stub.ModelConfig, service_pb2.ModelConfigRequest(name=model), deadline)
        return {key: value.string_value for key, value in answer.config.parameters.items()}

    def model_names(self, deadline: float) -> list[str]:
        index = self._call(self._stub.RepositoryIndex, service_pb2.RepositoryIndexRequest(), deadline)
        return [model.name for model in index.models]

    def infer(self, request: Request, pieces: list[bytes | memoryview], deadline: float) -> Outputs:
        message = _all_but_the_input(request)
        answer = self._call(self._infer_serialised, b"".join([message, *pieces]), deadline)
        return {  # protobuf slices a field in C, but iterates over it until an IndexError
            output.name: np.ndarray(output.shape[:], DTYPES[output.datatype], raw)
            for output, raw in zip(answer.outputs[:], answer.raw_output_contents[:], strict=True)
        }

    def register(self, region: str, nbytes: int, cuda: CudaHandle | None, deadline: float) -> None:
        if cuda:
            message = service_pb2.CudaSharedMemoryRegisterRequest(
                name=region, raw_handle=cuda.raw, device_id=cuda.device_id, byte_size=nbytes
            )
            self._call(self._stub.CudaSharedMemoryRegister, message, deadline)
        else:
            message = service_pb2.SystemSharedMemoryRegisterRequest(
                name=region, key=f"/{region}", byte_size=nbytes
            )
            self._call(self._stub.SystemSharedMemoryRegister, message, deadline)

    def unregister(self, region: str, deadline: float, *, on_gpu: bool) -> None:
        if on_gpu:
            message = service_pb2.CudaSharedMemoryUnregisterRequest(name=region)
            self._call(self._stub.CudaSharedMemoryUnregister, message, deadline)
        else:
            message = service_pb2.SystemSharedMemoryUnregisterRequest(name=region)
            self._call(self._stub.SystemSharedMemoryUnregister, message, deadline)

    def region_names(self, deadline: float, *, on_gpu: bool) -> list[str]:
        if on_gpu:
            message = service_pb2.CudaSharedMemoryStatusRequest()
            return list(self._call(self._stub.CudaSharedMemoryStatus, message, deadline).regions)
        message = service_pb2.SystemSharedMemoryStatusRequest()
        return list(self._call(self._stub.SystemSharedMemoryStatus, message, deadline).regions)

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: Callable[..., Any], message: Any, deadline: float) -> Any:
        try:
            return method(message, timeout=time_left_s(deadline), metadata=self._metadata)
        except grpc.RpcError as error:
            kind = _KINDS.get(error.code(), errors.ServerError)
            raise classify(kind, error.details() or "", self._url) from error
        except ValueError as error:  # closed by another thread
            raise errors.BoxcarError(f"cannot call {self._url}: {error}") from error


@functools.lru_cache(maxsize=1024)
def _all_but_the_input(request: Request) -> bytes:
    """A serialised request, up to where its input's bytes begin.

    Joining the frames onto this copies them once. Through a protobuf field it takes three copies.
    """
    message = service_pb2.ModelInferRequest(model_name=request.model)
    tensor = message.inputs.add(name=request.input_name, datatype=request.datatype, shape=request.shape)
    for name in request.outputs:
        message.outputs.add(name=name)
    for name, value in request.parameters:
        setattr(message.parameters[name], _PARAMETER_FIELDS[type(value)], value)
    if request.region is None:
        return bytes(message.SerializeToString()) + _varint(_RAW_INPUT_TAG) + _varint(request.nbytes)
    tensor.parameters["shared_memory_region"].string_param = request.region
    tensor.parameters["shared_memory_byte_size"].int64_param = request.nbytes
    return bytes(message.SerializeToString())


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
