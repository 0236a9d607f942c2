"""The cache that all builds share. Nothing in it is needed: an entry that is lost is made again."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from filelock import FileLock

log = logging.getLogger(__name__)

MAX_BYTES = 16 << 30
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_dir() -> Path:
    if folder := os.environ.get("BOXCAR_CACHE"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boxcar"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def key_of(*parts: object) -> str:
    """One key for values that JSON can hold."""
    return digest(json.dumps(parts).encode())


def code_digest(files: Iterable[Path]) -> str:
    """Part of a key, so that an entry does not outlive the code that made it."""
    return key_of(*map(file_digest, sorted(files)))


def load(key: str) -> bytes | None:
    """The entry, unless it is absent or fails its checksum."""
    path = _entries() / key
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if hashlib.sha256(content).digest() != checksum:
        log.warning("the cache entry %s is damaged, and will be made again", path)
        return None
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return content


def store(key: str, content: bytes) -> None:
    """Replace the entry in one step. A cache that cannot be written costs time, and fails no build."""
    try:
        _entries().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_entries()) as folder:
            draft = Path(folder, key)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(_entries() / key)
        _evict_least_used()
    except OSError as error:
        log.warning("cannot write to the cache (%s): set BOXCAR_CACHE to a folder with room", error)


def load_files(key: str) -> dict[str, bytes]:
    """All the files that were stored under this key, by name, or none."""
    digests = json.loads(load(key) or "{}")
    files = {name: content for name, each in digests.items() if (content := load(each)) is not None}
    return files if len(files) == len(digests) else {}


def store_files(key: str, files: Mapping[str, bytes]) -> None:
    """Each is an entry named by its digest, so a file that several keys hold is kept once."""
    digests = {name: digest(content) for name, content in files.items()}
    for name, content in files.items():
        store(digests[name], content)
    store(key, json.dumps(digests).encode())


def locked(key: str) -> contextlib.ExitStack:
    """Keep other builds from this entry, from reading it to storing what was made of it."""
    stack = contextlib.ExitStack()
    with contextlib.suppress(OSError):  # then `store` fails too, and says why
        stack.enter_context(FileLock(cache_dir() / "locks" / key))
    return stack


def _entries() -> Path:
    return cache_dir() / "entries"


def _evict_least_used() -> None:
    with contextlib.suppress(FileNotFoundError):  # another build is at work, and will do this
        files = [(path.stat(), path) for path in _entries().rglob("*") if path.is_file()]
        total = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += status.st_size
            if total > MAX_BYTES:
                path.unlink()
