"""What `serve` derives from a stored repository for this machine and this release."""

import logging
import os
import shutil
from pathlib import Path

from boxcar import InvalidInputError
from boxcar_build.engines.plans import fresh_plans
from boxcar_build.repository.checksums import changed_configs
from boxcar_build.repository.commits import settled
from boxcar_build.repository.configs import configs_of
from boxcar_build.repository.folders import (
    VERSION,
    detectors_in,
    is_copy,
    model_files,
    model_folders,
    network_folder,
    owner_of,
    write_files,
)
from boxcar_build.repository.packet_models import packet_configs
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.file import read_spec_file, write_spec
from boxcar_server.spec.record import SETTINGS

log = logging.getLogger(__name__)


def derive(repository: Path, scratch: Path, *, by_reference: bool = False, generation: str = "") -> Path:
    """The folder to serve: each detector written afresh from its spec, and links to all other models."""
    with settled(repository):
        specs = detectors_in(repository)
        if not specs:
            return repository
        derived = scratch / "repository"
        derived.mkdir(parents=True)
        for folder in model_folders(repository):
            if owner_of(folder) not in [spec.name for spec in specs] and not is_copy(folder):
                (derived / folder.name).symlink_to(folder.absolute())
        for spec in specs:
            derive_detector(repository, spec, derived, by_reference=by_reference, generation=generation)
    return derived


def derive_detector(
    repository: Path, spec: Spec, out: Path, *, by_reference: bool, generation: str = ""
) -> None:
    """Write one detector's folders into `out`. Its steps' names end in the `generation`, if there is one."""
    stored, networks = network_folder(repository, spec), network_folder(out, spec, generation)
    for config in changed_configs(repository, spec.name):
        log.warning("the edits to %s are not served: make them in the detector's %s", config, SPEC_FILE)
    spec, plans = fresh_plans(stored, spec, named=_names_precision(repository / spec.name / SPEC_FILE))
    configs = configs_of(spec, by_reference=by_reference, generation=generation)
    files = model_files(spec, [*configs, *packet_configs(spec, generation)])
    for path in files:
        step, _, inner = path.partition("/")
        own = repository / (step.removesuffix(f"_{generation}") if generation else step) / inner
        if inner == f"{VERSION}/model.py" and own.is_file():
            files[path] = own.read_bytes()
    write_files(out, files)
    write_spec(spec, out / spec.name / SPEC_FILE)
    for file in stored.iterdir():
        if file.is_file() and not (networks / file.name).exists():
            try:
                os.link(file.resolve(), networks / file.name)
            except OSError:
                shutil.copyfile(file, networks / file.name)
    write_files(networks, plans)


def _names_precision(file: Path) -> bool:
    """An edit that has broken the spec does not stop its last build from serving."""
    try:
        return read_spec_file(file).origins.get("precision") in SETTINGS
    except InvalidInputError:
        return True
