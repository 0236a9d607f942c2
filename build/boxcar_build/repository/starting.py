"""The start of a build: what is asked, over the hand edits in the spec that it will replace."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from boxcar import InvalidInputError
from boxcar_build.repository.commits import settled
from boxcar_build.repository.edits import read_edited, values_of
from boxcar_build.repository.folders import owner_of
from boxcar_build.repository.publishing import Destination, check_is_repository
from boxcar_build.repository.request import Request, earlier_build, read_request
from boxcar_server.spec import SPEC_FILE
from boxcar_server.spec.file import parse_spec
from boxcar_server.spec.input import PREPROCESSING_KEYS
from boxcar_server.spec.record import SETTINGS, Origin, nested

log = logging.getLogger(__name__)

_FOR_ONE_MODEL = ("family", "input", "head", "labels", "weights", "normalized_outputs")


def start_build(
    model: Any, repository: Path, keys: Mapping[str, Any], overwrite: bool
) -> tuple[Request, Destination]:
    check_is_repository(repository)
    with settled(repository):
        request, former = read_request(model, keys), b""
        file = repository / request.asked.name / SPEC_FILE
        if file.is_file() and owner_of(file.parent) == request.asked.name:
            others = tuple(each for each in request.files if each.resolve() != file.resolve())
            if others != request.files:  # The build starts from this spec, and writes its settings back.
                request, former = replace(request, files=others), file.read_bytes()
            elif not overwrite:
                request, former = _with_edits(request, file), file.read_bytes()
    return request, Destination(repository, request.asked.name, request.inputs(), former, overwrite)


def _with_edits(request: Request, path: Path) -> Request:
    """The request over the hand edits in `path`, the spec of the detector that the build replaces."""
    try:
        former = read_edited(path)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} Correct it, or pass --overwrite to replace it.") from error
    values, before = values_of(request.asked), values_of(former.spec)
    named = {key for key, origin in request.origins.items() if origin in SETTINGS}
    if named & {"device", "backend"}:
        named |= {"device", "backend"}
    edits = {key: before[key] for key in before if former.origins.get(key) == "edited" and key not in named}
    is_same = request.module is None and former.spec.source == request.asked.source
    if not is_same and (misfits := [key for key in edits if key.partition(".")[0] in _FOR_ONE_MODEL]):
        raise InvalidInputError(
            f"{path} has your {', '.join(misfits)} for another model. To keep that, change its `source` and "
            "build from it; to drop it, pass --overwrite."
        )
    if edits:
        log.info("kept: your edits to %s: %s", path, ", ".join(edits))
    earlier = request.earlier
    was_inferred = all(
        former.origins.get(key) not in SETTINGS or key in {*named, *edits} for key in PREPROCESSING_KEYS
    )
    if is_same and was_inferred and not request.asked.sample:
        earlier = earlier or earlier_build(former, values | edits)
    origins: dict[str, Origin] = {**request.origins, **dict.fromkeys(edits, "edited")}
    return replace(request, asked=parse_spec(nested(values | edits)), origins=origins, earlier=earlier)
