"""import-linter checks the layers. It cannot match a leading underscore, so this checks private modules."""

import ast

import pytest

from support import ROOT


def imported(path):
    """The dotted name of everything that a file imports."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("top", ["cli", "build", "server", "client"])
def test_a_private_name_is_imported_only_in_its_own_folder(top):
    files = sorted((ROOT / top).rglob("*.py"))
    trespasses = []
    for file in files:
        folder = ".".join(file.relative_to(ROOT / top).parent.parts)
        for name in imported(file):
            owner, is_private, _ = name.partition("._")
            if is_private and name.startswith("boxcar") and not f"{folder}.".startswith(f"{owner}."):
                trespasses.append(f"{file.relative_to(ROOT)} imports {name}")
    assert files and not trespasses
