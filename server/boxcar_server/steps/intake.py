"""Reading a batch of requests. A bad request becomes its own error and leaves the others alone."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from boxcar import InvalidInputError
from boxcar.contract import wire
from boxcar.contract.geometry import Canvas
from boxcar.contract.images import check_pixels
from boxcar_server.arrays import Array, cupy, on_host
from boxcar_server.layout import drop_in_input
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.spec import Output, Spec
from boxcar_server.stages.stage import TABLE
from boxcar_server.steps.files import decode_files, open_file
from boxcar_server.steps.jpeg import JpegDecoder
from boxcar_server.steps.pinning import PinnedInputs
from boxcar_server.steps.tensors import to_array

_LONGEST_PARAMETERS = 64 << 10


class Job(NamedTuple):
    """One good request."""

    tensors: dict[str, Array]
    frames: Sequence[Array] = ()


def read_tensors(requests: Sequence[Any]) -> list[Job | InvalidInputError]:
    """For a step that follows another."""
    jobs: list[Job | InvalidInputError] = []
    for request in requests:
        tensors = {tensor.name(): to_array(tensor) for tensor in request.inputs()}
        if TABLE in tensors and not on_host(tensors[TABLE]):
            tensors[TABLE] = cupy().asnumpy(tensors[TABLE])
        jobs.append(Job(tensors))
    return jobs


class _Opened(NamedTuple):
    rules: Array
    items: Sequence[Any]
    """Frames, or files still to be decoded."""
    input: str


class FrameReader:
    """For the first step. The files of all the requests are decoded together."""

    def __init__(self, spec: Spec, jpeg: JpegDecoder | None) -> None:
        self._pinned = PinnedInputs() if spec.device == "gpu" else None
        self._spec, self._info, self._jpeg = spec, model_info(spec), jpeg
        self._drop_ins = {drop_in_input(output): output for output in spec.outputs}
        self._rules = functools.lru_cache(maxsize=256)(self._parse_rules)

    def __call__(self, requests: Sequence[Any]) -> list[Job | InvalidInputError]:
        opened = [self._try_to_open(request) for request in requests]
        encoded = [each for each in opened if isinstance(each, _Opened) and each.input == wire.ENCODED]
        files = [file for each in encoded for file in each.items]
        decoded = iter(decode_files(files, self._jpeg) if files else ())
        jobs: list[Job | InvalidInputError] = []
        for each in opened:
            if isinstance(each, InvalidInputError):
                jobs.append(each)
            elif each.input == wire.ENCODED:
                frames = [next(decoded) for _ in each.items]
                failures = [frame for frame in frames if isinstance(frame, InvalidInputError)]
                jobs.append(failures[0] if failures else self._job(each, frames))
            else:
                jobs.append(self._job(each, each.items))
        return jobs

    def _try_to_open(self, request: Any) -> _Opened | InvalidInputError:
        try:
            return self._open(request)
        except (InvalidInputError, UnicodeError, json.JSONDecodeError) as error:
            return InvalidInputError(str(error))  # without the traceback, which holds the request

    def _open(self, request: Any) -> _Opened:
        inputs, parameters = request.inputs(), request.parameters()
        if len(inputs) != 1:
            raise InvalidInputError(f"a request carries exactly one input, got {len(inputs)}")
        if len(parameters) > _LONGEST_PARAMETERS:
            raise InvalidInputError(f"the request's parameters are longer than {_LONGEST_PARAMETERS} bytes")
        tensor, name = inputs[0], inputs[0].name()
        rules = self._rules(parameters, self._drop_ins.get(name))
        if name == wire.ENCODED:
            files = [open_file(data, self._spec.limits) for data in tensor.as_numpy()[:, 0]]
            return _Opened(rules, files, name)
        if name == wire.IMAGES:
            check_pixels(*tensor.shape()[1:3], max_pixels=self._spec.limits.max_pixels)
        frames = self._pinned.view(tensor) if self._pinned and tensor.is_cpu() else to_array(tensor)
        return _Opened(rules, list(frames), name)

    def _parse_rules(self, text: str, drop_in: Output | None) -> Array:
        parameters = json.loads(text)
        return rules_for(parameters, self._info, drop_in=drop_in, normalized=self._spec.normalized_outputs)

    def _job(self, opened: _Opened, frames: Sequence[Array]) -> Job:
        canvas = self._info.canvas
        if opened.input in self._drop_ins:
            canvas = Canvas(canvas.height, canvas.width, "stretch")
            sizes = [(canvas.height, canvas.width)] * len(frames)
        else:
            sizes = [frame.shape[:2] for frame in frames]
        return Job({TABLE: table_for(sizes, opened.rules, canvas)}, frames)
