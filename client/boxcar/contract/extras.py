"""The libraries of the [video] extra. They would triple the size of a plain install."""

import sys
from importlib.util import find_spec

from boxcar.contract.errors import InvalidInputError

_NAMES = {"av": "PyAV", "cv2": "OpenCV", "scipy": "SciPy"}
INSTALLED = frozenset(module for module in _NAMES if module in sys.modules or find_spec(module))
"""Asked once, before any thread of ours runs: `find_spec` raises while another is importing OpenCV."""


def require(*modules: str, job: str) -> None:
    if missing := [_NAMES[module] for module in modules if module not in INSTALLED]:
        raise InvalidInputError(f"{job} needs {' and '.join(missing)}: install boxcar-triton[video]")
