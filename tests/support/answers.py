"""Frames that can be told apart by their answers, and what a server says about its own work."""

import io
import re

import numpy as np
import urllib3
from PIL import Image

from support.toy import LABELS, toy_box, toy_frame


def numbered_frame(number, *, scale=1):
    """Each of 108 numbers has its own cell and colour."""
    return toy_frame((*_cell(number), number % 3, 0.9), scale=scale)


def assert_is_answer_to(number, found, *, scale=1, labels=LABELS):
    assert list(found.labels) == [labels[number % 3]]
    np.testing.assert_allclose(found.boxes_xyxy, [toy_box(*_cell(number), scale=scale)], atol=0.01)


def _cell(number):
    return 1 + number // 3 % 6, 1 + number // 18 % 6


def png(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def assert_same(found, expected):
    assert found.size_hw == expected.size_hw
    np.testing.assert_array_equal(found.class_ids, expected.class_ids)
    np.testing.assert_array_equal(found.scores, expected.scores)
    np.testing.assert_allclose(found.boxes_xyxy, expected.boxes_xyxy, atol=1e-3)
    np.testing.assert_allclose(found.box_masks, expected.box_masks.astype(int), atol=1)


def regions_of(server, kind="system"):
    """Triton's list of registered shared memory."""
    return urllib3.request("GET", f"{server.http_url}/v2/{kind}sharedmemory/status").json()


def counted(server, metric, model="detector"):
    text = urllib3.request("GET", server.metrics_url).data.decode()
    return sum(
        map(float, re.findall(rf'^{metric}\{{[^}}]*model="{model}"[^}}]*\}} (\S+)$', text, re.MULTILINE))
    )
