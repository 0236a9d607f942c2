"""What a running server serves."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from boxcar_build.repository.folders import VERSION, model_folders, owner_of
from boxcar_build.serving.web.catalog import write_catalog
from boxcar_server.spec import Spec


@dataclass(frozen=True)
class Generation:
    """One build of a detector. Under `--watch` its steps have names that no other build has."""

    spec: Spec
    tag: str
    public: tuple[str, ...]
    steps: tuple[str, ...]

    @classmethod
    def derived_in(cls, repository: Path, spec: Spec, tag: str) -> "Generation":
        names = [folder.name for folder in model_folders(repository) if owner_of(folder) == spec.name]
        steps = [name for name in names if name.endswith(f"_{tag}") and name != spec.name]
        return cls(spec, tag, tuple(name for name in names if name not in steps), tuple(steps))


def generation_tag(number: int) -> str:
    """The dashboard's and the autoscaler's queries know this form."""
    return f"g{number}"


class Live:
    """One thread may replace `detectors` while others read it."""

    def __init__(self, repository: Path, detectors: Iterable[Generation], catalog_path: Path) -> None:
        self.repository = repository
        """The folder that Triton reads."""
        self.detectors = {generation.spec.name: generation for generation in detectors}
        self._others = {folder.name for folder in model_folders(repository)} - self._ours()
        self._catalog_path = catalog_path
        self.announce()

    def models(self) -> set[str]:
        """Triton's names for them all, with those that Boxcar did not build."""
        return self._ours() | self._others

    def announce(self) -> None:
        """Tell the web front."""
        write_catalog(self._catalog_path, [generation.spec for generation in self.detectors.values()])

    def _ours(self) -> set[str]:
        return {name for each in self.detectors.values() for name in each.public + each.steps}


def freeze(step: Path) -> None:
    """Triton loads a step again, with each model that uses it, if any time in its folder has changed.

    So its files must not be links to stored ones, and Python must find no place for its cache there.
    """
    for file in list((step / VERSION).iterdir()):
        if file.stat().st_nlink > 1:
            shutil.copyfile(file, copy := step / "copy")
            copy.replace(file)
    (step / VERSION / "__pycache__").touch()
