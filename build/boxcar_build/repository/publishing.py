"""Putting a detector into a repository. Only what its last build wrote, and nobody changed, gives way."""

import functools
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from boxcar import InvalidInputError
from boxcar_build import cache
from boxcar_build.repository.checksums import CHECKSUMS_FILE, checksums_text, written_files
from boxcar_build.repository.commits import CONFIG_FILE, commit, digest_of, settled, writing
from boxcar_build.repository.folders import folders_of, is_copy, model_folders, owner_of, versions_of
from boxcar_server.spec import SPEC_FILE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destination:
    repository: Path
    name: str
    inputs: Collection[Path] = ()
    """Files and folders that the build reads. Not even `overwrite` replaces them."""
    former_spec: bytes = b""
    """The detector's `boxcar.yaml` as the build read it, and so kept its edits."""
    overwrite: bool = False

    def check(self, paths: Collection[str] | None = None) -> None:
        """Stop the build if anything is in the way of these files; with None, of those of any build."""
        with settled(self.repository):
            self._clear_way(paths)

    def publish(self, files: Mapping[str, bytes]) -> None:
        ordered = dict(sorted(files.items(), key=lambda file: file[0].endswith(f"/{CONFIG_FILE}")))
        ordered[f"{self.name}/{CHECKSUMS_FILE}"] = checksums_text(files).encode()
        with writing(self.repository):
            commit(self.repository, ordered, deleted=self._clear_way(ordered))
        for folder in model_folders(self.repository):
            if not versions_of(folder):
                log.warning("Triton takes every folder of a repository for a model, and fails on %s", folder)
                break

    def _clear_way(self, paths: Collection[str] | None) -> list[str]:
        """The files that must be deleted to leave only `paths`. Raises if any may not give way."""
        wanted = set(paths or (f"{self.name}/{file}" for file in (CONFIG_FILE, SPEC_FILE, CHECKSUMS_FILE)))
        written = {
            path: digest
            for path, digest in written_files(self.repository, self.name).items()
            if owner_of(self.repository / _top(path)) in (self.name, None)
        }
        ours = {*map(_top, written), *(folder.name for folder in folders_of(self.repository, self.name))}
        foreign = self._foreign_models(set(map(_top, wanted)), ours)
        dropped = ours - set(map(_top, wanted)) if paths else ()
        # A folder without its config would stop Triton, so it must go with all that is in it.
        leftovers = {path for folder in dropped for path in self._files_in(folder)}
        touched = sorted(wanted | set(written) | leftovers)
        for path in touched:
            self._check_writable(self.repository / path)
        in_the_way = foreign + [path for path in touched if not self._gives_way(path, written.get(path))]
        if in_the_way and not self.overwrite:
            others = f" (and {len(in_the_way) - 1} more)" * (len(in_the_way) > 1)
            raise InvalidInputError(
                f"{self.repository / in_the_way[0]}{others} is in the way: Boxcar did not write it, or it "
                "has changed since. Move it, choose another --name or --out, or pass --overwrite to lose it"
            )
        return [path for path in touched if path not in wanted and os.path.lexists(self.repository / path)]

    def _foreign_models(self, folders: Collection[str], ours: Collection[str]) -> list[str]:
        """Those of these folders that hold someone else's model. Another detector's never gives way."""
        foreign = []
        for folder in (self.repository / name for name in sorted(folders) if name not in ours):
            owner = owner_of(folder)
            if owner and not is_copy(folder):
                raise InvalidInputError(
                    f"the detector {self.name} needs {folder}, which belongs to the detector {owner}: "
                    "choose another --name or --out"
                )
            if any(file.is_file() for version in versions_of(folder) for file in version.iterdir()):
                foreign.append(folder.name)
        return foreign

    def _gives_way(self, path: str, written: str | None) -> bool:
        file = self.repository / path
        if not os.path.lexists(file) or "__pycache__" in file.parts[-2:]:
            return True
        accepted = [written, cache.digest(b"")]
        if path == f"{self.name}/{SPEC_FILE}":
            accepted.append(cache.digest(self.former_spec))
        return file.is_file() and digest_of(file) in accepted

    def _check_writable(self, file: Path) -> None:
        """Raises for the obstacles that --overwrite would not remove."""
        real = file.parent.resolve() / file.name
        if file.exists() and not self._input_places.isdisjoint([real, *real.parents]):
            raise InvalidInputError(
                f"{file} is an input of this build, which would replace or delete it: move it out first"
            )
        nearest = next(each for each in (file, *file.absolute().parents) if os.path.lexists(each))
        if nearest.is_dir() == (nearest == file) and not file.is_symlink():
            kind = "a folder" if nearest.is_dir() else "not a folder"
            raise InvalidInputError(f"{file} cannot be written: {nearest} is {kind}")
        if not os.access(folder := file.parent if nearest == file else nearest, os.W_OK):
            raise InvalidInputError(f"{file} cannot be written: {folder} is read-only")

    @functools.cached_property
    def _input_places(self) -> set[Path]:
        """Of a link, both its ends. A folder that holds the whole detector is not read for its files."""
        places = {
            place for each in self.inputs for place in (each.resolve(), each.parent.resolve() / each.name)
        }
        home = self.repository.resolve() / self.name
        return places - {home, *home.parents}

    def _files_in(self, name: str) -> Iterator[str]:
        for folder, folders, files in os.walk(self.repository / name):
            links = [each for each in folders if Path(folder, each).is_symlink()]
            yield from (str(Path(folder, each).relative_to(self.repository)) for each in files + links)


def check_is_repository(repository: Path) -> None:
    if repository.exists() and not repository.is_dir():
        raise InvalidInputError(f"{repository} is a file: --out takes the folder of a model repository")
    if (repository / CONFIG_FILE).exists():
        raise InvalidInputError(f"{repository} is one model of a repository: --out takes the folder above")


def _top(path: str) -> str:
    return path.partition("/")[0]
