import re
import runpy

import pytest

from support import ROOT

SURFACE = ROOT / "tests/release/surface"


@pytest.fixture(scope="module")
def generated():
    return runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()


@pytest.mark.parametrize("page", ["api.md", "commands.md"])
def test_a_generated_page_is_current(generated, page):
    assert (ROOT / "docs" / page).read_text("utf-8") == generated[page], "run `python docs/generate.py`"


def test_every_public_python_name_is_on_its_page(generated):
    names = re.findall(r"^\w+\.(?:\w+\.)?([A-Za-z]\w*)", (SURFACE / "python.txt").read_text(), re.MULTILINE)
    assert names and not {name for name in names if f"{name}`" not in generated["api.md"]}


def test_every_flag_and_variable_is_on_its_page(generated):
    words = re.findall(r"--[\w-]+|BOXCAR_\w+", (SURFACE / "commands.txt").read_text())
    assert words and not set(words) - set(re.findall(r"[\w-]+", generated["commands.md"]))
