"""Finding the setting that a name means."""

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, cast

from volley.config.schema import Config
from volley.config.values import entry_type
from volley_core.errors import InputError, suggestion
from volley_core.settings import Settings
from volley_core.spec import without_team

BEHAVIOURS = "behaviours"
"""The key under which settings are given for single behaviours."""
EACH_BEHAVIOUR = "*"
_BEHAVIOUR_SECTIONS = (
    "learner",
    "replay",
    "exploration",
    "curiosity",
    "imitation",
    "score",
    "self_play",
    "evaluation",
)
_BEHAVIOUR_FIELDS = (
    *("target", "target_evaluation", "max_episodes", "max_transitions"),
    *("init", "demos", "opponents"),
)


@dataclass(frozen=True)
class Setting:
    """One field of one section of the config."""

    section: str
    field: str
    annotation: Any

    @property
    def name(self) -> str:
        return f"{self.section}.{self.field}"

    @property
    def is_shared(self) -> bool:
        """Whether all of a run's behaviours must have the same value."""
        own = self.section in _BEHAVIOUR_SECTIONS or self.field in _BEHAVIOUR_FIELDS
        return not own or self.name == "learner.device"


@cache
def sections() -> dict[str, type[Settings]]:
    fields = Config.model_fields.items()
    return {name: cast(type[Settings], field.annotation) for name, field in fields if name != BEHAVIOURS}


@cache
def settings() -> dict[str, Setting]:
    """Every setting by its dotted name."""
    found = (
        Setting(section, name, field.annotation)
        for section, model in sections().items()
        for name, field in model.model_fields.items()
    )
    return {setting.name: setting for setting in found}


def canonical(name: str) -> str:
    """Names may be written in any case, and with hyphens for underscores."""
    return name.strip().lower().replace("-", "_")


def scopes_of(behaviour: str) -> tuple[str, ...]:
    """The keys under `behaviours` that apply to one, from the weakest to the strongest."""
    return tuple(dict.fromkeys((EACH_BEHAVIOUR, without_team(behaviour), behaviour)))


def given_for(config: Config, behaviour: str) -> set[str]:
    """The settings that were given for this behaviour by itself, and not for the whole run."""
    return {name for scope in scopes_of(behaviour) for name in config.behaviours.get(scope, {})}


def with_field(field: str) -> list[Setting]:
    return [setting for setting in settings().values() if setting.field == field]


def find(key: str, origin: str) -> tuple[Setting, str | None]:
    """The setting that a key names, and the entry if it names one, as `env.kwargs.g` does."""
    first, dot, rest = key.partition(".")
    section = canonical(first) if dot and canonical(first) in sections() else None
    field, dot, entry = (rest if section else key).partition(".")
    matches = [setting for setting in with_field(canonical(field)) if section in (None, setting.section)]
    if dot:
        matches = [setting for setting in matches if entry_type(setting.annotation)]
    if len(matches) > 1:
        choices = " or ".join(setting.name for setting in matches)
        raise InputError(f"{origin}: several sections have a setting {key!r}. Write {choices}.")
    if not matches:
        raise InputError(f"{origin}: there is no setting {key[:100]!r}.{_advice(key[:100], section)}")
    return matches[0], entry if dot else None


def _advice(key: str, section: str | None) -> str:
    field = canonical(key.rpartition(".")[2])
    if elsewhere := with_field(field):
        return f" Did you mean {' or '.join(repr(setting.name) for setting in elsewhere)}?"
    if field in sections():
        return f" {field!r} is a section: write it at the top level, without indentation."
    # Only the fields are compared, because dotted names in one section all look alike.
    nearby = {setting.field: setting.name for setting in settings().values() if setting.section == section}
    anywhere = {setting.field: setting.name for setting in settings().values()} | nearby
    if "." not in key:
        anywhere |= {name: name for name in sections()}
    if nearest := get_close_matches(field, anywhere, n=1):
        return f" Did you mean {anywhere[nearest[0]]!r}?"
    if section:
        return f" The section {section} has: {', '.join(nearby)}."
    return suggestion(key.partition(".")[0], sections()) or " `volley config ENV` lists every setting."
