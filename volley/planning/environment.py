"""Opens an environment to learn its specs, and finds the settings that follow from them."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from actors.envs.interface import Environment, Launch
from actors.envs.source import EnvArgument, EnvSource, identify
from actors.envs.tasks import task_spec
from actors.envs.unity.discovery import UnknownBehaviourError
from volley.config.defaults import Hardware, Situation
from volley.config.overrides import Given, Overrides, assigned_values, resolve
from volley.config.schema import Config
from volley.config.trainer_file.source import check_entries, report_trainer_file, trainer_file_in
from volley.reports.formatting import count
from volley.scoring import scored_metrics
from volley_core.errors import EnvError, InputError, VolleyError, explain_error
from volley_core.spec import EnvSpec, describe_actions, describe_sensors

Specs = Mapping[str, EnvSpec]
"""By the behaviour's name."""

log = logging.getLogger("volley")


@dataclass(frozen=True)
class EnvFacts:
    """What looking at an environment has shown."""

    source: EnvSource
    specs: Specs
    given: Given
    """The user's settings, with the environment's name and whether it splits its agents."""

    @property
    def spec(self) -> EnvSpec:
        """The first behaviour's."""
        return next(iter(self.specs.values()))

    def config_for(self, spec: EnvSpec) -> Config:
        """A behaviour's settings, with no machine in view."""
        return self.given.for_behaviour(spec.name).resolve(self.situation(spec, Hardware()))

    def situation(self, spec: EnvSpec, hardware: Hardware) -> Situation:
        return Situation(spec, self.source.kind == "task", hardware, self.source.allows_copies)


def probe(source: EnvSource, *, warn: bool = True) -> Specs:
    """Opens the environment once, so that one which cannot work is refused before anything starts."""
    if source.kind == "task":
        return {source.name: task_spec(source.name, source.env)}
    with blaming_input(source), source.open(Launch(seed=0)) as env:
        env.reset_all()
        if warn and env.warning:
            log.warning("%s", env.warning)
        return env.specs


@contextmanager
def blaming_input(source: EnvSource) -> Iterator[None]:
    """An environment that fails before it has taken a step is bad input, whatever it raises."""
    try:
        yield
    except EnvError as error:
        raise InputError(str(error)) from None
    except VolleyError:
        raise
    except Exception as error:
        raise InputError(f"{source.name} failed to start: {explain_error(error)}") from error


@contextmanager
def _blaming_trainer_file(overrides: Sequence[Overrides]) -> Iterator[None]:
    """Says where a behaviour that the build lacks was named, if that was in a trainer file."""
    try:
        yield
    except UnknownBehaviourError as error:
        trainer = trainer_file_in(overrides)
        if trainer is None or assigned_values(overrides).get("unity.behaviour"):
            raise
        origin = trainer.file.places.origin("behaviors", *trainer.file.options.behaviors)
        raise InputError(f"{origin}: {error}") from None


def examine_environment(
    env: EnvArgument, overrides: Sequence[Overrides], look: Callable[[EnvSource], Specs] = probe
) -> EnvFacts:
    asked = resolve(overrides)
    if asked.env.split_agents is None:
        # Networks for each agent of a scene take in their differences.
        asked = asked.with_values({"env.split_agents": asked.learner.agents == "shared"})
    source = replace(identify(env, asked.env, asked.unity), scored=scored_metrics(asked))
    found: dict[str, object] = {"env.name": source.name, "env.split_agents": asked.env.split_agents}
    if source.env.wrappers:
        found["env.wrappers"] = source.env.wrappers
    with _blaming_trainer_file(overrides):
        facts = EnvFacts(source, look(source), Given.of(overrides).with_values(found))
    check_entries(overrides, facts.specs, unity=facts.spec.is_unity)
    config = facts.config_for(facts.spec)
    if source.kind == "task":
        facts = replace(facts, specs={source.name: task_spec(source.name, config.env)})
    report_trainer_file(overrides)
    if trainer_file_in(overrides) and not facts.spec.is_unity:
        log.warning(
            "Warning: %s is not a Unity environment, so unity settings have no effect.", facts.spec.name
        )
    source = replace(source, env=config.env, unity=config.unity).for_specs(facts.specs.values())
    if len(facts.specs) == 1 and not facts.spec.is_unity:
        source = replace(source, only_behaviour=facts.spec.name)
    return replace(facts, source=source)


@contextmanager
def open_here(
    env: EnvArgument, overrides: Sequence[Overrides], launch: Launch, episodes: int | None = None
) -> Iterator[tuple[EnvFacts, Environment]]:
    """The environment in this process and in its last lessons. `episodes` chooses the number of scenes."""
    with ExitStack() as stack:
        opened: list[Environment] = []

        def look(source: EnvSource) -> Specs:
            sized = source.for_episodes(episodes) if episodes else source
            with blaming_input(source):
                opened.append(stack.enter_context(sized.open(launch)))
            return opened[0].specs

        facts = examine_environment(env, overrides, look)
        if opened[0].warning:
            log.warning("%s", opened[0].warning)
        for setting in facts.source.curricula:
            log.info("%s follows a curriculum, so its last lesson is used.", setting)
        yield facts, opened[0]


def describe(spec: EnvSpec) -> str:
    """One line: the environment, its agents and their sizes."""
    if spec.scene_size > 1:
        agents = f"{count(spec.scenes, 'scene')} of {spec.scene_size} agents"
        if spec.takes_turns:
            agents += " in turns"
    else:
        agents = "1 agent" if spec.scenes == 1 else f"{spec.scenes} agents that finish on their own"
    plain = all(sensor.is_plain for sensor in spec.sensors)
    observed = count(spec.observation_size, "observation") if plain else describe_sensors(spec.sensors)
    return f"{spec.name} ({spec.kind}): {agents}, {observed}, {describe_actions(spec.actions)}"
