"""Which files a detector's last build wrote, and what it wrote in them."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from boxcar_build import cache
from boxcar_build.repository.commits import CONFIG_FILE, digest_of, in_a_model
from boxcar_build.repository.unlisted import recognised_files

CHECKSUMS_FILE = "boxcar.sha256"


def checksums_text(files: Mapping[str, bytes]) -> str:
    """As `sha256sum --check` reads it at the top of the repository."""
    return "".join(f"{cache.digest(files[path])}  {path}\n" for path in sorted(files))


def written_files(repository: Path, name: str) -> dict[str, str]:
    """The digest that each file had when it was written, by its path in the repository."""
    listing = repository / name / CHECKSUMS_FILE
    with contextlib.suppress(OSError, ValueError):
        pairs = (line.split("  ", 1) for line in listing.read_text("utf-8").splitlines())
        listed = {in_a_model(path): digest for digest, path in pairs}
        if any(path.startswith(f"{name}/") for path in listed):  # A copied folder has its original's.
            return listed | {f"{name}/{CHECKSUMS_FILE}": cache.file_digest(listing)}
    return recognised_files(repository, name)


def changed_configs(repository: Path, name: str) -> list[Path]:
    """Those that someone has edited. `serve` derives its own, so only Triton alone would follow them."""
    written = written_files(repository, name).items()
    configs = ((repository / path, digest) for path, digest in written if path.endswith(f"/{CONFIG_FILE}"))
    return [file for file, digest in configs if digest_of(file) not in (digest, None)]
