"""Reading the README and the pages of docs/."""

import re
import textwrap

from support import ROOT

PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


def blocks(page, section=None):
    """The language and the text of each fenced block, in a page or under one of its headings."""
    text = (ROOT / page).read_text("utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return [(language, textwrap.dedent(code)) for language, code in _BLOCK.findall(text)]


def prose(page):
    return _BLOCK.sub("", (ROOT / page).read_text("utf-8"))
