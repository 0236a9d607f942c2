"""The label file and the nvinferserver configs that go with `NAME_deepstream`."""

import logging
import statistics
from string import Template

from boxcar import InvalidInputError
from boxcar.contract import wire
from boxcar_build.repository.public_models import drop_in
from boxcar_server.spec import Spec
from boxcar_server.spec.input import Input

log = logging.getLogger(__name__)

MAX_STD_SPREAD = 0.05
"""ImageNet's three deviations, the usual case, are within 1.4% of their mean."""

_CONFIG = Template("""\
# For DeepStream's nvinferserver. Copy it, with labels.txt, and set the server's url.
infer_config {
  unique_id: 1
  gpu_ids: [0]
  max_batch_size: $max_batch
  backend {
    outputs: [$outputs]
    output_mem_type: MEMORY_TYPE_CPU
    triton {
      model_name: "$model"
      version: -1
      grpc { url: "localhost:8001" }
    }
  }
  preprocess {
    network_format: IMAGE_FORMAT_$channels
    tensor_order: TENSOR_ORDER_LINEAR
    tensor_name: "$input"
    maintain_aspect_ratio: $keeps_aspect
    symmetric_padding: $centred
    frame_scaling_filter: 1  # bilinear
    normalize {
      scale_factor: $scale
      channel_offsets: $offsets
    }
  }
$ending""")

_PARSE_BOXES = Template("""\
  postprocess {
    labelfile_path: "labels.txt"
    detection {
      num_detected_classes: $classes
      custom_parse_bbox_func: "NvDsInferParseYoloV5CustomBatchedNMSTLT"
    }
  }
  custom_lib { path: "/opt/nvidia/deepstream/deepstream/lib/libnvds_infercustomparser.so" }
}
""")

_RAW_TENSORS = """\
  postprocess { other {} }
}
output_control { output_tensor_meta: true }
"""


def check_deepstream(spec: Spec) -> None:
    """Refuse pre-processing that nvinferserver cannot give, and warn of what it only comes near."""
    pixels = spec.input
    spread = max(abs(std * _scale(pixels) - 1) for std in pixels.std)
    if spread > MAX_STD_SPREAD:
        raise InvalidInputError(
            f"DeepStream scales all channels by one factor, but input.std is {list(pixels.std)}: "
            "move the scaling into the model, or leave out --outputs deepstream"
        )
    if len(set(pixels.std)) > 1:
        log.warning("DeepStream scales all channels by one factor, so one will be %.1f%% off", 100 * spread)
    if pixels.resize != "stretch" and any(pixels.fill):
        log.warning(
            "DeepStream pads with black, not with %s, so scores will differ a little", list(pixels.fill)
        )
    if pixels.resize == "torchvision":
        log.warning("DeepStream fits frames to the whole canvas, whatever input.min_size and max_size say")


def deepstream_files(spec: Spec) -> dict[str, str]:
    """By file name."""
    outputs = drop_in(spec, "deepstream").outputs
    for_parser = [tensor.name for name, tensor in outputs.items() if name != wire.MASKS]
    ending = _PARSE_BOXES.substitute(classes=len(spec.labels))
    files = {
        "labels.txt": "".join(f"{_label_line(label, index)}\n" for index, label in enumerate(spec.labels)),
        "nvinferserver.txt": _config(spec, for_parser, ending),
    }
    if wire.MASKS in outputs:
        files["nvinferserver_masks.txt"] = _config(
            spec, [*for_parser, outputs[wire.MASKS].name], _RAW_TENSORS
        )
    return files


def _config(spec: Spec, outputs: list[str], ending: str) -> str:
    return _CONFIG.substitute(
        max_batch=spec.limits.max_batch,
        outputs=", ".join(f'{{ name: "{name}" }}' for name in outputs),
        model=drop_in(spec, "deepstream").name,
        channels=spec.input.channels.upper(),
        input=wire.INPUT,
        keeps_aspect=int(spec.input.resize != "stretch"),
        centred=int(spec.input.resize == "letterbox"),
        scale=_scale(spec.input),
        offsets=[float(mean) for mean in spec.input.mean],
        ending=ending,
    )


def _scale(pixels: Input) -> float:
    return 1 / statistics.fmean(pixels.std)


def _label_line(label: str, class_id: int) -> str:
    """DeepStream splits a line at semicolons and skips an empty one, which would shift every later class."""
    return " ".join(label.replace(";", ",").split()) or str(class_id)
