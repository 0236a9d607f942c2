import re
from pathlib import Path

import pytest

from support import ROOT
from support.pages import PAGES, prose


def links(page):
    """Those within the project, each as a path and an anchor."""
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [
        (((ROOT / page).parent / (path or Path(page).name)).resolve(), anchor) for path, anchor in targets
    ]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert [path for path, _ in links(page) if not (path.exists() and path.is_relative_to(ROOT))] == []
    assert [(path, anchor) for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links("README.md")}
    assert [page for page in PAGES[1:] if ROOT / page not in linked] == []
