"""A YAML list of sources, each with its own name, region, lines and zones."""

import contextlib
import difflib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from boxcar.contract.errors import InvalidInputError
from boxcar.contract.parameter_kinds import region
from boxcar.contract.yaml_file import KeyPath, YamlFile
from boxcar.sources.finding import Source, find_listed, find_sources, without_secrets
from boxcar_cli.tools.counting.views import View, anchor_of, line_of, named, points_of, zone_of

KEYS = ("source", "name", "roi", "lines", "zones", "anchor")

Place = TypeVar("Place")


class Plan(NamedTuple):
    sources: list[Source]
    views: dict[str, View]
    """By source name."""
    sample: list[str]
    """What was named, with each YAML list replaced by its files."""


def plan_sources(given: Sequence[str], common: View, anchor: str) -> Plan:
    """`common` and `anchor` are what the flags say of every source."""
    pairs: list[tuple[Source, View]] = []
    sample: list[str] = []
    for are_lists, group in itertools.groupby(given, _is_yaml_file):
        texts = list(group)
        if are_lists:
            listed = [pair for text in texts for pair in _SourceList(Path(text).expanduser(), anchor).read()]
            pairs += [(source, view.over(common)) for source, view in listed]
            sample += [str(source.target) for source, _ in listed if isinstance(source.target, Path)]
        else:
            pairs += [(source, common) for source in find_sources(texts)]
            sample += texts
    sources = find_sources([source for source, _ in pairs])  # which makes their names unique
    return Plan(sources, {each.name: view for each, (_, view) in zip(sources, pairs, strict=True)}, sample)


def _is_yaml_file(text: str) -> bool:
    return text.lower().endswith((".yaml", ".yml")) and "://" not in text


class _SourceList:
    def __init__(self, path: Path, anchor: str) -> None:
        self._file, self._anchor = YamlFile(path), anchor
        self._content = self._file.read()
        self._written = defaultdict[KeyPath, list[str | int]](list)
        """The keys under each, including those that were left blank."""
        for keys in filter(None, self._file.lines):
            self._written[keys[:-1]].append(keys[-1])

    def read(self) -> Iterator[tuple[Source, View]]:
        """The file holds a list, or a mapping from names, which may stand under `sources`."""
        content, top = self._content, KeyPath()
        if isinstance(content, dict) and list(content) == ["sources"]:
            content, top = content["sources"], ("sources",)
        if not content or isinstance(content, str) or (isinstance(content, dict) and not _are_named(content)):
            raise InvalidInputError(
                f"{self._file.path} is no list of sources: each entry should start with `- source: door.mp4`"
            )
        for key in self._written[top]:
            entry = content[int(key)] if isinstance(content, list) else content.get(key, "")
            yield from self._entry(entry, (*top, key), key if isinstance(key, str) else "")

    def _entry(self, entry: Any, keys: KeyPath, name: str) -> Iterator[tuple[Source, View]]:
        entry = entry if isinstance(entry, dict) else {"source": entry}
        for key in (str(key) for key in self._written[keys] if key not in KEYS):
            with self._at(*keys, key):
                nearest = _nearest_key(key)
                hint = f"Did you mean `{nearest}`?" if nearest else f"The keys are {', '.join(KEYS)}"
                raise InvalidInputError(f"{without_secrets(key)!r:.80} is not a key. {hint}")
        with self._at(*keys):
            target, name = entry.get("source"), entry.get("name", name)
            if not (target and isinstance(target, str) and isinstance(name, str)):
                raise InvalidInputError("each entry needs one `source`, such as a file or a URL")
        with self._at(*keys, "roi"):
            roi = entry.get("roi") and region("roi", sum(points_of(entry["roi"]), ()) or entry["roi"])
        with self._at(*keys, "anchor"):
            anchor = anchor_of(str(entry.get("anchor", self._anchor)))
        lines = self._places(entry.get("lines", []), (*keys, "lines"), line_of, anchor)
        zones = self._places(entry.get("zones", []), (*keys, "zones"), zone_of, anchor)
        with self._at(*keys):
            view = View(roi or None, lines, zones)
        found = find_listed(target.strip(), self._file.path)
        return ((source, view) for source in find_sources({without_secrets(name): found} if name else found))

    def _places(
        self, given: Any, keys: KeyPath, make: Callable[[str, object, str], Place], anchor: str
    ) -> tuple[Place, ...]:
        """A mapping from names to points, or a list of what the flag takes."""
        if isinstance(given, str):
            with self._at(*keys):
                return (make(*named(given, "a line or a zone"), anchor),)
        places: list[Place] = []
        for key in self._written[keys]:
            if isinstance(given, list):
                places += self._places(given[int(key)], (*keys, key), make, anchor)
            else:
                with self._at(*keys, key):
                    places.append(make(str(key), given.get(key, ""), anchor))
        return tuple(places)

    @contextlib.contextmanager
    def _at(self, *keys: str | int) -> Iterator[None]:
        try:
            yield
        except InvalidInputError as error:
            raise InvalidInputError(f"{self._file.place(keys)}: {error}") from None


def _are_named(content: dict[str, Any]) -> bool:
    """Whether a mapping holds sources by name, and is not a spec, a data set or a list under another key."""
    nested = (each for each in content.values() if isinstance(each, list | dict))
    return "source" not in content and all(
        isinstance(each, dict) and any(map(_nearest_key, each)) for each in nested
    )


def _nearest_key(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), KEYS, n=1)), None)
