import numpy as np
import pytest

from boxcar import InvalidInputError, ModelInfo
from boxcar.contract.geometry import Canvas
from boxcar.contract.parameters import (
    PARAMETERS,
    ParameterOptions,
    read_parameters,
    score_thresholds,
    write_defaults,
    write_parameters,
)
from boxcar.transport.options import settled
from boxcar_server.spec.file import parse_spec

DEFAULTS = {"score_threshold": 0.25, "max_detections": 300, "class_thresholds": "1=0.5"}
INFO = ModelInfo(("person", "car", "dog", "car"), Canvas(64, 64), DEFAULTS, 8, 1 << 20, 1 << 20)


def test_every_option_is_in_the_table():
    assert {parameter.option for parameter in PARAMETERS} == set(ParameterOptions.__annotations__)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (None, [0.25, 0.5, 0.25, 0.25]),
        ({}, [0.25, 0.5, 0.25, 0.25]),
        (0.1, [0.1, 0.1, 0.1, 0.1]),
        ({"person": 0.6}, [0.6, 0.5, 0.25, 0.25]),
        ({"person": 0.6, "*": 0.2}, [0.6, 0.2, 0.2, 0.2]),
        ({"car": np.float32(0.75), np.int64(2): 0, "0": 1}, [1, 0.75, 0, 0.75]),
    ],
)
def test_a_requests_thresholds_go_on_top_of_the_models(score, expected):
    np.testing.assert_array_equal(score_thresholds({"score": score}, INFO), np.float32(expected))


@pytest.mark.parametrize("roi", [(2.5, 3, 9.1, 20), "2, 3, 10, 20", np.float32([2, 3.9, 10, 19.5])])
def test_a_region_is_rounded_outwards(roi):
    sent = write_parameters(settled({"roi": roi}), INFO)
    assert sent == {"roi": "2,3,10,20"}
    assert read_parameters(sent, INFO)["roi"] == (2, 3, 10, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": {"person": 0.9}}, r"pass score=\{'person': 0.9\}"),
        ({"score": {"persons": 0.9}}, "no class 'persons'; its nearest labels are person"),
        ({"score": {"person": 60}}, r"score\['person'\] must be a number from 0 to 1"),
        ({"score": {"*": None}}, r"score\['\*'\] must be a number"),
        ({"score": {"person": 0.5, 0: 0.6}}, "two thresholds"),
        ({"score": {9: 0.5}}, "class id must be"),
        ({"roi": (0, 0, 10)}, "x1,y1,x2,y2"),
        ({"roi": (100, 100, 50, 50)}, "x1 < x2"),
        ({"roi": [(0, 0), (10, 10)]}, "x1,y1,x2,y2"),
        ({"roi": (0, 0, 10**400, 10)}, "x1,y1,x2,y2"),
        ({"roi": (0, 0.5, 1, 1)}, "not in fractions"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(InvalidInputError, match=message):
        write_parameters(settled(options), INFO)


def test_a_spec_names_classes_by_label_or_id():
    spec = parse_spec({"defaults": {"class_thresholds": {"dog": "0.1", 0: 0.6}}})
    assert write_defaults(spec.defaults.model_dump(), INFO)["class_thresholds"] == "0=0.6,2=0.1"
