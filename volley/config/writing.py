"""Writing a config as YAML, and the schema as Markdown."""

import math
import re
import textwrap
from typing import Any

from volley.config import names
from volley.config.document import Word
from volley.config.kinds import untyped
from volley.config.layers import FORMAT_VERSION, resolve
from volley.config.schema import Config

_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")
# YAML looks no further than 1,024 characters for the colon after a key, unless `?` announces it.
_LONGEST_PLAIN_KEY = 200


def to_yaml(config: Config, *, help: bool) -> str:
    """Every setting, in a form that `file_layer` reads back exactly. `help` adds comments."""
    lines = [f"format_version: {FORMAT_VERSION}"]
    for section, model in names.sections().items():
        lines += ["", *_comment(model.__doc__ if help else None, ""), f"{section}:"]
        for name, field in model.model_fields.items():
            if help:
                choices = names.settings()[f"{section}.{name}"].kind.choices
                listed = f" Choices: {', '.join(map(str, choices))}." if choices else ""
                lines += _comment((field.description or "") + listed, "  ")
            lines.append(f"  {name}: {_flow(untyped(getattr(getattr(config, section), name)))}")
    return "\n".join(lines) + "\n"


def to_markdown() -> str:
    """A heading and a table for each section, with every setting's default and help."""
    defaults = resolve([])
    lines = []
    for section, model in names.sections().items():
        lines += [f"## {section}", "", _one_line(model.__doc__), ""]
        lines += ["| setting | default | meaning |", "|---|---|---|"]
        for name, field in model.model_fields.items():
            choices = names.settings()[f"{section}.{name}"].kind.choices
            listed = f" Choices: {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            default = _flow(untyped(getattr(getattr(defaults, section), name)))
            cells = (f"`{name}`", f"`{default}`", _one_line(field.description) + listed)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _comment(text: str | None, indent: str) -> list[str]:
    prefix = f"{indent}# "
    return [prefix + line for line in textwrap.wrap(_one_line(text), 100, break_on_hyphens=False)]


def _flow(value: Any) -> str:
    """Plain data on one line, spelt so that other YAML readers agree on it too."""
    if isinstance(value, dict):
        pairs = ((_flow(key), _flow(item)) for key, item in value.items())
        entries = (f"{'? ' * (len(key) > _LONGEST_PLAIN_KEY)}{key}: {item}" for key, item in pairs)
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str):
        if _NEEDS_NO_QUOTES.fullmatch(value) and untyped(Word(value)) == value:
            return value
        return '"' + "".join(map(_escape, value)) + '"'
    if isinstance(value, float):
        if not math.isfinite(value):
            return repr(value).replace("inf", ".inf").replace("nan", ".nan")
        return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    return "null" if value is None else str(value).lower()


def _escape(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
