"""The settings of a `transformers` image processor, as keys of a spec's `input`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.hub import PROCESSOR

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def processor_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The frame is stretched, since a graph of fixed shape has no mask to hide padding with."""
    try:
        return {"resize": "stretch", "channels": "rgb", **_normalisation(settings), **_size(settings)}
    except (TypeError, ValueError, ZeroDivisionError, OverflowError) as error:
        raise InvalidInputError(
            f"Its {PROCESSOR} holds a size, mean or scale that is no number ({error}). Save the image "
            "processor again with `save_pretrained`."
        ) from error


def _normalisation(settings: Mapping[str, Any]) -> dict[str, Any]:
    kind = str(settings.get("image_processor_type", ""))
    levels = 1 / float(settings.get("rescale_factor", 1 / 255)) if settings.get("do_rescale", True) else 1
    mean, std = settings.get("image_mean") or _MEAN, settings.get("image_std") or _STD
    if not settings.get("do_normalize", not kind.startswith("RTDetr")):
        mean, std = 0, 1
    return {
        key: tuple(np.broadcast_to(np.array(values, float) * levels, 3).round(4).tolist())
        for key, values in (("mean", mean), ("std", std))
    }


def _size(settings: Mapping[str, Any]) -> dict[str, int]:
    """A square at the short side's length suits upright and wide photos alike."""
    match settings.get("size"):
        case {"height": int(height), "width": int(width)} | [int(width), int(height)]:
            pass
        case {"max_height": int(height), "max_width": int(width)}:
            pass
        case {"shortest_edge": int(side)} | int(side):
            sizes = settings["size"] if isinstance(settings["size"], dict) else {}
            height = width = min(side, sizes.get("longest_edge") or settings.get("max_size") or side)
        case {"longest_edge": int(side)}:
            height = width = side
        case _:
            return {}
    return {"height": height, "width": width}
