"""Lists of labels as people type them."""

import pytest

from boxcar import InvalidInputError
from boxcar_server.spec.labels import read_labels


@pytest.fixture
def labels_of(tmp_path):
    def read(text):
        (tmp_path / "labels.txt").write_text(text, encoding="utf-8")
        return read_labels(tmp_path / "labels.txt")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "# classes\ncat\nhot dog\n",
        "cat  # the pet\n// food\nhot dog",
        "1: cat\n2: hot dog\n",
        "# id name\n0 cat\n1 hot dog\n",
        "2. hot dog\n1. cat\n",
        "0,cat\r\n1,hot dog\r\n,\r\n",
        "1\tcat\n2\thot dog\n",
        "- cat\n- hot dog\n",
        '"cat",\n"hot dog",\n',
        "0: 'cat',\n1: 'hot dog'\n",
    ],
)
def test_a_typed_list_gives_the_clean_one(labels_of, text):
    assert labels_of(text) == ("cat", "hot dog")


@pytest.mark.parametrize(
    "labels",
    [("20 km/h", "30 km/h"), ("1 euro", "2 euro"), ("C#", "#1"), ("0", "1", "2"), ("1.5 l", "2.5 l")],
)
def test_labels_that_look_like_markup_stay_whole(labels_of, labels):
    assert labels_of("\n".join(labels)) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1: cat\n3: dog\n", "the id 3 where 2 should come"),
        ("0: cat\n0: dog\n", "the id 0 where 1 should come"),
        ("id,name\n0,cat\n1,dog\n", "numbers its labels, but not 'id,name'"),
        ("names:\n- cat\n", "'names:', which is no label"),
        ("['cat', 'dog']", "which is no label"),
    ],
)
def test_a_list_in_doubt_names_the_line(labels_of, text, message):
    with pytest.raises(InvalidInputError, match=message):
        labels_of(text)
