"""Reading Triton's log: why it failed, and what it says while it runs."""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

MAX_BYTES = 16 << 20

_PREFIX = re.compile(r"^[IWE]\d{4} [\d:.]+ \d+ [\w.]+:\d+\] ", re.MULTILINE)
_LOAD_FAILURE = re.compile(r"failed to load '(.+?)' version \d+: (?:[A-Za-z ]+: )?(.*)", re.DOTALL)
_NO_GPU = re.compile(r"CudaDriverHelper|CUDA driver|CUDA-capable|pinned system memory|CUDA memory pool")
_NO_STREAM = re.compile(r"unable to create stream for \S+ (CUDA driver version|no CUDA-capable)")
_STICKY_CUDA_ERROR = re.compile(
    r"^E\d{4} \S+ \d+ logging\.cc:\d+\] .*(illegal memory access|illegal instruction|misaligned address"
    r"|unspecified launch failure|device-side assert|uncorrectable ECC)"
)
_UNLOADED = re.compile(r"^I\d{4} \S+ \d+ model_lifecycle\.cc:\d+\] \"?successfully unloaded '(.+?)' version")
_BAD_FLAG = re.compile(r"/tritonserver: (.*option.*)")
_IMPORT_CURE = ". Install it in a virtual environment: models see neither PYTHONPATH nor --user packages."
_STUB_FAILURE = re.compile(r"error while loading shared libraries.*|Fatal Python error.*")


class Log:
    """The file that Triton and its model processes append to. What is read from it holds no secret."""

    def __init__(self, path: Path, secrets: Sequence[str]) -> None:
        self.path = path
        self._secrets = secrets
        self._offset = 0
        path.touch()

    def new_lines(self) -> list[str]:
        """The whole lines written since the last call. A file that has grown large is then emptied."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        if self._offset > MAX_BYTES:
            os.truncate(self.path, 0)
            self._offset = 0
        text = data.decode(errors="replace")
        for secret in self._secrets:
            text = text.replace(f"={secret}", "=***")
        return text.splitlines()


def is_info(line: str) -> bool:
    """Without a GPU, Triton logs a harmless error for each ensemble that it loads."""
    return line.startswith(("I", "Signal (")) or not line.strip() or bool(_NO_STREAM.search(line))


def has_parsed_flags(lines: Sequence[str]) -> bool:
    """Triton sets up its logger from its flags."""
    return any(map(_PREFIX.match, lines))


def is_sticky_cuda_error(line: str) -> bool:
    """TensorRT reports an error after which Triton's own CUDA context can run nothing."""
    return bool(_STICKY_CUDA_ERROR.match(line))


def unloaded_models(lines: Sequence[str]) -> list[str]:
    """Triton says so once a model has answered its last request, and tells of it in no other way."""
    return [match[1] for match in map(_UNLOADED.match, lines) if match]


def cause(lines: Sequence[str]) -> str:
    """The first real error of a failed start. Triton's last line only says that some model failed."""
    if stub_failure := _STUB_FAILURE.search("\n".join(lines)):
        return f"the Python backend could not start: {stub_failure[0]}"
    errors = [_message(line) for line in lines if line.startswith("E") and _PREFIX.match(line)]
    for error in errors:
        if failure := _LOAD_FAILURE.match(error):
            cure = _IMPORT_CURE if failure[2].startswith("ModuleNotFoundError") else ""
            return f"model {failure[1]} did not load: {failure[2]}{cure}"
    errors = [error for error in errors if not _NO_GPU.search(error)]
    syntax = [line.partition("] ")[2] for line in lines if line.startswith("[libprotobuf ERROR")]
    if errors:
        return ". ".join([errors[0], *syntax[:1]])
    if bad_flag := _BAD_FLAG.search("\n".join(lines)):
        return bad_flag[1]
    return next((_message(line) for line in reversed(lines) if line.strip()), "it wrote no log")


def _message(line: str) -> str:
    """Without its prefix and JSON quoting, and without the stack that the Python backend appends."""
    text = _PREFIX.sub("", line)
    if text.startswith('"') and text.endswith('"'):
        with contextlib.suppress(ValueError):
            text = json.loads(text)
    return text.partition("\n\nAt:")[0].strip()
