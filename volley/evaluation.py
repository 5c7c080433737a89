"""`volley.evaluate`: plays a policy in this process, with no Ray and no torch."""

import logging
import os
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from actors.controller import Controller
from actors.envs.interface import Environment, Launch
from actors.envs.source import EnvArgument
from actors.episodes import LONG_EPISODE_STEPS, Episode
from actors.evaluate import Camera, metrics_of, play
from actors.exploration import Explorer
from actors.rollout import Rollout
from actors.self_play import Pairing, SelfPlayEnv
from actors.settings import ExplorationSettings
from protos import policy_format
from protos.errors import InputError, unknown_behaviour
from protos.policy import Policy
from protos.spec import EnvSpec
from protos.statistics import values_of
from volley.config.flags import user_overrides
from volley.config.overrides import resolve, value_overrides
from volley.config.schema import Config
from volley.messages import log
from volley.planning import Specs, is_unity, open_here
from volley.reports.formatting import lesson
from volley.scoring import REDUCTIONS
from volley.store import inheritance
from volley.store.folder import RunFolder
from volley.store.line_up import LineUp, PolicyArgument
from volley.store.run import load_run

ENDLESS_STEPS = 40 * LONG_EPISODE_STEPS
"""The policy of a run in which no episode ended is given so many steps to end one."""


@dataclass(frozen=True)
class Evaluation:
    mean_score: float
    std_score: float
    scores: list[float]
    agent_scores: list[float]
    """Each agent's mean return."""
    lengths: list[int]
    environment: str
    policy_version: int
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None
    """These three count games against an opponent."""
    metrics: dict[str, float] = field(default_factory=dict, kw_only=True)
    """The episodes' means of the numbers in `info`, or Unity's statistics."""


def evaluate(
    policy: PolicyArgument,
    env: EnvArgument | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    snapshot: int | str | None = None,
    behaviour: str | None = None,
    opponent: PolicyArgument | int | None = None,
    noise: float = 0.0,
    watch: bool = False,
    video: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    assignments: Sequence[str] = (),
    **settings: Any,
) -> Evaluation:
    """Scores a policy, a policy file, an ONNX model or a run folder, whose environment and settings apply.

    `behaviour` chooses among several, and a run's others play along with their newest policies. `opponent`
    plays the other teams: it is given as `policy` is, or as another of the run's snapshots.
    `noise` is the deviation of Gaussian noise on the continuous actions. `watch` plays at real speed in the
    environment's window, and `video` records the first episode.
    `assignments` are KEY=VALUE, as for `--set`.
    """
    for name, value, least, limit in (
        ("episodes", episodes, 1, 10**7),
        ("seed", seed, 0, 2**31),
        ("noise", noise, 0, 1000),
    ):
        if not least <= value < limit:
            raise InputError(f"{name} cannot be {value}. It must be at least {least}, and under {limit:,}.")
    overrides = user_overrides(config, settings, "the evaluation's settings", assignments)
    line_up = LineUp.of(policy, snapshot, behaviour)
    opponents = {} if opponent is None else line_up.opponents(opponent)
    if line_up.folder is not None and (run := inheritance.settings_of(line_up.folder)) is not None:
        env = env or run.env.name
        overrides.insert(0, inheritance.environment_overrides(run, env, line_up.folder))
        _warn_of_unreached_lessons(line_up.folder, resolve(overrides))
    elif not (line_up.policy.shared or behaviour):
        overrides.insert(0, value_overrides({"env.split_agents": False}, "the policy"))
    if env is None:
        raise InputError("A policy file does not say how to open its environment. Give ENV as well.")
    if behaviour is not None and not (line_up.partners or opponents):
        # This waits for one that appears late.
        overrides.append(value_overrides({"unity.behaviour": behaviour}, "--behaviour"))

    with ExitStack() as stack:
        launch = Launch(seed, watch, record=video is not None)
        facts, opened = stack.enter_context(open_here(env, overrides, launch, 1 if watch else episodes))
        name, camera = _scored_behaviour(line_up, opened.specs), None
        if video is not None:
            from volley.reports.video import VideoWriter

            camera = stack.enter_context(VideoWriter(Path(video), opened.spec.step_seconds)).add
        never_ended = not opened.limits_episodes and _has_no_episodes(line_up.folder)
        match = _Match(name, line_up.partners | {name: line_up.policy}, noise, seed, never_ended)
        opened.take_statistics()
        for other in opened.specs.keys() - match.policies.keys() - opponents.keys():
            log.warning("There is no policy for %s, so its agents get zero actions.", other)
        if opponents:
            played = list(match.play_against(opponents, opened, episodes, camera))
        else:
            played = match.play(opened, episodes, camera)
        reduce = REDUCTIONS[facts.config_for(opened.specs[name]).score.reduction]
        metrics = values_of(metrics_of(played, opened))

    if any(episode.overrated for episode in played):
        log.warning("Some rewards were NaN or infinite. They count as 0, so the scores may be too high.")
    scores, results = [reduce(episode.returns) for episode in played], [episode.result for episode in played]
    return Evaluation(
        statistics.fmean(scores),
        statistics.pstdev(scores),
        scores,
        _agent_scores(played),
        [episode.length for episode in played],
        name,
        line_up.policy.version,
        *(map(results.count, (1, 0, -1)) if opponents else ()),
        metrics=metrics,
    )


def _agent_scores(episodes: Sequence[Episode]) -> list[float]:
    """Each agent's mean over the episodes that it took part in."""
    returns = defaultdict(list)
    for episode in episodes:
        for agent, total in zip(episode.agents, episode.returns, strict=True):
            returns[agent].append(total)
    return [statistics.fmean(returns[agent]) for agent in sorted(returns)]


@dataclass(frozen=True)
class _Match:
    """The `policies` of all behaviours, of which `name` is scored."""

    name: str
    policies: Mapping[str, Policy]
    noise: float
    seed: int
    never_ended: bool
    """Whether the policy comes from a run in which no episode ended."""

    def play(self, env: Environment, episodes: int, camera: Camera | None) -> list[Episode]:
        rollout = Rollout(env, lambda spec: self._controller(spec, self.policies.get(spec.name)))
        played: list[Episode] = []
        for steps, ended in enumerate(play(rollout, self.name, episodes, camera)):
            played += ended
            if self.never_ended and steps == ENDLESS_STEPS and not played:
                raise InputError(
                    f"No episode of {self.name} ended in training, nor now in {steps:,} steps. Add "
                    "--max-episode-steps N, to score that many steps of each."
                )
        return sorted(played, key=lambda episode: episode.order)

    def play_against(
        self, opponents: Mapping[str, Policy], env: Environment, episodes: int, camera: Camera | None
    ) -> Iterator[Episode]:
        """The policy plays as many games for each of its behaviour's teams."""
        if len(opponents) == 1 and opponents.keys().isdisjoint(env.specs):
            opponents = dict(zip([self.name], opponents.values(), strict=True))
        teams = env.specs.get(self.name, env.spec).teams
        opposed = {team for name in opponents.keys() & env.specs for team in env.specs[name].teams}
        if any(opposed <= {team} for team in teams):
            raise InputError(
                f"The opponent, a policy for {', '.join(opponents)}, finds no team to play other than "
                f"that of {self.name}. Give one for the behaviour that it plays against, or leave it out."
            )
        data = {name: policy_format.encode(each) for name, each in opponents.items()}
        match = replace(self, policies={**opponents, **self.policies})
        for index, team in enumerate(teams[:episodes]):
            against = SelfPlayEnv(env, Pairing(0, team, data), self._opponent)
            yield from match.play(against, len(range(index, episodes, len(teams))), None if index else camera)

    def _opponent(self, spec: EnvSpec, policy: Policy | None) -> Controller:
        return Controller.of(spec, policy and policy.fitted_to(spec))

    def _controller(self, spec: EnvSpec, policy: Policy | None) -> Controller | None:
        if policy is None:
            return None
        noise = self.noise if spec.name == self.name else 0.0
        if noise and not spec.actions.continuous_size:
            raise InputError(f"noise is added to continuous actions, and {spec.name} has none. Leave it out.")
        exploration = ExplorationSettings(
            noise="gaussian" if noise else "off", scale=noise, lowest_scale=None
        )
        explorer = Explorer(exploration, spec.actions.continuous_size, self.seed)
        controller = Controller(spec, explorer, policy.fitted_to(spec))
        _report_other_bounds(policy, spec)
        return controller


def _scored_behaviour(line_up: LineUp, specs: Specs) -> str:
    """One of a run's several need not have appeared in Unity yet."""
    name, first = line_up.behaviour or line_up.policy.environment, next(iter(specs.values()))
    if name in specs or (line_up.partners and is_unity(first)):
        return name
    if len(specs) == 1 and (line_up.behaviour is None or is_unity(first)):
        return first.name
    raise unknown_behaviour("The environment", line_up.behaviour, list(specs))


def _report_other_bounds(policy: Policy, spec: EnvSpec) -> None:
    """A model's own library gives its actions as they are, so its user may not expect them to be scaled."""
    own, wanted = (np.array([each.low, each.high]) for each in (policy.actions, spec.actions))
    if not np.allclose(own, wanted, atol=1e-5):
        # A PyTorch file that records no bounds is imported with these, and expects others.
        is_open = not (policy.imported or policy.environment) and (own == [[[-1]], [[1]]]).all()
        log.log(
            logging.INFO if is_open else logging.WARNING,
            "The model's actions lie between %s and %s. They are scaled to the bounds of %s, %s and %s.",
            *own[:, 0].tolist(),
            spec.name,
            *wanted[:, 0].tolist(),
        )


def _has_no_episodes(run: Path | None) -> bool:
    return run is not None and RunFolder(run).identity.is_file() and not load_run(run).summary.episodes


def _warn_of_unreached_lessons(run: Path, config: Config) -> None:
    for setting in config.curricula if RunFolder(run).identity.is_file() else ():
        reached = load_run(run).own.summary.curricula.get(setting)
        if reached is not None and reached.lesson < reached.lessons:
            log.warning(
                "The run has only reached %s of %s, but is scored in the last. For another value, add "
                "--set %s=VALUE.",
                lesson(reached),
                setting,
                setting,
            )
