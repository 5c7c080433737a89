"""What a setting's type takes, and reading what people give for it. Ranges are left to the schema."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from volley.config.document import MAX_DEPTH, Word

_NOTHING = {"", "~", "null", "none"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]{{1,3}})?")
_NOT_FINITE = {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}


class Misfit(ValueError):
    """A value is not of its setting's kind. The message says what is."""


@dataclass(frozen=True)
class Kind:
    """The alternatives of a type annotation."""

    plain: frozenset[Any]
    """Classes such as int, bool and NoneType, or Any."""
    choices: tuple[Any, ...]
    item: "Kind | None"
    """Of a list."""
    entry: "Kind | None"
    """Of a mapping."""

    @classmethod
    def of(cls, annotation: Any) -> "Kind":
        plain, item, entry = set(), None, None
        choices: list[Any] = []
        pending = [annotation]
        while pending:
            option = pending.pop(0)
            origin, arguments = get_origin(option), get_args(option)
            if origin in (Union, UnionType):
                pending += arguments
            elif origin is Annotated:
                pending.append(arguments[0])
            elif origin is Literal:
                choices += arguments
            elif origin in (tuple, list):
                item = cls.of(arguments[0])
            elif origin is dict:
                entry = cls.of(arguments[1])
            else:
                plain.add(option if option in (bool, int, float, NoneType, Any) else str)
        return cls(frozenset(plain), tuple(choices), item, entry)

    def describe(self) -> str:
        names = {int: "a whole number", float: "a number", str: "text"}
        options = [str(choice) for choice in self.choices]
        options += ["true", "false"] if bool in self.plain else []
        options += [name for kind, name in names.items() if kind in self.plain]
        options += [f"a list, each item {self.item.describe()}"] if self.item else []
        options += ["a mapping of names to values"] if self.entry else []
        options += ["null"] if NoneType in self.plain else []
        return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))

    def read(self, value: Any) -> Any:
        if Any in self.plain:
            return untyped(value)
        value = _builtin(value)
        if isinstance(value, Word | str):
            return self._read_text(value)
        if value is None or value is False:
            if type(value) in self.plain:
                return value
            if self._off_choice():
                return self._off_choice()
        elif isinstance(value, list | tuple):
            if self.item:
                return self._read_items(self.item, value)
        elif type(value) in self.plain:
            return value
        elif type(value) in (int, float):
            return self._read_text(str(value))
        raise Misfit(self.describe())

    def _read_text(self, value: Word | str) -> Any:
        text, unquoted = str(value), isinstance(value, Word)
        word = text.strip().lower()
        for choice in self.choices:
            if word == str(choice).lower():
                return choice
        if str in self.plain:
            # Quotes are how to give text that reads `none`.
            return None if unquoted and word in _NOTHING and NoneType in self.plain else _unicode(text)
        if bool in self.plain and word in (*_BOOLEANS, "0", "1"):
            return _BOOLEANS.get(word, word == "1")
        if (number := _number(word)) is not None:
            if float in self.plain:
                return float(number)
            if int in self.plain and number == int(number):
                return int(number)
        if word in _NOTHING or word == "off":
            if NoneType in self.plain:
                return None
            if self._off_choice() and word:
                return self._off_choice()
        if self.item:
            return self._read_items(self.item, self._split(self.item, value))
        raise Misfit(self.describe())

    def _off_choice(self) -> str | None:
        return next((choice for choice in self.choices if choice in ("none", "off")), None)

    def _read_items(self, item: "Kind", values: list[Any] | tuple[Any, ...]) -> tuple[Any, ...]:
        try:
            return tuple(item.read(value) for value in values)
        except Misfit:
            raise Misfit(self.describe()) from None

    @staticmethod
    def _split(item: "Kind", value: Word | str) -> list[str]:
        text = str(value).strip()
        if str in item.plain and not isinstance(value, Word):
            return [value]
        if text.lower() in _NOTHING:
            return []
        if str in item.plain:
            return [part.strip() for part in text.split(",")]
        return text.strip("()[]").replace(",", " ").split()


def untyped(value: Any, depth: int = 0) -> Any:
    """A value for which no type is known, as plain data that a config file can hold."""
    value = _builtin(value)
    if isinstance(value, Word):
        return _guess(value.text)
    if isinstance(value, str):
        return _unicode(value)
    if value is None or type(value) in (bool, int, float):
        return value
    if depth < MAX_DEPTH - 3:
        if isinstance(value, list | tuple):
            return [untyped(item, depth + 1) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, Word | str | int | float) for key in value):
            mapping = {untyped(key): untyped(item, depth + 1) for key, item in value.items()}
            if len(mapping) < len(value):
                raise Misfit("a mapping with each key once")
            return mapping
    raise Misfit("numbers, text, and lists or mappings of them. For more, make the environment in a function")


def _guess(text: str) -> Any:
    word = text.lower()
    if word in _NOTHING:
        return None
    if (number := _number(word)) is not None:
        return float(number) if "." in word or "e" in word else int(number)
    return (_BOOLEANS | _NOT_FINITE).get(word, _unicode(text))


def _number(word: str) -> Decimal | None:
    """Decimal keeps every digit of a large seed, and reads `010` as ten."""
    return Decimal(word) if len(word) < 400 and _NUMBER.fullmatch(word) else None


def _builtin(value: Any) -> Any:
    """Paths as text, and NumPy's scalars and arrays as Python's."""
    if isinstance(value, PathLike):
        return fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _unicode(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise Misfit("text that is valid Unicode")
    return text
