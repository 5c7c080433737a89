"""Writing a config as YAML, and the schema as Markdown."""

import re
import textwrap
from typing import Any

import yaml

from volley.config import names, values
from volley.config.document import Unquoted
from volley.config.overrides import FORMAT_VERSION, resolve
from volley.config.schema import Config

_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")
_BEHAVIOURS_HELP = "Settings for single behaviours, which beat those above. `*` stands for each one."


def to_yaml(config: Config, *, help: bool) -> str:
    """Every setting, in a form that `file_overrides` reads back exactly. `help` adds comments."""
    lines = [f"format_version: {FORMAT_VERSION}"]
    for section, model in names.sections().items():
        lines += ["", *_comment(model.__doc__ if help else None, ""), f"{section}:"]
        for name, field in model.model_fields.items():
            if help:
                choices = values.choices(field.annotation)
                listed = f" Choices: {', '.join(map(str, choices))}." if choices else ""
                lines += _comment((field.description or "") + listed, "  ")
            lines.append(f"  {name}: {_inline(getattr(getattr(config, section), name))}")
    if config.behaviours:
        lines += ["", *_comment(_BEHAVIOURS_HELP if help else None, ""), f"{names.BEHAVIOURS}:"]
    for behaviour, own in config.behaviours.items():
        lines += [f"  {_inline(behaviour)}:", *(f"    {key}: {_inline(value)}" for key, value in own.items())]
    return "\n".join(lines) + "\n"


def to_markdown() -> str:
    """A heading and a table for each section, with every setting's default and help."""
    defaults = resolve([])
    lines = []
    for section, model in names.sections().items():
        lines += [f"## {section}", "", _one_line(model.__doc__), ""]
        lines += ["| setting | default | meaning |", "|---|---|---|"]
        for name, field in model.model_fields.items():
            choices = values.choices(field.annotation)
            listed = f" Choices: {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            default = _inline(getattr(getattr(defaults, section), name))
            cells = (f"`{name}`", f"`{default}`", _one_line(field.description) + listed)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _comment(text: str | None, indent: str) -> list[str]:
    prefix = f"{indent}# "
    return [prefix + line for line in textwrap.wrap(_one_line(text), 100, break_on_hyphens=False)]


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Quotes all text that Volley or another YAML reader could take for something else."""


def _represent_text(dumper: Any, text: str) -> Any:
    bare = _NEEDS_NO_QUOTES.fullmatch(text) and values.plain_data(Unquoted(text)) == text
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if bare else '"')


_Dumper.add_representer(str, _represent_text)


def _inline(value: Any) -> str:
    """The value as YAML on one line."""
    style: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True}
    # It is dumped in a list, because PyYAML ends a document that is only a scalar with `...`.
    text: str = yaml.dump([values.plain_data(value)], Dumper=_Dumper, width=1 << 30, **style)
    # `read_document` turns a no-break space into a space, unless it is escaped.
    return text.strip()[1:-1].replace("\xa0", r"\_")
