"""The note by which Boxcar knows a file that it wrote, and that nobody has changed since.

A stamp is a size and a checksum. It is kept in an extended attribute of the file, so it needs no file of its
own and lasts from one container to the next. Where there are no such attributes, it is kept in the user's
application folder.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import typer

_ATTRIBUTE = "user.boxcar.written"


class Checksum:
    """The running size and hash of a file's content."""

    def __init__(self) -> None:
        self.size, self._hash = 0, hashlib.sha256()

    @classmethod
    def of(cls, path: Path) -> "Checksum":
        checksum = cls()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = checksum.plus(block)
        return checksum

    def plus(self, data: bytes | memoryview) -> "Checksum":
        longer = Checksum()
        longer.size, longer._hash = self.size + len(data), self._hash.copy()
        longer._hash.update(data)
        return longer

    def __str__(self) -> str:
        return f"{self.size}:{self._hash.hexdigest()[:16]}"


def stamp(path: Path, *contents: Checksum, draft: Path | None = None) -> None:
    """Note that the file is ours while it has any of these contents. `draft` is about to take its place."""
    note, file = " ".join(map(str, contents)), draft or path
    try:
        os.setxattr(file, _ATTRIBUTE, f"{file.stat().st_ino} {note}".encode())
    except (AttributeError, OSError):
        with contextlib.suppress(OSError):  # without a stamp, the next run only asks for --overwrite
            _ledger(path).parent.mkdir(parents=True, exist_ok=True)
            _ledger(path).write_text(note)


def is_ours(path: Path) -> bool:
    status = path.stat()
    stamps = [each for each in _stamps(path, status.st_ino) if each.startswith(f"{status.st_size}:")]
    return bool(stamps) and str(Checksum.of(path)) in stamps


def _stamps(path: Path, inode: int) -> list[str]:
    found: list[str] = []
    with contextlib.suppress(AttributeError, OSError, ValueError):
        stamped_inode, *stamps = os.getxattr(path, _ATTRIBUTE).decode().split()
        if int(stamped_inode) == inode:  # a copy may carry the attribute, but it is the user's
            found += stamps
    with contextlib.suppress(OSError, ValueError):
        found += _ledger(path).read_text().split()
    return found


def _ledger(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return Path(typer.get_app_dir("boxcar"), "written", name)
