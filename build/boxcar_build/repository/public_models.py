"""A detector's public models: thin ensembles that rename the tensors of the steps they share."""

from dataclasses import dataclass, replace

from tritonclient.grpc.model_config_pb2 import ModelConfig

from boxcar.contract import references, wire
from boxcar_build.repository.step_configs import declare, step_name
from boxcar_server.layout import drop_in_input, steps_of
from boxcar_server.published import Tensor, model_info, result_tensors
from boxcar_server.spec import Output, Spec
from boxcar_server.stages.stage import FLOAT_CLASSES

_SUFFIXES = {wire.IMAGES: "", wire.ENCODED: wire.ENCODED_SUFFIX, references.INPUT: references.MODEL_SUFFIX}
"""Of the models' names, by their inputs."""
DROP_IN_OUTPUTS: dict[Output, dict[str, str]] = {
    "batched-nms": {
        wire.COUNT: "num_detections",
        wire.BOXES: "nmsed_boxes",
        wire.SCORES: "nmsed_scores",
        FLOAT_CLASSES: "nmsed_classes",
    },
    "efficient-nms": {name: name for name in (wire.COUNT, wire.BOXES, wire.SCORES, wire.CLASSES)},
    # DeepStream sorts outputs by name, and its parser then takes them by position.
    "deepstream": {
        wire.COUNT: "count",
        wire.BOXES: "detection_boxes",
        wire.SCORES: "detection_scores",
        FLOAT_CLASSES: "label_ids",
        wire.MASKS: "masks",
    },
}


@dataclass(frozen=True)
class PublicModel:
    name: str
    inputs: dict[str, Tensor]
    """By the name that the first step has for it."""
    outputs: dict[str, Tensor]
    """By the name that the last step has for it."""


def public_models(spec: Spec, *, by_reference: bool = False) -> list[PublicModel]:
    frames = {tensor.name: tensor for tensor in steps_of(spec, by_reference=by_reference)[0].inputs}
    results = {tensor.name: tensor for tensor in result_tensors(spec) if tensor.name != FLOAT_CLASSES}
    return [
        *(
            PublicModel(spec.name + suffix, {name: frames[name]}, results)
            for name, suffix in _SUFFIXES.items()
            if name in frames
        ),
        *(drop_in(spec, output) for output in spec.outputs),
    ]


def drop_in(spec: Spec, output: Output) -> PublicModel:
    def with_fixed_rows(tensor: Tensor, name: str) -> Tensor:
        shape = tuple(spec.limits.max_detections if size < 0 else size for size in tensor.shape)
        return replace(tensor, name=name, shape=shape)

    names = DROP_IN_OUTPUTS[output]
    results = [tensor for tensor in result_tensors(spec) if tensor.name in names]
    results.sort(key=lambda tensor: list(names).index(tensor.name))
    return PublicModel(
        f"{spec.name}_{output.replace('-', '_')}",
        {drop_in_input(output): Tensor(wire.INPUT, "float32", (3, spec.input.height, spec.input.width))},
        {tensor.name: with_fixed_rows(tensor, names[tensor.name]) for tensor in results},
    )


def ensemble_config(spec: Spec, model: PublicModel, generation: str = "") -> ModelConfig:
    config = ModelConfig(
        name=model.name,
        platform="ensemble",
        max_batch_size=spec.limits.max_batch,
        input=[declare(tensor) for tensor in model.inputs.values()],
        output=[declare(tensor) for tensor in model.outputs.values()],
    )
    config.parameters[wire.INFO_PARAMETER].string_value = wire.info_to_json(model_info(spec))
    steps = steps_of(spec)
    passed: dict[str, str] = {}
    for step in steps:
        if step is steps[0]:
            taken = {name: tensor.name for name, tensor in model.inputs.items()}
        else:
            taken = {tensor.name: passed[tensor.name] for tensor in step.inputs + step.witnesses}
        if step is steps[-1]:
            given = {name: tensor.name for name, tensor in model.outputs.items()}
        else:  # a network's tensors may have any name, a public one too
            given = {tensor.name: f"{step.role}.{tensor.name}" for tensor in step.outputs}
        passed |= given
        config.ensemble_scheduling.step.add(
            model_name=step_name(spec, step, generation), model_version=-1, input_map=taken, output_map=given
        )
    return config
