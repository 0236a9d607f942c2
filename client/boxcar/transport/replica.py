"""One server address: what it serves, and the fastest way to hand it an input."""

import contextlib
import functools
from typing import Literal, get_args

from boxcar.contract import packets, wire
from boxcar.contract.cuda import cupy
from boxcar.contract.errors import (
    BoxcarError,
    DeadlineExceededError,
    InvalidInputError,
    ModelNotFoundError,
    UnavailableError,
)
from boxcar.transport.address import Access, Url
from boxcar.transport.batches import Answer
from boxcar.transport.by_reference import ReferenceRoute, Segments
from boxcar.transport.failures import UnknownRegionError
from boxcar.transport.gpu_frames import GpuFrame
from boxcar.transport.link import Link, Outputs, Request
from boxcar.transport.options import Question
from boxcar.transport.payloads import Payload, PixelPayload
from boxcar.transport.region_pool import RegionPool
from boxcar.transport.regions import Region

Transport = Literal["auto", "raw", "shm", "cuda_shm", "jpeg", "packets"]
TRANSPORTS: tuple[Transport, ...] = get_args(Transport)

_OTHER_MODELS = wire.ENCODED_SUFFIX, "_by_reference"

_parse_info = functools.lru_cache(maxsize=16)(wire.info_from_json)
"""Replicas of one model share one object, so that `is` compares them."""


def checked_transport(name: str, value: str) -> Transport:
    """`name` is the argument or the flag that gave it."""
    if value not in TRANSPORTS:
        raise InvalidInputError(f"{name} must be one of {', '.join(TRANSPORTS)}, got {value!r}")
    return value


class Replica:
    def __init__(
        self, url: Url, ip: str, *, name: str, access: Access, transport: Transport, segments: Segments
    ) -> None:
        self.url = url
        self.info: wire.ModelInfo | None = None
        """None while it is taken to be down."""
        self._name = name
        self._transport = "auto" if transport == "packets" else transport
        """For what is not video."""
        self._link = _open_link(url, ip, access)
        self._pools: dict[int | None, RegionPool] = {None: RegionPool(self._link)}
        """By GPU; None is system memory."""
        self.references = ReferenceRoute(self._link, name, segments)

    def read_info(self, deadline: float) -> wire.ModelInfo:
        try:
            published = self._link.config_parameters(self._name, deadline)
            if self._name.endswith(_OTHER_MODELS):  # these publish the same as their detector
                self._link.config_parameters(self._name + wire.ENCODED_SUFFIX, deadline)
        except ModelNotFoundError as error:
            raise self._no_detector(deadline) from error
        except DeadlineExceededError as error:
            raise UnavailableError(f"{self.url} does not answer; is a server running there?") from error
        if wire.INFO_PARAMETER not in published:
            raise self._no_detector(deadline)
        info = _parse_info(published[wire.INFO_PARAMETER])
        if self._transport == "auto" and info is not self.info:
            self.references.discover(deadline)
        self.info = info
        return info

    def infer(self, payload: Payload, question: Question, deadline: float) -> list[Answer]:
        if self._transport == "jpeg" and isinstance(payload, PixelPayload):
            payload = payload.as_jpeg()
        every_row = range(payload.shape[0])
        if not isinstance(payload, PixelPayload):
            return [Answer(every_row, self._infer_tensor(payload, question, deadline))]
        refusal = None
        if self.references.is_open and not isinstance(payload.frames[0], GpuFrame):
            try:
                if outputs := self.references.infer(payload, question, deadline):
                    return [Answer(every_row, outputs)]
            except (UnavailableError, DeadlineExceededError):
                raise
            except BoxcarError as error:
                refusal = error.with_traceback(None)  # its frames would keep the segment alive
        answers = [
            Answer(rows, self._infer_tensor(part, question, deadline)) for rows, part in payload.by_size()
        ]
        if refusal:  # the same frames got through another way, so the fault was the route's
            self.references.close_for_a_while(refusal)
        return answers

    def ship(
        self, process: int, shipment: packets.Shipment, question: Question, deadline: float
    ) -> tuple[packets.Report, Outputs]:
        """Send packets to one of the server's decoding processes."""
        model, content = packets.model_name(self._name, process), packets.pack(shipment)
        parameters, outputs = question.parameters, (*question.outputs, packets.REPORT)
        request = Request(
            model, packets.INPUT, "UINT8", (len(content),), len(content), parameters, outputs, None
        )
        answer = self._link.infer(request, [content], deadline)
        return packets.report_from_json(answer.pop(packets.REPORT).tobytes()), answer

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()
        self._link.close()

    def _infer_tensor(self, payload: Payload, question: Question, deadline: float) -> Outputs:
        model = self._name + payload.model_suffix
        request = functools.partial(
            Request, model, payload.input_name, payload.datatype, payload.shape, payload.nbytes, *question
        )
        while shared := self._take_region(payload, deadline):
            pool, region = shared
            try:
                region.fill(payload)
                outputs = self._link.infer(request(region.name), [], deadline)
            except UnknownRegionError as error:
                pool.forget(region, error)
                continue
            except BaseException:
                pool.put_back(region)  # Triton would not let go of it while it still reads
                raise
            pool.put_back(region)
            return outputs
        return self._link.infer(request(None), payload.pieces(), deadline)

    def _take_region(self, payload: Payload, deadline: float) -> tuple[RegionPool, Region] | None:
        """None if the input is to travel in the request."""
        if self._transport in ("raw", "jpeg"):
            return None
        for pool in self._pools_for(payload, deadline):
            if region := pool.take(payload.nbytes, deadline):
                return pool, region
        if self._transport == "auto":
            return None
        raise BoxcarError(
            f"cannot share memory with {self.url}: it must run on this machine and allow shared memory."
            f' transport="auto" works without ({pool.refusal})'
        )

    def _pools_for(self, payload: Payload, deadline: float) -> list[RegionPool]:
        """Fastest first."""
        system = self._pools[None]
        if not isinstance(payload, PixelPayload) or self._transport == "shm":
            return [system]
        frame = payload.frames[0]
        if self._transport == "cuda_shm":
            device_id = frame.device_id if isinstance(frame, GpuFrame) else cupy().cuda.Device().id
            return [self._gpu_pool(device_id)]
        # A CUDA handle means something else on another machine, so first have proof that this is none.
        if isinstance(frame, GpuFrame) and system.works(deadline):
            return [self._gpu_pool(frame.device_id), system]
        return [system]

    def _gpu_pool(self, device_id: int) -> RegionPool:
        return self._pools.get(device_id) or self._pools.setdefault(
            device_id, RegionPool(self._link, device_id)
        )

    def _no_detector(self, deadline: float) -> ModelNotFoundError:
        cure = "check the port, and pass the name that it was built with"
        with contextlib.suppress(BoxcarError):  # the index may be closed
            names = self._link.model_names(deadline)
            if detectors := [name for name in names if name + wire.ENCODED_SUFFIX in names]:
                cure = f"it serves {', '.join(detectors)}"
        return ModelNotFoundError(f"{self.url} has no Boxcar detector named {self._name!r}; {cure}")


def _open_link(url: Url, ip: str, access: Access) -> Link:
    """Each protocol's libraries load only when it is used."""
    if url.scheme.startswith("grpc"):
        from boxcar.transport.grpc_link import GrpcLink

        return GrpcLink(url, ip, access)
    from boxcar.transport.http_link import HttpLink

    return HttpLink(url, ip, access)
