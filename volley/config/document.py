"""Reading YAML without deciding what its words mean.

YAML's own guesses make `no` a boolean and `1e-3` a string. Here an unquoted word stays a `Word`, and the
setting that it is given for decides. Only the parser's events are used, so no tag can build an object.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from protos.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "seq", "map"}


@dataclass(frozen=True)
class Word:
    """Text that was typed without quotes."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.text


class Table(dict[Word | str, Any]):
    """A YAML mapping, with the line of each key."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Word | str, int] = {}


def read_document(path: Path) -> Any:
    """The file as tables, lists, words and strings. An empty file gives None."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a YAML file, such as a run's config.yaml.")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over the 1 MiB that a config file may have. Is it the right file?")
    return parse(_tidy(_decode(data)), str(path))


def parse(text: str, source: str) -> Any:
    try:
        return _Builder(yaml.parse(text, _PARSER), source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = error.context_mark.line + 1 if error.context_mark else line
        since = f" in what starts on line {start}" if start != line else ""
        remedy = "Write `name: value`, indent a section's settings alike, and close quotes and brackets."
        if "escape" in str(error.problem) or "hex" in str(error.problem):
            remedy = "Put a path with backslashes in single quotes."
        raise InputError(f"{source}, line {line}: not YAML: {error.problem}{since}. {remedy}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{source} holds characters that are not text. Save it as plain UTF-8.") from None


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        # What Windows editors call ANSI.
        return data.decode("cp1252", errors="replace")


def _tidy(text: str) -> str:
    """Editors indent with tabs, and text from the web has no-break spaces and Markdown fences."""
    text = re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")
    text = re.sub(r"(?m)^```\w* *$", "", text)
    return re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(), text)


@dataclass(frozen=True)
class _Anchored:
    value: Any
    size: int
    height: int


class _Builder:
    """Turns events into values, counting the size and depth that they have with aliases expanded."""

    def __init__(self, events: Iterator[Any], source: str) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0
        self._deepest = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            value = self._value(next(self._events), 0)
            if value == Word(""):
                continue
            if found is not None:
                raise self._error(event, "a second YAML document starts here. Remove the `---`.")
            found = value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"*{event.anchor} names nothing above it. If it is text, quote it.")
            anchored = self._anchors[event.anchor]
            self._grow(event, anchored.size, depth + anchored.height)
            return anchored.value
        if event.tag and event.tag.removeprefix(_TAG_PREFIX) not in _PLAIN_TAGS:
            tag = event.tag.replace(_TAG_PREFIX, "!!")
            raise self._error(event, f"the tag {tag} is not allowed. Write a plain value.")

        size_before, deepest_before, self._deepest = self._size, self._deepest, depth
        self._grow(event, len(getattr(event, "value", "")) or 1, depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            quoted = event.tag == f"{_TAG_PREFIX}str" if event.tag else bool(event.style)
            value = event.value if quoted else Word(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._children()]
        else:
            value = self._table(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _table(self, depth: int) -> Table:
        table, merged = Table(), []
        for event in self._children():
            key = self._value(event, depth)
            value = self._value(next(self._events), depth)
            if not isinstance(key, Word | str):
                raise self._error(event, "a list or a mapping stands where a name is due.")
            if key == Word("<<"):
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, Table) for other in merged):
                    raise self._error(event, "`<<` takes a mapping, or a list of them.")
            elif key in table:
                raise self._error(event, f"{key} is given twice, first on line {table.lines[key]}. Keep one.")
            else:
                table[key], table.lines[key] = value, event.start_mark.line + 1
        for other in merged:
            for key in other:
                table.setdefault(key, other[key])
                table.lines.setdefault(key, other.lines[key])
        return table

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if self._size > MAX_BYTES:
            raise self._error(event, "aliases expand the file past the 1 MiB that a config may have.")
        if depth > MAX_DEPTH:
            raise self._error(event, f"values are nested over {MAX_DEPTH} deep. Flatten them.")

    def _error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._source}, line {event.start_mark.line + 1}: {problem}")
