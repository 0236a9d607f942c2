"""What `serve` derives from a stored repository for this machine and this release."""

from pathlib import Path

from boxcar_build.engines.plans import fresh_plans
from boxcar_build.repository.folders import detectors_in, network_folder


def derive(repository: Path, scratch: Path) -> Path:
    """The folder to serve, with every plan fresh: `repository` itself, or links to its files in `scratch`."""
    fresh = {
        network_folder(Path(), spec) / name: content
        for spec in detectors_in(repository)
        for name, content in fresh_plans(network_folder(repository, spec), spec)[1].items()
    }
    if not fresh:
        return repository
    mirror = scratch / "repository"
    _link_tree(repository.resolve(), mirror)
    for path, content in fresh.items():
        (mirror / path).unlink(missing_ok=True)
        (mirror / path).write_bytes(content)
    return mirror


def _link_tree(source: Path, mirror: Path) -> None:
    """Unlike `shutil.copytree`, this leaves the folders of a read-only source writable."""
    mirror.mkdir(parents=True)
    for path in source.iterdir():
        if path.is_dir():
            _link_tree(path, mirror / path.name)
        else:
            (mirror / path.name).symlink_to(path)
