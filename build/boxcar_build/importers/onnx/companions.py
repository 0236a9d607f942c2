"""The settings that Hugging Face's exporter saves beside an ONNX file."""

from pathlib import Path
from typing import Any

import onnx

from boxcar_build.importers.hub import CONFIG, PROCESSOR, read_json
from boxcar_build.importers.processor import processor_keys


def read_companions(model: onnx.ModelProto, path: Path) -> dict[str, Any]:
    """Copy the labels into the model's metadata, and return the image processor's keys of `input`."""
    if "pixel_values" not in [value.name for value in model.graph.input]:
        return {}
    config, processor = (path.with_name(name) for name in (CONFIG, PROCESSOR))
    settings = read_json(config) if config.is_file() else {}
    for key, name in (("id2label", "names"), ("model_type", "model_type")):
        if settings.get(key):
            model.metadata_props.add(key=name, value=str(settings[key]))
    return processor_keys(read_json(processor)) if processor.is_file() else {}
