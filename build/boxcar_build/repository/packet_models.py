"""The models that take cameras' packets. Only `serve` writes them, since their form is private."""

from collections.abc import Iterator

from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from boxcar.contract import packets
from boxcar_build.repository.step_configs import declare, step_name
from boxcar_server import layout
from boxcar_server.published import Tensor
from boxcar_server.spec import Spec


def packet_configs(spec: Spec, generation: str = "") -> Iterator[ModelConfig]:
    """Yield, for each process, the model that clients call and the step behind it."""
    outputs = [Tensor(each.name, each.dtype, (-1, *each.shape)) for each in layout.packet_results(spec)]
    outputs.append(Tensor(packets.REPORT, "uint8", (-1,)))
    tensors = {
        "input": [declare(Tensor(packets.INPUT, "uint8", (-1,)))],
        "output": [declare(tensor) for tensor in outputs],
    }
    for process, gpu in enumerate(layout.decoding_gpus(spec)):
        name = "_".join(filter(None, (spec.name, f"{layout.PACKETS_ROLE}{process}", generation)))
        public = ModelConfig(name=packets.model_name(spec.name, process), platform="ensemble", **tensors)
        public.ensemble_scheduling.step.add(
            model_name=name,
            model_version=-1,
            input_map={packets.INPUT: packets.INPUT},
            output_map={tensor.name: tensor.name for tensor in outputs},
        )
        yield public

        # To Triton it runs on the CPU, so that it holds nothing on its GPU until the first camera comes.
        step = ModelConfig(name=name, backend="python", **tensors)
        step.instance_group.add(count=1, kind=ModelInstanceGroup.KIND_CPU)
        networks = step_name(spec, layout.steps_of(spec)[0], generation)
        step.parameters[layout.ROLE_PARAMETER].string_value = layout.PACKETS_ROLE
        step.parameters[layout.GPU_PARAMETER].string_value = str(gpu)
        step.parameters[layout.NETWORKS_PARAMETER].string_value = networks
        yield step
