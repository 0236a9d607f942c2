"""Triton's HTTP protocol with binary tensors.

Connections are urllib3's, because those of tritonclient's own HTTP client belong to one thread.
"""

import base64
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
import urllib3

from boxcar.contract import errors
from boxcar.transport.address import Access, Url
from boxcar.transport.failures import classify
from boxcar.transport.link import CONNECT_TIMEOUT_S, DTYPES, CudaHandle, Outputs, Request, time_left_s

_JSON_LENGTH = "Inference-Header-Content-Length"
_IDLE_CONNECTIONS = 256
_KINDS: dict[int, type[errors.BoxcarError]] = {
    400: errors.InvalidInputError,
    401: errors.AuthenticationError,
    403: errors.AuthenticationError,
    413: errors.InvalidInputError,
    502: errors.UnavailableError,  # a proxy's word for it
    503: errors.UnavailableError,
    504: errors.DeadlineExceededError,
}


class HttpLink:
    def __init__(self, url: Url, ip: str, access: Access) -> None:
        self._url = url
        self._headers = {"host": url.authority(), **access.all_headers()}
        self._pool: urllib3.HTTPConnectionPool
        if url.uses_tls:
            self._pool = urllib3.HTTPSConnectionPool(
                ip, url.port, maxsize=_IDLE_CONNECTIONS, server_hostname=url.host, ca_cert_data=access.ca_pem
            )
        else:
            self._pool = urllib3.HTTPConnectionPool(ip, url.port, maxsize=_IDLE_CONNECTIONS)

    def config_parameters(self, model: str, deadline: float) -> dict[str, str]:
        config = self._json("GET", f"models/{quote(model, safe='')}/config", None, deadline)
        return {key: value["string_value"] for key, value in config.get("parameters", {}).items()}

    def model_names(self, deadline: float) -> list[str]:
        return [model["name"] for model in self._json("POST", "repository/index", {}, deadline)]

    def infer(self, request: Request, pieces: list[bytes | memoryview], deadline: float) -> Outputs:
        head = _all_but_the_input(request)
        path = f"models/{quote(request.model, safe='')}/infer"
        answer = self._call("POST", path, [head, *pieces], {_JSON_LENGTH: str(len(head))}, deadline)
        if _JSON_LENGTH not in answer.headers:
            raise errors.ServerError(f"{self._url} answered without {_JSON_LENGTH}; does a proxy drop it?")
        return _tensors(answer.data, int(answer.headers[_JSON_LENGTH]))

    def register(self, region: str, nbytes: int, cuda: CudaHandle | None, deadline: float) -> None:
        where: dict[str, Any] = {"key": f"/{region}", "offset": 0}
        if cuda:
            where = {"raw_handle": {"b64": base64.b64encode(cuda.raw).decode()}, "device_id": cuda.device_id}
        path = f"{_memory_api(on_gpu=cuda is not None)}/region/{region}/register"
        self._json("POST", path, {**where, "byte_size": nbytes}, deadline)

    def unregister(self, region: str, deadline: float, *, on_gpu: bool) -> None:
        self._json("POST", f"{_memory_api(on_gpu=on_gpu)}/region/{region}/unregister", None, deadline)

    def region_names(self, deadline: float, *, on_gpu: bool) -> list[str]:
        regions = self._json("GET", f"{_memory_api(on_gpu=on_gpu)}/status", None, deadline)
        return [region["name"] for region in regions]

    def close(self) -> None:
        self._pool.close()

    def _json(self, method: str, path: str, message: dict[str, Any] | None, deadline: float) -> Any:
        body = [] if message is None else [json.dumps(message).encode()]
        answer = self._call(method, path, body, {}, deadline)
        try:
            return json.loads(answer.data or "{}")
        except ValueError as error:
            raise errors.ServerError(f"{self._url} is not Triton: its answer is not JSON") from error

    def _call(
        self,
        method: str,
        path: str,
        body: Sequence[bytes | memoryview],
        headers: dict[str, str],
        deadline: float,
    ) -> urllib3.BaseHTTPResponse:
        try:
            answer = self._pool.urlopen(
                method,
                f"{self._url.path}/v2/{path}",
                body=body,  # type: ignore[arg-type]
                headers={**self._headers, **headers, "content-length": str(sum(map(len, body)))},
                timeout=urllib3.Timeout(total=time_left_s(deadline), connect=CONNECT_TIMEOUT_S),
                retries=False,
            )
        except urllib3.exceptions.HTTPError as error:
            late = isinstance(error, urllib3.exceptions.ReadTimeoutError)
            kind = errors.DeadlineExceededError if late else errors.UnavailableError
            raise classify(kind, str(error.__cause__ or error), self._url) from error
        if answer.status != 200:
            raise classify(_KINDS.get(answer.status, errors.ServerError), _complaint(answer), self._url)
        return answer


def _tensors(body: bytes, json_length: int) -> Outputs:
    """The tensors' bytes follow the JSON that lists them, in its order."""
    tensors: Outputs = {}
    start = json_length
    for output in json.loads(body[:json_length])["outputs"]:
        tensors[output["name"]] = np.ndarray(output["shape"], DTYPES[output["datatype"]], body, start)
        start += output["parameters"]["binary_data_size"]
    return tensors


def _memory_api(*, on_gpu: bool) -> str:
    return "cudasharedmemory" if on_gpu else "systemsharedmemory"


def _complaint(answer: urllib3.BaseHTTPResponse) -> str:
    try:
        return str(answer.json()["error"])
    except (ValueError, KeyError, TypeError):  # a proxy's page
        return f"HTTP {answer.status} {answer.reason}"


def _all_but_the_input(request: Request) -> bytes:
    where: dict[str, Any] = {"binary_data_size": request.nbytes}
    if request.region:
        where = {"shared_memory_region": request.region, "shared_memory_byte_size": request.nbytes}
    tensor = {"name": request.input_name, "datatype": request.datatype, "shape": request.shape}
    message = {
        "inputs": [{**tensor, "parameters": where}],
        "outputs": [{"name": name, "parameters": {"binary_data": True}} for name in request.outputs],
        "parameters": dict(request.parameters),
    }
    return json.dumps(message).encode()
