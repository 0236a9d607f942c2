"""The Boxcar client: send frames to a detector on Triton and get boxes, masks and keypoints."""

from boxcar._async_client import AsyncClient
from boxcar._client import Client
from boxcar._detections import Detections
from boxcar._errors import (
    AuthenticationError,
    BoxcarError,
    DeadlineExceededError,
    InvalidInputError,
    ModelNotFoundError,
    OverloadedError,
    ServerError,
    UnavailableError,
)
from boxcar._stream import Result, SourceStats, Stream
from boxcar._wire import ModelInfo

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
