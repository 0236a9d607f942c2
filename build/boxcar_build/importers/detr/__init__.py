"""DETR, the default model or a fine-tuned one. Its graph is written from its weights, without PyTorch."""

import logging
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from boxcar import InvalidInputError
from boxcar_build import cache
from boxcar_build.importers.detr._graph import UnsupportedError
from boxcar_build.importers.detr._model import detr_model
from boxcar_build.importers.detr._weights import read_weights
from boxcar_build.importers.hub import CONFIG, DEFAULT_MODEL, PROCESSOR, WEIGHTS, Checkpoint
from boxcar_build.importers.processor import processor_keys

__all__ = ["DEFAULT_MODEL", "detr_graph", "detr_input", "detr_onnx"]

log = logging.getLogger(__name__)

DEFAULT_PROCESSOR = {"size": 800}


def detr_input(checkpoint: Checkpoint) -> dict[str, Any]:
    """The keys of `input` that its image processor sets. What that leaves out is as DETR was trained."""
    keys = processor_keys(DEFAULT_PROCESSOR)
    if checkpoint == Checkpoint(DEFAULT_MODEL, is_local=False):
        return keys
    _config(checkpoint)
    return keys | processor_keys(checkpoint.settings(PROCESSOR) or {})


def detr_graph(checkpoint: Checkpoint, height: int, width: int) -> onnx.ModelProto:
    if checkpoint == Checkpoint(DEFAULT_MODEL, is_local=False):
        return onnx.load(detr_onnx(height, width))
    return _graph(checkpoint, height, width)


def detr_onnx(height: int, width: int) -> Path:
    """The default model's cached file for this input size. Only the first call for a size asks the hub."""
    version = cache.code_digest(Path(__file__).parent.glob("*.py"))[:8]
    path = cache.cache_dir() / "models" / f"detr-resnet-50-{height}x{width}-{version}.onnx"
    with cache.locked(path.stem):
        if not path.exists():
            log.info("making %s from its weights, a download of 167 MB the first time", DEFAULT_MODEL)
            _save_whole(_graph(Checkpoint(DEFAULT_MODEL, is_local=False), height, width), path)
    return path


def _config(checkpoint: Checkpoint) -> Mapping[str, Any]:
    config = checkpoint.settings(CONFIG)
    if config is None:
        raise InvalidInputError(
            f"It has no {CONFIG}. Name an ONNX file in it, as hf://{checkpoint.name}/model.onnx does."
        )
    kinds = config.get("architectures") or []
    if kinds and not any("ObjectDetection" in str(kind) for kind in kinds):
        raise InvalidInputError(
            f"It is a {kinds[0]}, which finds no boxes. Give a model for object detection, such as "
            f"{DEFAULT_MODEL}."
        )
    if config.get("model_type") != "detr":
        raise _needs_export(checkpoint, f"Its architecture is {config.get('model_type', 'not named')}")
    return config


def _graph(checkpoint: Checkpoint, height: int, width: int) -> onnx.ModelProto:
    config, files = _config(checkpoint), checkpoint.weight_files()
    if not files:
        raise _needs_export(checkpoint, f"It has no {WEIGHTS}, and Boxcar unpickles nothing")
    weights = read_weights(files)
    try:
        return detr_model(weights, config, height, width)
    except InvalidInputError:
        raise
    except UnsupportedError as error:
        raise _needs_export(checkpoint, f"It is a DETR with {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise _needs_export(
            checkpoint, f"Its {CONFIG} and weights are not a plain DETR's ({error})"
        ) from error


def _needs_export(checkpoint: Checkpoint, found: str) -> InvalidInputError:
    return InvalidInputError(
        f"{found}. From weights alone Boxcar builds DETR on a ResNet. Export this model to ONNX, and build "
        "exported/model.onnx, which keeps its labels and pre-processing:\n"
        "  uvx --from optimum --with 'optimum-onnx[onnxruntime]' --with timm "
        f"optimum-cli export onnx --task object-detection --model {shlex.quote(checkpoint.name)} exported"
    )


def _save_whole(model: onnx.ModelProto, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        onnx.save(model, draft)
        draft.replace(path)
