import pytest

from boxcar import InvalidInputError
from boxcar_cli.tools.evaluation.categories import match_categories

NAMES = {1: "person", 2: "airplane", 4: "traffic light"}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["person", "airplane", "traffic light"], {0: 1, 1: 2, 2: 4}),
        (["Traffic_Light", "airplane", "person"], {0: 4, 1: 2, 2: 1}),
        (["person", "aeroplane", "traffic light"], {0: 1, 1: 2, 2: 4}),
        (["__background__", "person", "airplane", "N/A", "traffic light"], {1: 1, 2: 2, 4: 4}),
        (["airplane", "dog", "cat"], {0: 2}),
        (["person"], {0: 1}),
        (["0", "1", "2"], {0: 1, 1: 2, 2: 4}),
        (["background", "1", "2", "3"], {1: 1, 2: 2, 3: 4}),
        (["0", "1", "2", "3", "4"], {1: 1, 2: 2, 4: 4}),
    ],
)
def test_classes_find_their_categories(labels, expected):
    assert match_categories(labels, NAMES) == expected


@pytest.mark.parametrize(
    ("labels", "names", "used", "expected"),
    [
        ("A+ A- B", "B A- A+", "012", "210"),
        ("a+ a- b", "B A- A+", "012", "210"),
        ("a A", "A a", "01", "10"),
        ("1.5 15", "15 x 1.5", "012", "20"),
        ("A+ B C", "B A-", "01", "-0-"),
        ("+ -", "- +", "01", "10"),
        ("crane dog crane", "crane dog crane", "012", "012"),
        ("background cat", "cat background", "01", "10"),
        ("class_0 class_1", "pets cat dog", "12", "12"),
        ("class_0 class_1", "pets cat dog", "2", "12"),
        ("class_0 class_1 class_2", "pets cat dog", "12", "012"),
        ("class_0", "pets cat", "1", "1"),
        ("dog cat", "cat cat dog", "12", "21"),
        ("cat", "cat Cat", "1", "1"),
    ],
)
def test_names_and_unused_categories(labels, names, used, expected):
    matched = match_categories(labels.split(), dict(enumerate(names.split())), set(map(int, used)))
    assert matched == {class_id: int(digit) for class_id, digit in enumerate(expected) if digit != "-"}


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ("cat cat dog", "dog cat"),
        ("cat dog", "dog cat cat"),
        ("CAT dog", "dog cat Cat"),
        ("0 1", "a b c d"),
        ("helmets", "person helmet vest"),
        ("0", "a b"),
    ],
)
def test_a_match_that_is_not_one_to_one_is_an_error(labels, names):
    with pytest.raises(InvalidInputError, match="one to one"):
        match_categories(labels.split(), dict(enumerate(names.split())))
