"""The text of the `boxcar.yaml` that a build leaves: every key, the record, and the user's comments."""

import bisect
import codecs
import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from boxcar_server.spec import Spec
from boxcar_server.spec.file import PATH_KEYS, as_yaml
from boxcar_server.spec.record import RECORD, Origin, record_of

_RECORD_COMMENT = """\
# The build's record of where each value came from. A rebuild keeps what was given, and infers the
# rest again. A value that you change above becomes your setting; there is no need to edit this.
"""


def text_for_user(spec: Spec, origins: Mapping[str, Origin], folder: Path, former: bytes = b"") -> str:
    """For a spec that will lie in `folder`. The comments in the `former` text go above the same keys."""
    keys = spec.model_dump(mode="json", exclude_none=True)
    keys |= {key: _relative_to(folder, keys[key]) for key in PATH_KEYS if key in keys}
    text = f"{as_yaml(keys)}\n{_RECORD_COMMENT}{RECORD}:\n"
    for origin, checksums in record_of(keys, origins).items():
        pairs = " ".join(f"{key}:\0'{checksum}'," for key, checksum in checksums.items()).rstrip(",")
        lines = textwrap.wrap(f"{origin}: {{{pairs}}}", 100, initial_indent="  ", subsequent_indent="    ")
        text += "".join(f"{line}\n" for line in lines).replace("\0", " ")
    is_utf_16 = former.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return _with_comments(text, former.decode("utf-16" if is_utf_16 else "utf-8-sig"))


def _relative_to(folder: Path, value: Any) -> Any:
    """Files that lie beside the spec move with the repository."""
    if isinstance(value, list):
        return [_relative_to(folder, item) for item in value]
    return f"./{Path(value).relative_to(folder)}" if Path(value).is_relative_to(folder) else value


def _with_comments(text: str, former: str) -> str:
    """A comment whose key is gone goes to the top."""
    lines, places = text.splitlines(keepends=True), {key: line for line, key in _keys_by_line(text).items()}
    above: dict[int, str] = {}
    for key, comment in _comments(former):
        line = places.get(key, places.get(key.partition(".")[0], 0))
        above[line] = above.get(line, "") + " " * (len(lines[line]) - len(lines[line].lstrip())) + comment
    return "".join(above.get(number, "") + line for number, line in enumerate(lines))


def _comments(text: str) -> Iterator[tuple[str, str]]:
    """Each of the user's comments, after the key that it is about: the one on its line, or else the next."""
    keys = _keys_by_line(text)
    starts = list(keys)
    for before, after in itertools.pairwise(yaml.scan(text)):
        between = text[before.end_mark.index : after.start_mark.index]
        for offset, line in enumerate(between.split("\n")):
            if (found := re.search("#.*", line.rstrip())) and found[0] not in _RECORD_COMMENT.splitlines():
                trails = not offset and before.end_mark.column > 0
                place = bisect.bisect(starts, before.end_mark.line + offset) - trails
                yield keys[starts[place]] if 0 <= place < len(starts) else "", found[0] + "\n"


def _keys_by_line(text: str) -> dict[int, str]:
    """The first key on each line, for the top level and for the sections."""
    root, keys = yaml.compose(text), dict[int, str]()
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        keys.setdefault(key.start_mark.line, key.value)
        for inner, _ in value.value if isinstance(value, yaml.MappingNode) and not value.flow_style else ():
            keys.setdefault(inner.start_mark.line, f"{key.value}.{inner.value}")
    return keys
