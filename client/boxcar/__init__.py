"""The Boxcar client: send frames to a detector on Triton and get boxes, masks and keypoints."""

from boxcar.analytics.places import Line, Zone
from boxcar.analytics.tracker import Tracker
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
from boxcar.results.events import Event
from boxcar.sources.stream import Result, SourceStats, Stream

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "BoxcarError",
    "Client",
    "DeadlineExceededError",
    "Detections",
    "Event",
    "InvalidInputError",
    "Line",
    "ModelInfo",
    "ModelNotFoundError",
    "OverloadedError",
    "Result",
    "ServerError",
    "SourceStats",
    "Stream",
    "Tracker",
    "UnavailableError",
    "Zone",
]
