"""Looking at model repositories, and running the command on them."""

import subprocess
import sys

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig


def contents(repository):
    """Every file's bytes, and None for every folder, by relative path."""
    return {
        path.relative_to(repository).as_posix(): path.read_bytes() if path.is_file() else None
        for path in repository.rglob("*")
        if not {".boxcar.lock", "__pycache__"} & set(path.parts)
    }


def config_of(repository, model):
    return text_format.Parse((repository / model / "config.pbtxt").read_text(), ModelConfig())


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def run_boxcar(*arguments, **options):
    command = [sys.executable, "-m", "boxcar_cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)
