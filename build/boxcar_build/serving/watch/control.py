"""Triton's load and unload calls, which under `--watch` only the supervisor can make."""

import contextlib
import http.client
import json
import re
import time

from boxcar import BoxcarError, UnavailableError
from boxcar_build.serving.supervisor import START_TIMEOUT_S, Supervisor

_WRAPPING = re.compile(r".*version \d+ is at \w+ state: (?:[A-Za-z ]+: )?", re.DOTALL)


class Control:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def load(self, model: str, *, persist: bool = False) -> None:
        """Return once the model and its steps are ready. `persist` asks again if Triton is replaced."""
        self._call(model, "load", persist)

    def unload(self, model: str) -> None:
        """Requests that the model has accepted keep it alive until they are answered."""
        self._call(model, "unload", persist=True)

    def _call(self, model: str, action: str, persist: bool) -> None:
        launch = self._supervisor.launch
        while self._supervisor.is_serving:
            connection = launch.endpoints.connect(launch.endpoints.http, START_TIMEOUT_S)
            try:
                with contextlib.closing(connection):
                    path = f"/v2/repository/models/{model}/{action}"
                    connection.request("POST", path, b"", launch.access.supervisor_headers)
                    response = connection.getresponse()
                    answer = response.read()
            except (OSError, http.client.HTTPException) as error:
                if not (persist or isinstance(error, ConnectionRefusedError)):
                    raise UnavailableError(f"Triton ended while it loaded {model}") from error
                time.sleep(0.2)
            else:
                if response.status != 200:
                    cause = _WRAPPING.sub("", json.loads(answer)["error"]).partition("\n\nAt:")[0]
                    raise BoxcarError(f"it did not {action}: {cause.strip().rstrip(';')}")
                return
        raise UnavailableError("the server is stopping")
