"""The Boxcar client: send frames to a detector on Triton and get boxes, masks and keypoints."""

from boxcar.async_client import AsyncClient
from boxcar.client import Client
from boxcar.contract.errors import (
    AuthenticationError,
    BoxcarError,
    DeadlineExceededError,
    InvalidInputError,
    ModelNotFoundError,
    OverloadedError,
    ServerError,
    UnavailableError,
)
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections
from boxcar.sources.stream import Result, SourceStats, Stream

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "BoxcarError",
    "Client",
    "DeadlineExceededError",
    "Detections",
    "InvalidInputError",
    "ModelInfo",
    "ModelNotFoundError",
    "OverloadedError",
    "Result",
    "ServerError",
    "SourceStats",
    "Stream",
    "UnavailableError",
]
