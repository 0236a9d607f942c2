"""Every Triton config of a detector."""

from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar_build.repository.public_models import ensemble_config, public_models
from boxcar_build.repository.step_configs import step_config
from boxcar_server.layout import steps_of
from boxcar_server.spec import Spec


def configs_of(spec: Spec, *, by_reference: bool = False, generation: str = "") -> list[ModelConfig]:
    """The public models, then the steps.

    `by_reference` opens that route, which only `serve` may do. A `generation` is added to the steps'
    names, so that they can be loaded beside those of another build.
    """
    models, steps = public_models(spec, by_reference=by_reference), steps_of(spec, by_reference=by_reference)
    configs = [
        *(ensemble_config(spec, model, generation) for model in models),
        *(step_config(spec, step, generation) for step in steps),
    ]
    for config in configs:  # Triton would serve the highest version folder, which may be a user's copy.
        config.version_policy.specific.versions.append(1)
    return configs
