"""Refuses a curriculum that cannot work, before the run starts."""

from collections.abc import Iterator

from actors.envs.curricula import Curriculum, Lessons
from actors.envs.curriculum_env import check_same_spec
from protos.errors import InputError
from volley.planning import EnvFacts, is_unity, probe
from volley.scoring import share_of_limit
from volley.store.records import Counts


def check_curricula(env: EnvFacts) -> None:
    """`env` describes the last lessons. This opens the environment in the others."""
    for setting, curriculum in env.config.curricula.items():
        _check_has_effect(setting, env)
        _check_criteria(setting, curriculum, env)
    for lessons in _lessons_to_open(env):
        try:
            spec = probe(env.source.in_lessons(lessons))
        except InputError as error:
            [(setting, number)] = lessons.items()
            raise InputError(f"Lesson {number} of {setting} cannot be used. {error}") from None
        check_same_spec(env.spec, spec, lessons)


def _check_has_effect(setting: str, env: EnvFacts) -> None:
    if setting in env.config.unity.curricula and not is_unity(env.spec):
        raise InputError(
            f"{setting} follows a curriculum, but {env.spec.name} is not a Unity environment. "
            "Put the curriculum under env.kwargs."
        )
    if setting in env.config.env.curricula and env.source.kind in ("build", "editor"):
        raise InputError(
            f"{setting} follows a curriculum, but a Unity player takes no keyword arguments. "
            "Put the curriculum under unity.parameters."
        )


def _check_criteria(setting: str, curriculum: Curriculum, env: EnvFacts) -> None:
    for number, lesson in enumerate(curriculum, 1):
        if (until := lesson.until) is None:
            continue
        if until.progress is not None and share_of_limit(env.config.stop, Counts()) is None:
            raise InputError(
                f"Lesson {number} of {setting} ends at a share of the run's limit, but the run has none. "
                "Give --max-transitions, --max-episodes or --max-seconds, or end the lesson by its score."
            )
        if until.behaviour and env.spec.name not in (until.behaviour, until.behaviour.partition("?team=")[0]):
            raise InputError(
                f"Lesson {number} of {setting} waits for the behaviour {until.behaviour!r}, but the run "
                f"trains {env.spec.name!r}. Name that one, or leave `behaviour` out."
            )


def _lessons_to_open(env: EnvFacts) -> Iterator[Lessons]:
    """A player is slow to start, and its parameters can change nothing of its spec but its number of agents.

    That number matters only where they are one scene.
    """
    curricula = env.config.env.curricula
    if env.spec.out_of_step is None and env.source.kind != "editor":
        curricula = env.config.curricula
    for setting, curriculum in curricula.items():
        yield from ({setting: number} for number in range(1, len(curriculum)))
