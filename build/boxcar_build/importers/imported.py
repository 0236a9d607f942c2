"""What every importer returns."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import onnx

from boxcar_server.spec import Spec


class Note(NamedTuple):
    """One line of the account that a build prints."""

    kind: Literal["read", "chose", "changed", "warning"]
    text: str


@dataclass(frozen=True)
class Imported:
    spec: Spec
    """Complete, but for `device` and `backend`, which may still be "auto"."""
    graphs: dict[str, onnx.ModelProto]
    """For each of `spec.networks`: FP32 in and out, no NMS, and no varying axis but the batch."""
    notes: tuple[Note, ...] = ()
    is_from_file: bool = True
    """False if a sample or an earlier build had a say in it, or would have had."""
