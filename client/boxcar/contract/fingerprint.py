"""How a request says which model its sender believes it is talking to.

A replica can be replaced between two requests without the client seeing any error. The server
refuses a request whose fingerprint is not its own, with a message that holds `FINGERPRINT`.
"""

import functools
import hashlib
import json

from boxcar.contract.wire import ModelInfo

FINGERPRINT = "model_fingerprint"
"""The name of the request parameter, which is optional."""


def fingerprint(info: ModelInfo) -> str:
    """Of all that a client relies on to shrink frames and to read answers."""
    canvas = info.canvas
    return _digest(
        info.labels,
        canvas.height,
        canvas.width,
        canvas.resize,
        info.mask_size,
        info.mask_paste,
        info.keypoints,
    )


@functools.lru_cache(maxsize=16)
def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
