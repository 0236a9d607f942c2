"""The Triton model behind every Python step. Built repositories import it by this name, for good."""

import gc
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from boxcar_server.layout import PACKETS_ROLE, ROLE_PARAMETER
from boxcar_server.spec import SPEC_FILE
from boxcar_server.spec.file import read_spec
from boxcar_server.steps.batches import Batches
from boxcar_server.steps.jobs import Requests
from boxcar_server.steps.metrics import Metrics
from boxcar_server.steps.replies import Reply

__all__ = ["TritonPythonModel"]


class _Service(Protocol):
    def execute(self, requests: Requests) -> None:
        """Take what is needed from the requests. They are answered later."""

    def close(self) -> None:
        """Return when every request has been answered."""


class TritonPythonModel:
    _service: _Service

    def initialize(self, args: dict[str, str]) -> None:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # The spec sets that limit.
        folder = Path(args["model_repository"]) / args["model_version"]
        config, spec = json.loads(args["model_config"]), read_spec(folder / SPEC_FILE)
        role = config["parameters"][ROLE_PARAMETER]["string_value"]
        self._metrics = Metrics(spec.name, role)
        if role == PACKETS_ROLE:
            from boxcar_server.steps.cameras.service import Cameras  # No other step needs FFmpeg.

            self._service = Cameras(spec, folder, config, self._metrics)
        else:
            self._service = Batches(
                spec, folder, config, self._metrics, int(args["model_instance_device_id"])
            )
        gc.collect()
        gc.freeze()  # A full collection would hold every request up while it visited all the modules.

    def execute(self, requests: Sequence[Any]) -> list[Any] | None:
        replies = [Reply(request, self._metrics) for request in requests]
        self._service.execute(list(zip(requests, replies, strict=True)))
        return None if replies[0].response is None else [replies[0].response]

    def finalize(self) -> None:
        self._service.close()
        self._metrics.close()
