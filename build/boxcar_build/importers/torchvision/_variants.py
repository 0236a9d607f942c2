"""The R-CNNs that torchvision knows by name, with its weights or the user's."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torchvision import models

from boxcar import BoxcarError, InvalidInputError
from boxcar_build.importers.imported import Note

VARIANTS = (
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
)
_CLASS_WEIGHTS = "roi_heads.box_predictor.cls_score.weight"
_SAVE_AGAIN = "Save the weights with torch.save(model.state_dict(), FILE)."
_OTHER_ROUTE = "For a model with other parts, pass the module itself to boxcar_build.build()."


def load_variant(name: str, weights: str | None) -> tuple[torch.nn.Module, list[Note]]:
    if name not in VARIANTS:
        raise InvalidInputError(f"torchvision:{name} cannot be served. Choose from {', '.join(VARIANTS)}.")
    published = models.get_model_weights(name).__members__
    if weights is None or weights in published:
        chosen = published[weights or "DEFAULT"]
        return _pretrained(name, chosen), [Note("read", f"weights: torchvision's {chosen.name}")]
    return _fine_tuned(name, Path(weights).expanduser()), [Note("read", f"weights: {weights}")]


def _pretrained(name: str, weights: Any) -> torch.nn.Module:
    try:
        module: torch.nn.Module = models.get_model(name, weights=weights)
    except (OSError, RuntimeError) as error:
        raise BoxcarError(
            f"could not download the weights of torchvision:{name}: {error}. "
            f"Fetch {weights.url} another way and pass it as --weights."
        ) from error
    return module


def _fine_tuned(name: str, path: Path) -> torch.nn.Module:
    state = _read_state(path)
    module: torch.nn.Module = models.get_model(
        name, weights=None, weights_backbone=None, num_classes=len(state[_CLASS_WEIGHTS])
    )
    try:
        missing, unexpected = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        fault = str(error).splitlines()[1].strip()
        raise InvalidInputError(f"{path} does not fit torchvision:{name}: {fault} {_OTHER_ROUTE}") from error
    if missing or unexpected:
        fault = f"it lacks {missing[0]}" if missing else f"the model has no place for {unexpected[0]}"
        raise InvalidInputError(
            f"{path} does not fit torchvision:{name}: {fault}. Name the one you trained. {_OTHER_ROUTE}"
        )
    return module


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    """A state dict, bare or in a training checkpoint, less the prefix that a wrapper gave its keys."""
    saved = _read_file(path)
    if not isinstance(saved, Mapping):
        raise InvalidInputError(f"{path} holds a {type(saved).__name__}, not a state dict. {_SAVE_AGAIN}")
    state = next((saved[key] for key in ("model", "state_dict", "model_state_dict") if key in saved), saved)
    names = [str(key) for key in state] if isinstance(state, Mapping) else []
    prefixes = [name.removesuffix(_CLASS_WEIGHTS) for name in names if name.endswith(_CLASS_WEIGHTS)]
    if not prefixes:
        raise InvalidInputError(
            f"{path} holds no torchvision R-CNN: it has no {_CLASS_WEIGHTS}. Export other detectors to ONNX "
            "and build from that file."
        )
    return {str(key).removeprefix(prefixes[0]): value for key, value in state.items()}


def _read_file(path: Path) -> Any:
    if not path.is_file():
        raise InvalidInputError(f"the weights file {path} does not exist. Correct the path in --weights.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        # torchvision's own training script saves its arguments beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
    ) as error:
        raise InvalidInputError(
            f"{path} is damaged, or holds more than weights. Pickled modules are not loaded, as they can "
            "run code: save the weights with torch.save(model.state_dict(), FILE) or as .safetensors."
        ) from error
