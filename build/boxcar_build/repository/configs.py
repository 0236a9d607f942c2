"""Every Triton config of a detector."""

from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar_build.repository.public_models import ensemble_config, public_models
from boxcar_build.repository.step_configs import step_config
from boxcar_server.layout import steps_of
from boxcar_server.spec import Spec


def configs_of(spec: Spec, *, by_reference: bool = False) -> list[ModelConfig]:
    """The public models, then the steps. `by_reference` opens that route, which only `serve` may do."""
    public = [ensemble_config(spec, model) for model in public_models(spec)]
    return [*public, *(step_config(spec, step) for step in steps_of(spec))]
