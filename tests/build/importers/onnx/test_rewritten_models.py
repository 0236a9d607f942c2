"""Real models, rewritten in ways that keep their meaning, come out right or name a next step that works."""

import functools
import re

import numpy as np
import pytest

from boxcar import InvalidInputError
from boxcar.contract.images import decode_image
from boxcar_build.importers.onnx.labels import COCO
from support import rewrites
from support.graphs import detect, imported

IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
UNIT = {"mean": (0, 0, 0), "std": (255, 255, 255)}
MODELS = {
    "yolov8n": {**UNIT, "channels": "rgb", "height": 320, "width": 320},
    "deimv2-atto": {**UNIT, "channels": "rgb"},
    "picodet-xs-nms": {**IMAGENET, "channels": "rgb"},
    "yolox_nano": {"mean": (0, 0, 0), "std": (1, 1, 1), "channels": "bgr"},
    "nanodet-m-320": {key: values[::-1] for key, values in IMAGENET.items()} | {"channels": "bgr"},
}
WITH_THEIR_OWN_TAIL = ("deimv2-atto", "picodet-xs-nms")


def size_of(name):
    return {key: value for key, value in MODELS[name].items() if key in ("height", "width")}


@functools.cache
def photo_of(data):
    """It is square, so that every rule of resizing places it alike."""
    return decode_image((data / "coco" / "images" / "000000000139.jpg").read_bytes())[:, :426]


@functools.cache
def found_by_original(name, data):
    return detect(imported(data / "models" / f"{name}.onnx", input=MODELS[name]), [photo_of(data)])[0]


def rewritten(name, data, random):
    model, recipe = rewrites.opened(data / "models" / f"{name}.onnx"), MODELS[name]
    scale, order = random.choice(["as it is", "in the graph", "in the weights"], 2)
    if scale == "in the weights":
        rewrites.fold_scale(
            model, 255 if recipe["std"][0] == 1 else np.reciprocal(recipe["std"], dtype=float)
        )
    if order == "in the weights":
        rewrites.fold_swap(model)
    if scale == "in the graph":
        step = -1 if order == "in the weights" else 1
        std = 1 / 255 if recipe["std"][0] == 1 else recipe["std"][::step]
        rewrites.normalise_in_graph(model, recipe["mean"][::step], std)
    if order == "in the graph":
        rewrites.swap_in_graph(model)
    transposes, reorders, strips = random.random(3) < 0.5
    if transposes and name not in WITH_THEIR_OWN_TAIL:
        rewrites.transpose_outputs(model)
    if reorders:
        rewrites.reorder_outputs(model, random)
    if strips:
        rewrites.strip(model)
    print(f"{name}: scale {scale}, order {order}, {transposes=:d} {reorders=:d} {strips=:d}")
    return model


def import_as_told(path, keys, data):
    """Follow each refusal's first advice, as a user would."""
    try:
        return imported(path, **keys)
    except InvalidInputError as error:
        print(message := str(error))
        if "--sample" in message and "sample" not in keys:
            return import_as_told(path, keys | {"sample": str(data / "coco" / "images")}, data)
        if (family := re.search(r"--family (\S+)", message)) and "family" not in keys:
            return import_as_told(path, keys | {"family": family[1]}, data)
        if "--labels" in message and "labels" not in keys:
            return import_as_told(path, keys | {"labels": COCO}, data)
        raise


@pytest.mark.accuracy
@pytest.mark.parametrize("seed", range(8))
def test_a_rewritten_model_finds_what_the_original_does(seed, data, tmp_path):
    name = list(MODELS)[seed % len(MODELS)]
    path = rewrites.saved(rewritten(name, data, np.random.default_rng(seed)), tmp_path / "rewritten.onnx")
    model = import_as_told(path, {"input": size_of(name)}, data)
    print(model.notes[-1].text)
    (found,), expected = detect(model, [photo_of(data)]), found_by_original(name, data)
    assert expected["scores"][2] > 0.3
    np.testing.assert_allclose(found["scores"][:3], expected["scores"][:3], atol=2e-3)
    np.testing.assert_allclose(found["boxes"][:3], expected["boxes"][:3], atol=0.5)
    np.testing.assert_array_equal(found["classes"][:3], expected["classes"][:3])
