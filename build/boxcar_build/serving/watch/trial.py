"""Running photos through a new generation before it takes over."""

import shutil
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar import BoxcarError, Client
from boxcar.contract.pictures import pixels_of
from boxcar.transport.frames import FrameLike
from boxcar_build.repository.folders import CONFIG_FILE
from boxcar_build.samples import stock_photo
from boxcar_build.serving.live import Generation
from boxcar_server.spec import Spec

TIMEOUT_S = 600
"""A large model on a busy CPU is slow, which is no fault."""


def write_stand_ins(repository: Path, generation: Generation, name: str) -> list[str]:
    """Copy the public models as those of a detector with another name, and return their names.

    Triton unloads a live ensemble whose new config turns out to be invalid, so the copies go first.
    """
    names = [name + model.removeprefix(generation.spec.name) for model in generation.public]
    for model, stand_in in zip(generation.public, names, strict=True):
        file = shutil.copytree(repository / model, repository / stand_in) / CONFIG_FILE
        config = text_format.Parse(file.read_bytes(), ModelConfig())
        config.name = stand_in
        file.write_bytes(text_format.MessageToString(config).encode())
    return names


def run_trial(spec: Spec, *, url: str, name: str, key: str, has_died: Callable[[], bool]) -> None:
    """Once a process has died the client is closed, or its retries would keep Python from exiting."""
    try:
        with Client(url, name=name, transport="raw", api_key=key, timeout_s=TIMEOUT_S) as client:
            _ask(client, spec, has_died)
    except BoxcarError as error:
        raise BoxcarError(f"it failed on a trial photo: {error}") from error


def _ask(client: Client, spec: Spec, has_died: Callable[[], bool]) -> None:
    """As pixels and as a file, and at once, so that more than one process meets them."""
    file = Path(stock_photo("rocket.jpg")).read_bytes()
    pixels = pixels_of(file)
    if pixels.size // 3 > spec.limits.max_pixels:
        frames: list[FrameLike] = [pixels[:1, :1]]
    else:
        frames = [pixels, *[file] * (len(file) <= spec.limits.max_bytes)]
    answers = [client.submit([frame], score=0.001) for frame in frames * spec.serving.instance_count]
    while wait(answers, 0.1).not_done:
        if has_died():
            raise BoxcarError("one of its processes died")
    for (found,) in (answer.result() for answer in answers):
        if not (np.isfinite(found.boxes_xyxy).all() and np.isfinite(found.scores).all()):
            raise BoxcarError("its boxes or scores are not finite numbers")
