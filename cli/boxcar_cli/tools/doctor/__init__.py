"""`boxcar doctor`: what would stop Triton on this machine or on a repository, found before it starts."""

from collections.abc import Iterator
from pathlib import Path

from boxcar import InvalidInputError
from boxcar_build.repository.commits import JOURNAL
from boxcar_build.repository.folders import is_copy, model_folders
from boxcar_cli.tools.doctor.detectors import check_built_model
from boxcar_cli.tools.doctor.ensembles import check_ensemble
from boxcar_cli.tools.doctor.findings import Finding
from boxcar_cli.tools.doctor.machine import check_backend, check_machine
from boxcar_cli.tools.doctor.models import Model, read_model
from boxcar_cli.tools.doctor.networks import check_network

__all__ = ["Finding", "check_machine", "check_repository"]


def check_repository(repository: Path) -> list[Finding]:
    """For any Triton repository, whoever wrote it. Nothing in it is changed, and none of its code is run."""
    if not repository.is_dir():
        raise InvalidInputError(f"{repository} is not a folder: give the folder of a model repository")
    if (repository / JOURNAL).exists():
        text = "a build is replacing its files, or was killed while it did"
        return [Finding("error", str(repository), text, "boxcar build or boxcar serve completes that")]
    folders = [folder for folder in model_folders(repository) if not is_copy(folder)]
    if not folders:
        return [Finding("error", str(repository), "it holds no models", "write one with boxcar build")]
    findings = [
        Finding("note", path.name, "Triton alone would take it for a model", "boxcar serve leaves it out")
        for path in sorted(repository.iterdir())
        if path.is_dir() and path not in folders
    ]
    models = {folder.name: read_model(folder, findings) for folder in folders}
    for model in filter(None, models.values()):
        findings += _check_model(model, models)
    distinct = list(dict.fromkeys(findings))
    faulty = {finding.subject for finding in findings if finding.level in ("warning", "error")}
    return [Finding("ok", name, "no fault found") for name in models if name not in faulty] + distinct


def _check_model(model: Model, models: dict[str, Model | None]) -> Iterator[Finding]:
    if model.backend == "ensemble":
        yield from check_ensemble(model, models)
    else:
        yield from check_backend(model)
        yield from check_network(model)
    yield from check_built_model(model)
