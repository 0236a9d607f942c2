"""The default model, DETR. The hub has only its weights, so its ONNX graph is built here, without PyTorch."""

import json
import logging
import tempfile
from pathlib import Path

import huggingface_hub
import onnx
from safetensors.numpy import load_file

from boxcar import BoxcarError
from boxcar_build import cache
from boxcar_build.importers.detr._model import detr_model

__all__ = ["DEFAULT_MODEL", "DEFAULT_SIZE", "detr_onnx"]

log = logging.getLogger(__name__)

DEFAULT_MODEL = "facebook/detr-resnet-50"
DEFAULT_SIZE = (800, 800)
"""Height and width. It was trained on short sides up to 800; a square suits upright and wide photos alike."""


def detr_onnx(height: int, width: int) -> Path:
    """The cached ONNX file for this input size. Only the first call for a size asks the hub.

    It takes RGB `images` (B, 3, height, width), normalised as for ImageNet. It gives `logits` (B, 100, 92),
    whose last column is no object, and `pred_boxes` (B, 100, 4): centre and size in 0..1.
    """
    version = cache.code_digest(Path(__file__).parent.glob("*.py"))[:8]
    path = cache.cache_dir() / "models" / f"detr-resnet-50-{height}x{width}-{version}.onnx"
    with cache.locked(path.stem):
        if not path.exists():
            log.info("making %s from its weights, a download of 167 MB the first time", DEFAULT_MODEL)
            config = json.loads(_download("config.json").read_bytes())
            _save_whole(detr_model(load_file(_download("model.safetensors")), config, height, width), path)
    return path


def _download(name: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(DEFAULT_MODEL, name))
    except Exception as error:  # the hub's client lets the errors of its several transports through
        raise BoxcarError(
            f"could not download {name} of {DEFAULT_MODEL} from the Hugging Face hub. Check the network, or "
            f"set HF_ENDPOINT to a mirror. The hub's client said: {error}"
        ) from error


def _save_whole(model: onnx.ModelProto, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        onnx.save(model, draft)
        draft.replace(path)
