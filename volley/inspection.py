"""`volley inspect`: what an environment is, and what it does under random actions."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from textwrap import indent

import numpy as np

from actors.controller import Controller
from actors.envs.interface import Launch
from actors.envs.source import EnvArgument
from actors.episodes import Episode
from actors.evaluate import metrics_of
from actors.rollout import Rollout
from actors.settings import ExplorationSettings
from volley.config.overrides import Overrides
from volley.config.schema import Config
from volley.planning.environment import blaming_input, describe, open_here
from volley.reports import formatting
from volley.scoring import scorer_for
from volley_core.arrays import Floats
from volley_core.errors import InputError
from volley_core.spaces.layout import Part, parts_of
from volley_core.spec import Bounds, EnvSpec, Shapes
from volley_core.statistics import mean_of_scores, values_of

LEAST_STEPS = 1000
LEAST_EPISODES = 10
MOST_ROWS = 300_000


@dataclass(frozen=True)
class Inspection:
    """What `volley inspect` has found for one behaviour. Field names are the keys of `--json`."""

    description: str
    name: str
    protocol: str
    behaviours: tuple[str, ...]
    teams: tuple[int, ...]
    agents: int
    scenes: int
    sensors: Shapes
    sensor_names: tuple[str, ...]
    sensor_kinds: tuple[str, ...]
    observation_size: int
    action_size: int
    action_low: Bounds
    action_high: Bounds
    branches: tuple[int, ...]
    parts: list[Part]
    """Those of a nested observation and a nested action."""
    target: float | None
    sample_observation: list[float]
    steps: int
    steps_per_second: float
    transitions_per_second: float
    episodes: int
    random_score: float | None
    observation_mean: list[float]
    observation_std: list[float]
    absolute_mean: list[float]
    absolute_std: list[float]
    not_finite: int
    """Observations that held NaN or infinity, and are left out of the figures."""
    metrics: dict[str, float]
    """What a run would record: the episodes' means of the numbers in `info`, or Unity's statistics."""


def inspect(
    env: EnvArgument, overrides: Sequence[Overrides], seed: int, most_seconds: float
) -> list[Inspection]:
    """One for each behaviour."""
    with open_here(env, overrides, Launch(seed)) as (facts, opened):
        with blaming_input(facts.source):
            rollout = Rollout(opened, lambda spec: Controller.of(spec, None, ExplorationSettings(), seed))
        seen: dict[str, _Sample] = defaultdict(_Sample)

        def step() -> None:
            for name, each in rollout.steps.items():
                seen[name].add(each.observations)
            for episode in rollout.advance(rollout.choose()):
                seen[episode.behaviour].episodes.append(episode)

        # The first step may compile or load something.
        step()
        began, steps, first_rows = time.perf_counter(), 0, {name: each.rows for name, each in seen.items()}
        while not steps or (
            time.perf_counter() - began < most_seconds
            and (steps < LEAST_STEPS or any(len(each.episodes) < LEAST_EPISODES for each in seen.values()))
        ):
            step()
            steps += 1
        seconds, specs = time.perf_counter() - began, opened.specs
        for each in seen.values():
            each.metrics = values_of(metrics_of(each.episodes, opened))
    for name, rows in first_rows.items():
        seen[name].rows -= rows
    return [
        _summarise(specs[name], facts.config_for(specs[name]), each, steps, seconds)
        for name, each in seen.items()
        if each.observations
    ]


@dataclass
class _Sample:
    """The observations and episodes that random play has gathered for one behaviour."""

    observations: list[Floats] = field(default_factory=list)
    rows: int = 0
    episodes: list[Episode] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)

    def add(self, observations: Floats) -> None:
        if len(observations) and self.rows < MOST_ROWS:
            self.observations.append(observations)
        self.rows += len(observations)


def _summarise(spec: EnvSpec, config: Config, seen: _Sample, steps: int, seconds: float) -> Inspection:
    every = np.concatenate(seen.observations).astype(np.float64)
    values = every[np.isfinite(every).all(axis=1)]
    if not len(values):
        columns = np.flatnonzero(~np.isfinite(every).all(axis=0)).tolist()
        raise InputError(f"Every observation of {spec.name} holds NaN or infinity, at positions {columns}.")
    scores = scorer_for(config.score).scores(seen.episodes)
    return Inspection(
        description=describe(spec),
        name=spec.name,
        protocol=spec.kind,
        behaviours=spec.behaviours,
        teams=spec.teams,
        agents=spec.agents,
        scenes=spec.scenes,
        sensors=spec.shapes,
        sensor_names=tuple(sensor.name for sensor in spec.sensors),
        sensor_kinds=tuple(sensor.kind for sensor in spec.sensors),
        observation_size=spec.observation_size,
        action_size=spec.action_size,
        action_low=spec.actions.low,
        action_high=spec.actions.high,
        branches=spec.actions.branches,
        parts=parts_of(spec.observation_space, spec.action_space),
        target=config.stop.target,
        sample_observation=values[0].tolist(),
        steps=steps,
        steps_per_second=steps / seconds,
        transitions_per_second=seen.rows / seconds,
        episodes=len(scores),
        random_score=mean_of_scores(scores) if scores else None,
        observation_mean=values.mean(axis=0).tolist(),
        observation_std=values.std(axis=0).tolist(),
        absolute_mean=np.abs(values).mean(axis=0).tolist(),
        absolute_std=np.abs(values).std(axis=0).tolist(),
        not_finite=len(every) - len(values),
        metrics=seen.metrics,
    )


def as_text(found: Inspection) -> str:
    score = "no episode finished" if found.random_score is None else f"{found.random_score:.4g}"
    facts = {
        "behaviours": ", ".join(found.behaviours),
        "teams": ", ".join(map(str, found.teams)) if found.teams != (0,) else "",
        "sensors": ", ".join(
            f"{name}: {kind} {list(shape)}"
            for name, kind, shape in zip(found.sensor_names, found.sensor_kinds, found.sensors, strict=True)
        ),
        "actions from": ", ".join(f"{low:g}" for low in found.action_low[0]),
        "actions to": ", ".join(f"{high:g}" for high in found.action_high[0]),
        "choices": ", ".join(map(str, found.branches)),
        "target": "" if found.target is None else f"{found.target:g}",
        "speed": f"{found.steps_per_second:,.0f} steps/s, {found.transitions_per_second:,.0f} transitions/s",
        "random score": f"{score} ({formatting.count(found.episodes, 'episode')} in {found.steps:,} steps)",
        "metrics": formatting.metrics(found.metrics, most=20),
        "not finite": f"{found.not_finite:,} observations" if found.not_finite else "",
    }
    lines = [found.description, indent(formatting.table(facts), "  ")]
    if found.parts:
        lines += ["", *(f"  {part}" for part in found.parts)]
    if not found.sample_observation or "grid" in found.sensor_kinds:
        return "\n".join(lines)
    titles = ("observation", "sample", "mean", "std", "mean |x|", "std |x|")
    lines += ["", "".join(f"{title:>12}" for title in titles)]
    columns = (found.sample_observation, found.observation_mean, found.observation_std)
    for index, row in enumerate(zip(*columns, found.absolute_mean, found.absolute_std, strict=True)):
        lines.append(f"{index:>12}" + "".join(f"{value:>12.4g}" for value in row))
    return "\n".join(lines)
