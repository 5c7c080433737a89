"""A trainer file among the other sources of settings.

Its settings depend on the behaviour that is trained, which may be known only once the build has started.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from protos.errors import InputError, suggestion
from volley.config import names
from volley.config.overrides import Assignment, Overrides, assigned_values, value_overrides
from volley.config.trainer_file.behaviours import translate_behaviour
from volley.config.trainer_file.decisions import Caution, Decision, Left, Taken, table
from volley.config.trainer_file.parameters import translate_parameter
from volley.config.trainer_file.reading import TrainerFile
from volley.config.trainer_file.sections import translate_sections

log = logging.getLogger("volley")

_BEHAVIOUR = "unity.behaviour"


@dataclass(frozen=True)
class TrainerOverrides(Overrides):
    """The settings of a trainer file. It has no assignments until it is put beside the other sources."""

    file: TrainerFile = field(kw_only=True)

    def beside(self, others: Mapping[str, Any]) -> Overrides:
        assignments = []
        for taken in self.decisions(others):
            if isinstance(taken, Taken):
                origin = self.file.origin(*taken.place)
                for key, value in taken.settings.items():
                    assignments.append(Assignment(*names.find(key, origin), value, origin))
        return Overrides(tuple(assignments))

    def decisions(self, others: Mapping[str, Any]) -> Iterator[Decision]:
        options, chosen = self.file.options, others.get(_BEHAVIOUR)
        name = self.entry_for(chosen)
        if name is not None:
            if chosen is None:
                yield Taken(("behaviors", name), {_BEHAVIOUR: name})
            elif name != _without_team(chosen):
                yield Caution(f"The file's only entry is {name}. Its settings are used for {chosen}.")
            entry = options.behaviors[name]
            yield from translate_behaviour(entry, ("behaviors", name), others, self.file.path)
        elif options.default_settings is not None:
            if chosen is not None and options.behaviors:
                yield Caution(f"The file has no entry for {chosen}, so default_settings is used.")
            entry = options.default_settings
            yield from translate_behaviour(entry, ("default_settings",), others, self.file.path)
        if left := [each for each in options.behaviors if each != name]:
            yield Left(", ".join(left), "a run trains one behaviour; unity.behaviour chooses it")
        trained = {each for each in (name, chosen and _without_team(chosen)) if each}
        for key, parameter in options.environment_parameters.items():
            yield from translate_parameter(key, parameter, trained)
        yield from translate_sections(options)

    def entry_for(self, chosen: str | None) -> str | None:
        """The key in `behaviors` that applies. None if that is still open, or default_settings applies."""
        entries = list(self.file.options.behaviors)
        if chosen is not None and _without_team(chosen) in entries:
            return _without_team(chosen)
        if self.file.options.default_settings is not None or not entries:
            return None
        if len(entries) == 1:
            return entries[0]
        if chosen is None:
            return None
        raise InputError(
            f"{self.file.origin('behaviors')}: there is no entry for {chosen!r}, the behaviour to train. "
            f"The file has: {', '.join(entries)}. Add one, or default_settings.{suggestion(chosen, entries)}"
        )


def trainer_file_in(overrides: Sequence[Overrides]) -> TrainerOverrides | None:
    return next((each for each in overrides if isinstance(each, TrainerOverrides)), None)


def settle_behaviour(overrides: Sequence[Overrides], found: str, *, unity: bool) -> tuple[Overrides, ...]:
    """Lets the name that the environment has shown choose the file's entry, if nothing else has."""
    trainer, chosen = trainer_file_in(overrides), assigned_values(overrides).get(_BEHAVIOUR)
    if trainer is None or chosen or trainer.entry_for(None):
        return tuple(overrides)
    options = trainer.file.options
    if options.behaviors and not options.default_settings and _without_team(found) not in options.behaviors:
        has = f"the build has only {found}" if unity else f"the environment is {found}"
        remedy = "Correct the name, or add default_settings" if unity else "Choose one with unity.behaviour"
        raise InputError(
            f"{trainer.file.origin('behaviors')}: the file has the behaviours "
            f"{', '.join(options.behaviors)}, but {has}. {remedy}."
        )
    return (*overrides, value_overrides({_BEHAVIOUR: found}, "the environment"))


def report_trainer_file(overrides: Sequence[Overrides]) -> None:
    """If a trainer file is among the sources, says what was taken from it, what was left, and why."""
    if (trainer := trainer_file_in(overrides)) is None:
        return
    others = assigned_values(overrides)
    decisions = list(trainer.decisions(others))
    later = {one.key: one for each in overrides[overrides.index(trainer) :] for one in each.assignments}
    behaviour = f", for {chosen}" if (chosen := others.get(_BEHAVIOUR)) else ""
    log.info(
        "%s is a trainer file of ML-Agents%s:\n%s", trainer.file.name, behaviour, table(decisions, later)
    )
    for caution in decisions:
        if isinstance(caution, Caution):
            log.warning("Warning: %s", caution.text)


def _without_team(behaviour: str) -> str:
    return behaviour.partition("?team=")[0]
