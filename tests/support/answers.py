"""Frames that can be told apart by their answers."""

import io

import numpy as np
from PIL import Image

from support.toy import LABELS, toy_box, toy_frame


def numbered_frame(number, *, scale=1):
    """Each of 108 numbers has its own cell and colour."""
    return toy_frame((*_cell(number), number % 3, 0.9), scale=scale)


def assert_is_answer_to(number, found, *, scale=1, labels=LABELS):
    assert list(found.labels) == [labels[number % 3]]
    np.testing.assert_allclose(found.boxes_xyxy, [toy_box(*_cell(number), scale=scale)], atol=0.01)


def assert_answers_frame(outputs, number):
    """The same, for the wire's outputs."""
    assert outputs["detection_classes"].tolist() == [[number % 3]]
    np.testing.assert_allclose(outputs["detection_boxes"][0], [toy_box(*_cell(number))], atol=0.1)


def _cell(number):
    return 1 + number // 3 % 6, 1 + number // 18 % 6


def encode(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def assert_same(found, expected):
    assert found.size_hw == expected.size_hw
    np.testing.assert_array_equal(found.class_ids, expected.class_ids)
    np.testing.assert_array_equal(found.scores, expected.scores)
    np.testing.assert_allclose(found.boxes_xyxy, expected.boxes_xyxy, atol=1e-3)
    np.testing.assert_allclose(found.box_masks, expected.box_masks.astype(int), atol=1)
