"""A trainer file among the other sources of settings.

Its settings depend on those others, above all on whether `unity.behaviour` chooses one of its entries.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from volley.config import names
from volley.config.assignments import Assignment
from volley.config.overrides import Overrides, assigned_values
from volley.config.trainer_file.behaviours import translate_behaviour, translate_init_path
from volley.config.trainer_file.decisions import Caution, Decision, Left, Taken, table
from volley.config.trainer_file.parameters import translate_parameter
from volley.config.trainer_file.reading import TrainerFile
from volley.config.trainer_file.sections import earlier_run, translate_sections
from volley_core.errors import InputError, suggestion
from volley_core.spec import without_team

log = logging.getLogger("volley")

_BEHAVIOUR = "unity.behaviour"
_WITHOUT_FEATURE = {
    "self_play.enabled": False,
    "run.demos": (),
    "learner.memory": False,
    "curiosity.enabled": False,
    "imitation.enabled": False,
    "imitation.task_rewards": True,
}
"""For an entry that turns off what default_settings has."""


@dataclass(frozen=True)
class TrainerOverrides(Overrides):
    """The settings of a trainer file. It has no assignments until it is put beside the other sources."""

    file: TrainerFile = field(kw_only=True)

    def beside(self, others: Mapping[str, Any]) -> Overrides:
        assignments = []
        for taken in self.decisions(others):
            if isinstance(taken, Taken):
                origin = self.file.places.origin(*taken.place)
                for key, value in taken.settings.items():
                    assignments.append(Assignment(*names.find(key, origin), value, origin, taken.behaviour))
        return Overrides(tuple(assignments))

    def decisions(self, others: Mapping[str, Any]) -> Iterator[Decision]:
        options, chosen = self.file.options, others.get(_BEHAVIOUR)
        yield from map(Caution, self.file.warnings)
        name, own = self.entry_for(chosen), list[Decision]()
        if name is not None:
            if chosen is None:
                yield Taken(("behaviors", name), {_BEHAVIOUR: name})
            elif name != without_team(chosen):
                yield Caution(f"The file's only entry is {name}. Its settings are used for {chosen}.")
            yield from (own := self.translate_entry(name, others))
        elif chosen is None:
            yield from self._for_each_behaviour(others)
        else:
            if options.behaviors:
                yield Caution(f"The file has no entry for {chosen}, so default_settings is used.")
            yield from (own := self.translate_entry(None, others))
        if chosen is not None and (left := [each for each in options.behaviors if each != name]):
            yield Left(", ".join(left), "unity.behaviour chooses another behaviour")
        trained = {each for each in (name, chosen and without_team(chosen)) if each}
        for key in options.environment_parameters:
            yield from translate_parameter(key, options, trained)
        yield from translate_sections(options, has_init="run.init" in _settings_in(own))

    def translate_entry(self, name: str | None, others: Mapping[str, Any]) -> list[Decision]:
        """With no name, that of default_settings, if the file has those."""
        options = self.file.options
        entry = options.default_settings if name is None else options.behaviors[name]
        place = ("default_settings",) if name is None else ("behaviors", name)
        if entry is None:
            return []
        decisions = list(translate_behaviour(entry, place, others, self.file.path))
        if entry.init_path is not None:
            earlier = earlier_run(options.checkpoint_settings)
            folder = earlier / name if earlier and name else None
            decisions += translate_init_path(entry.init_path, place, folder, self.file.path)
        return decisions

    def _for_each_behaviour(self, others: Mapping[str, Any]) -> Iterator[Decision]:
        defaults = self.translate_entry(None, others)
        yield from _taken_for(names.EACH_BEHAVIOUR, defaults)
        # Beside entries, `check_entries` speaks of the defaults once a behaviour turns out to need them.
        remarks = [] if self.file.options.behaviors else defaults
        for name in self.file.options.behaviors:
            own = self.translate_entry(name, others)
            yield from _taken_for(name, own)
            for key in sorted(_WITHOUT_FEATURE.keys() & _settings_in(defaults) - _settings_in(own)):
                yield Taken(("behaviors", name), {key: _WITHOUT_FEATURE[key]}, behaviour=name)
            remarks += own
        yield from dict.fromkeys(each for each in remarks if not isinstance(each, Taken))

    def entry_for(self, chosen: str | None) -> str | None:
        """The one key in `behaviors` that applies. None if several do, or default_settings."""
        entries = list(self.file.options.behaviors)
        if chosen is not None and without_team(chosen) in entries:
            return without_team(chosen)
        if self.file.options.default_settings is not None or not entries:
            return None
        if len(entries) == 1:
            return entries[0]
        if chosen is None:
            return None
        raise InputError(
            f"{self.file.places.origin('behaviors')}: there is no entry for {chosen!r}, the behaviour to "
            f"train. The file has: {', '.join(entries)}. Add one, or default_settings."
            + suggestion(chosen, entries)
        )


def trainer_file_in(overrides: Sequence[Overrides]) -> TrainerOverrides | None:
    return next((each for each in overrides if isinstance(each, TrainerOverrides)), None)


def check_entries(overrides: Sequence[Overrides], found: Collection[str], *, unity: bool) -> None:
    """Holds a trainer file's entries against the behaviours that the environment has shown."""
    trainer = trainer_file_in(overrides)
    if trainer is None or assigned_values(overrides).get(_BEHAVIOUR) or trainer.entry_for(None):
        return
    options = trainer.file.options
    without = [name for name in found if options.behaviors and without_team(name) not in options.behaviors]
    if len(without) == len(found) and options.default_settings is None:
        has = f"the {'build has only' if unity else 'environment is'} {', '.join(found)}"
        remedy = "Correct the name, or add default_settings" if unity else "Choose one with unity.behaviour"
        raise InputError(
            f"{trainer.file.places.origin('behaviors')}: the file has the behaviours "
            f"{', '.join(options.behaviors)}, but {has}. {remedy}."
        )
    for name in without:
        instead = "Volley's defaults are" if options.default_settings is None else "default_settings is"
        log.warning("Warning: The file has no entry for %s, so %s used.", name, instead)
    if without:
        others = assigned_values(overrides)
        said = list(trainer.decisions(others))
        _warn(each for each in trainer.translate_entry(None, others) if each not in said)


def report_trainer_file(overrides: Sequence[Overrides]) -> None:
    """If a trainer file is among the sources, says what was taken from it, what was left, and why."""
    if (trainer := trainer_file_in(overrides)) is None:
        return
    others = assigned_values(overrides)
    decisions = list(trainer.decisions(others))
    later = {one.key: one for each in overrides[overrides.index(trainer) :] for one in each.assignments}
    behaviour = f", for {chosen}" if (chosen := others.get(_BEHAVIOUR)) else ""
    log.info(
        "%s is a trainer file of ML-Agents%s:\n%s",
        trainer.file.places.name,
        behaviour,
        table(decisions, later),
    )
    _warn(decisions)


def _warn(decisions: Iterable[Decision]) -> None:
    for caution in decisions:
        if isinstance(caution, Caution):
            log.warning("Warning: %s", caution.text)


def _taken_for(behaviour: str, decisions: Iterable[Decision]) -> list[Taken]:
    return [replace(each, behaviour=behaviour) for each in decisions if isinstance(each, Taken)]


def _settings_in(decisions: Collection[Decision]) -> set[str]:
    return {key for each in decisions if isinstance(each, Taken) for key in each.settings}
