"""The Boxcar client: send frames to a detector on Triton and get boxes, masks and keypoints."""

import importlib
import typing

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

if typing.TYPE_CHECKING:
    from boxcar.analytics.places import Line, Zone
    from boxcar.analytics.tracker import Tracker
    from boxcar.async_client import AsyncClient
    from boxcar.client import Client
    from boxcar.contract.wire import ModelInfo
    from boxcar.results.detections import Detections
    from boxcar.results.events import Event
    from boxcar.sources.stream import Result, SourceStats, Stream
else:
    # Every model process imports the contract. Loading the client too would slow its start by a quarter.
    _MODULES = {
        "AsyncClient": "async_client",
        "Client": "client",
        "Detections": "results.detections",
        "Event": "results.events",
        "Line": "analytics.places",
        "ModelInfo": "contract.wire",
        "Result": "sources.stream",
        "SourceStats": "sources.stream",
        "Stream": "sources.stream",
        "Tracker": "analytics.tracker",
        "Zone": "analytics.places",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'boxcar' has no attribute {name!r}")
        return getattr(importlib.import_module(f"boxcar.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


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
