"""Knowing a detector's files without their checksums: in format 1, or after its own folder was deleted."""

import math
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar import InvalidInputError
from boxcar_build import cache
from boxcar_build.repository.commits import CONFIG_FILE, digest_of
from boxcar_build.repository.folders import VERSION, config_text, detector_files, folders_of, spec_copy
from boxcar_server.spec import SPEC_FILE, Spec
from boxcar_server.spec.file import read_spec

_NETWORK_SUFFIXES = (".onnx", ".plan", ".plan.json", ".kernels")
_FORMAT_1_FIELDS = {
    *("name", "platform", "backend", "max_batch_size", "input", "output", "parameters", "model_warmup"),
    *("instance_group", "dynamic_batching", "ensemble_scheduling", "default_model_filename"),
}
_FORMAT_1_PARAMETERS = {"boxcar", "boxcar_role", "FORCE_CPU_ONLY_INPUT_TENSORS"}


def recognised_files(repository: Path, name: str) -> dict[str, str]:
    """A digest for each file that a build of the stored spec writes. Graphs and plans are known by name."""
    copy = spec_copy(repository, name)
    if copy is None:
        return {}
    try:
        spec = read_spec(copy)
    except InvalidInputError:
        return {}
    written = {path: cache.digest(content) for path, content in detector_files(spec).items()}
    written[f"{name}/{SPEC_FILE}"] = cache.file_digest(copy)
    for folder in folders_of(repository, name):
        known = [folder / VERSION / (each + suffix) for each in spec.networks for suffix in _NETWORK_SUFFIXES]
        if digest_of(folder / VERSION / SPEC_FILE) == digest_of(copy):
            known.append(folder / VERSION / SPEC_FILE)
        if _is_format_1_config(folder / CONFIG_FILE, spec):
            known.append(folder / CONFIG_FILE)
        written |= {str(file.relative_to(repository)): found for file in known if (found := digest_of(file))}
    return written


def _is_format_1_config(file: Path, spec: Spec) -> bool:
    """Whether it has no comment, field or tuning but those that the first release wrote for this spec."""
    try:
        text = file.read_text("utf-8")
        config = text_format.Parse(text, ModelConfig())
    except (text_format.ParseError, UnicodeDecodeError):
        return False
    serving, queue = spec.serving, ModelConfig().dynamic_batching
    queue.max_queue_delay_microseconds = serving.queue_delay_us
    queue.default_queue_policy.max_queue_size = serving.max_queue
    queue.default_queue_policy.default_timeout_microseconds = math.ceil(serving.queue_timeout_s * 1e6)
    queue.default_queue_policy.allow_timeout_override = True
    gpus = list(serving.gpus) if spec.device == "gpu" else []
    is_tuned_as_written = config.platform == "ensemble" or (
        config.dynamic_batching == queue
        and sum(group.count for group in config.instance_group) == (serving.instances or 2)
        and all(list(group.gpus) == gpus for group in config.instance_group)
    )
    return (
        is_tuned_as_written
        and text.count("\n") == config_text(spec, config).count("\n")
        and not any("#" in line and '"' not in line for line in text.splitlines()[1:])
        and {field.name for field, _ in config.ListFields()} <= _FORMAT_1_FIELDS
        and set(config.parameters) <= _FORMAT_1_PARAMETERS
        and config.max_batch_size == spec.limits.max_batch
    )
