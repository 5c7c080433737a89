"""Translates `environment_parameters`: numbers, samplers and curricula."""

from collections.abc import Collection, Iterator
from typing import Any

from volley.config.trainer_file.decisions import Caution, Decision, Taken
from volley.config.trainer_file.schema import CompletionCriteria, Parameter, Sampler


def translate_parameter(name: str, parameter: Parameter, trained: Collection[str]) -> Iterator[Decision]:
    """`trained` has the names by which the file may mean the one trained behaviour. If empty, all are."""
    place, key = ("environment_parameters", name), f"unity.parameters.{name}"
    *earlier, last = parameter.curriculum
    criteria = [lesson.completion_criteria for lesson in earlier if lesson.completion_criteria]
    untrained = [each.behavior for each in criteria if trained and each.behavior not in trained]
    if untrained:
        yield Taken(place, {key: _value(last.value)}, "its last lesson only")
        yield Caution(
            f"The lessons of {name} wait for the behaviour {untrained[0]}, which this run does not train. "
            "The parameter has its last lesson's value from the start."
        )
    elif earlier:
        lessons = [{"name": lesson.name, "value": _value(lesson.value)} for lesson in parameter.curriculum]
        # The last lesson never ends, so ML-Agents too ignores its criteria.
        for lesson, criterion in zip(lessons, criteria, strict=False):
            lesson["until"] = _until(criterion) | ({} if trained else {"behaviour": criterion.behavior})
        yield Taken(place, {key: {"curriculum": lessons}}, f"a curriculum of {len(lessons)} lessons")
    else:
        kind = last.value.sampler_type
        yield Taken(place, {key: _value(last.value)}, "" if kind == "constant" else f"a {kind} sampler")


def _value(sampler: Sampler) -> Any:
    given = sampler.sampler_parameters
    return {
        "constant": given.value,
        "uniform": {"uniform": [given.min_value, given.max_value]},
        "gaussian": {"gaussian": [given.mean, given.st_dev]},
        "multirangeuniform": {"multirange": [list(interval) for interval in given.intervals]},
    }[sampler.sampler_type]


def _until(criteria: CompletionCriteria) -> dict[str, Any]:
    """Every key is given, because Volley's defaults are not those of ML-Agents."""
    by_score = criteria.measure == "reward"
    return {
        "score" if by_score else "progress": criteria.threshold,
        "episodes": max(criteria.min_lesson_length, 1 if by_score else 0),
        "smoothing": criteria.signal_smoothing,
        "reset": criteria.require_reset,
    }
