"""The libraries of the [video] extra. They would triple the size of a plain install."""

from importlib.util import find_spec

from boxcar._errors import InvalidInputError

_NAMES = {"av": "PyAV", "cv2": "OpenCV"}


def installed(module: str) -> bool:
    return find_spec(module) is not None


def require(*modules: str, job: str) -> None:
    if missing := [_NAMES[module] for module in modules if not installed(module)]:
        raise InvalidInputError(f"{job} needs {' and '.join(missing)}: install boxcar-triton[video]")
