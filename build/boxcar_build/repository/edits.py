"""What the user has typed into a built spec. It stays in force whatever the next build starts from."""

from pathlib import Path
from typing import Any

from boxcar import InvalidInputError
from boxcar_build.repository.folders import built_spec
from boxcar_server.spec import Spec
from boxcar_server.spec.file import PATH_KEYS, SpecFile, read_spec_file
from boxcar_server.spec.record import dotted


def values_of(spec: Spec) -> dict[str, Any]:
    """The keys that were set, by their dotted names."""
    return dotted(spec.model_dump(exclude_unset=True, exclude_none=True))


def read_edited(path: Path) -> SpecFile:
    """A spec file, in which any value that its detector was not built with counts as an edit."""
    file = read_spec_file(path)
    try:
        built = built_spec(path.resolve().parent)
    except InvalidInputError:
        return file
    before = dotted(built.model_dump()) if built else {}
    for key, value in dotted(file.spec.model_dump()).items():
        if (
            file.origins.get(key) in ("given", "unsure")
            and key not in PATH_KEYS
            and before.get(key, value) != value
        ):
            file.origins[key] = "edited"
    return file
