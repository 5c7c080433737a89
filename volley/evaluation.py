"""`volley.evaluate` and `volley.record`: play a policy or a bot in this process, with no Ray and no torch."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actors.bots import Bot
from actors.envs.interface import Launch
from actors.envs.source import EnvArgument
from actors.episodes import Episode
from actors.evaluate import metrics_of
from actors.games import FixedOpponent
from actors.match import Match
from actors.opponents import Opponent, cast, no_team_to_play, result_of
from actors.recordings import file as recording_file
from actors.recordings.recorder import Recorder
from volley.config.flags import user_overrides
from volley.config.overrides import Overrides, resolve, value_overrides
from volley.config.schema import Config
from volley.files import write_atomically
from volley.messages import log
from volley.planning.environment import EnvFacts, Specs, open_here
from volley.reports.formatting import count, lesson
from volley.scoring import MetricSearch, is_vouched_for, scorer_for
from volley.store import inheritance
from volley.store.evaluation_policies import EvaluationPolicies, PolicyArgument
from volley.store.layout import RunFolder
from volley.store.reader import load_run
from volley_core.errors import InputError, unknown_behaviour
from volley_core.files import output_file, user_path
from volley_core.policy.policy import Policy
from volley_core.statistics import deviation_of_scores, mean_of_scores, values_of


@dataclass(frozen=True)
class Evaluation:
    """What `volley.evaluate` and `volley.record` return, and `volley eval --json` prints."""

    mean_score: float
    std_score: float
    scores: list[float]
    agent_scores: list[float]
    """Each agent's mean return."""
    lengths: list[int]
    environment: str
    policy_version: int
    """0 for a bot."""
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None
    """These three count games against an opponent."""
    metrics: dict[str, float] = field(default_factory=dict, kw_only=True)
    """The episodes' means of the numbers in `info`, or Unity's statistics."""
    score_metric: str | None = field(default=None, kw_only=True)
    """The one of those that the scores are, if they are not returns."""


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
    sample: bool | None = None,
    watch: bool = False,
    video: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    assignments: Sequence[str] = (),
    **settings: Any,
) -> Evaluation:
    """Scores a policy, a policy file, an ONNX model or a run folder, whose environment and settings apply.

    A bot may stand for the policy or the opponent: a function, `file.py:function`, or `random`.
    `behaviour` chooses among several, and a run's others play along with their newest policies. `opponent`
    plays the other teams: it is given as `policy` is, or as another of the run's snapshots.
    Without it, a run that has fixed opponents plays those.
    `noise` is the deviation of Gaussian noise on the continuous actions, and `sample` is as in `Policy.act`.
    `watch` plays at real speed in the environment's window, and `video` records the first episode.
    `assignments` are KEY=VALUE, as for `--set`.
    """
    overrides = user_overrides(config, settings, "the evaluation's settings", assignments)
    policies = EvaluationPolicies.of(policy, snapshot, behaviour)
    return _play(policies, env, overrides, episodes, seed, opponent, noise, sample, watch=watch, video=video)


def record(
    env: EnvArgument | None,
    policy: PolicyArgument,
    output: str | os.PathLike[str],
    *,
    episodes: int = 10,
    overwrite: bool = False,
    seed: int = 0,
    snapshot: int | str | None = None,
    behaviour: str | None = None,
    opponent: PolicyArgument | int | None = None,
    noise: float = 0.0,
    sample: bool | None = None,
    watch: bool = False,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    assignments: Sequence[str] = (),
    **settings: Any,
) -> Evaluation:
    """Plays as `evaluate` does, and writes the episodes to `output`, an .arrow file that `demos` takes.

    `env` may be None if `policy` is a run folder. Only `overwrite` replaces a file.
    """
    if (path := user_path(output)).suffix != recording_file.SUFFIX:
        raise InputError(f"A recording's name must end in {recording_file.SUFFIX}, and {path} does not.")
    overrides = user_overrides(config, settings, "the recording's settings", assignments)
    policies, recorder = EvaluationPolicies.of(policy, snapshot, behaviour), Recorder()
    with output_file(path) as draft:
        _check_free(path, overwrite)
        draft.touch()  # A place that cannot be written is refused before any play.
        result = _play(
            policies, env, overrides, episodes, seed, opponent, noise, sample, watch=watch, recorder=recorder
        )
        recording = recorder.recording()
        write_atomically(draft, recording_file.encode(recording), durable=True)
        _check_free(path, overwrite)
    steps = len(recording.steps) - len(recording.last_rows)
    log.info("Wrote %s, with %s of %s.", path, count(steps, "step"), count(episodes, "episode"))
    return result


def _check_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists already. Choose another name, or add --overwrite.")


def _play(
    policies: EvaluationPolicies,
    env: EnvArgument | None,
    overrides: list[Overrides],
    episodes: int,
    seed: int,
    opponent: PolicyArgument | int | None,
    noise: float,
    sample: bool | None,
    *,
    watch: bool,
    video: str | os.PathLike[str] | None = None,
    recorder: Recorder | None = None,
) -> Evaluation:
    for name, value, least, limit in (
        ("episodes", episodes, 1, 10**7),
        ("seed", seed, 0, 2**31),
        ("noise", noise, 0, 1000),
    ):
        if not least <= value < limit:
            raise InputError(f"{name} cannot be {value}. It must be at least {least}, and under {limit:,}.")
    scored, behaviour = _sampling(policies.policy, sample), policies.behaviour
    opponents = {} if opponent is None else {_name_of(opponent): policies.opponent(opponent)}
    run = None if policies.folder is None else inheritance.settings_of(policies.folder)
    if policies.folder is not None and run is not None:
        env = env or run.env.name
        overrides.insert(0, inheritance.environment_overrides(run, env, policies.folder))
        if inheritance.is_same_env(run, env):
            games = {name: run.value(name) for name in ("run.opponents", "evaluation.opening_moves")}
            overrides.insert(0, value_overrides(games, str(policies.folder)))
        _warn_of_unreached_lessons(policies.folder, resolve(overrides))
    elif isinstance(scored, Policy) and not (scored.shared or behaviour):
        overrides.insert(0, value_overrides({"env.split_agents": False}, "the policy"))
    if env is None:
        raise InputError("Only a run folder says how to open its environment. Give ENV as well.")
    opponents = opponents or policies.run_opponents(resolve(overrides).run.opponents)
    if behaviour is not None and not (policies.partners or opponents):
        # This waits for one that appears late.
        overrides.append(value_overrides({"unity.behaviour": behaviour}, "--behaviour"))

    with ExitStack() as stack:
        launch, scenes = Launch(seed, watch, record=video is not None), 1 if watch else episodes
        facts, opened = stack.enter_context(open_here(env, overrides, launch, scenes))
        if _needs_plain_observations(policies, facts):
            stack.close()
            overrides.insert(0, value_overrides({"env.plain_observations": True}, "the policy"))
            facts, opened = stack.enter_context(open_here(env, overrides, launch, scenes))
        name, camera = _scored_behaviour(policies, opened.specs), None
        if video is not None:
            from volley.reports.video import VideoWriter

            camera = stack.enter_context(VideoWriter(Path(video), opened.spec.step_seconds)).add
        never_ended = not opened.limits_episodes and _has_no_episodes(policies.folder)
        match = Match(name, {**policies.partners, name: scored}, noise, seed, never_ended, recorder)
        against = [_fixed_opponent(*each, name, opened.specs) for each in opponents.items()]
        opened.take_statistics()
        for other in set(opened.specs).difference(match.policies, *(each.players for each in against)):
            log.warning("There is no policy for %s, so its agents get zero actions.", other)
        if opponents:
            moves = facts.config_for(opened.specs.get(name, opened.spec)).evaluation.opening_moves
            played = match.play_against(against, opened, episodes, camera, moves)
        else:
            played = match.play(opened, episodes, camera)
        config, metrics = facts.config_for(opened.specs[name]), metrics_of(played, opened)

    scorer = scorer_for(config.score)
    if scorer.metric is not None and scorer.metric not in metrics and not is_vouched_for(config):
        search = MetricSearch(scorer.metric, name)
        for episode in played:
            search.see(episode)
        # The metric of a run is known to exist, though this policy may never earn it.
        if run is None or run.score.metric != scorer.metric:
            raise InputError(search.complaint(metrics))
        log.warning("%s", search.complaint(metrics))

    if any(episode.overrated for episode in played):
        log.warning("Some rewards were NaN or infinite. They count as 0, so the scores may be too high.")
    scores, results = scorer.scores(played), list(map(result_of, played))
    return Evaluation(
        mean_score=mean_of_scores(scores),
        std_score=deviation_of_scores(scores),
        scores=scores,
        agent_scores=_agent_scores(played),
        lengths=[episode.length for episode in played],
        environment=name,
        policy_version=scored.version if isinstance(scored, Policy) else 0,
        wins=results.count(1) if opponents else None,
        draws=results.count(0) if opponents else None,
        losses=results.count(-1) if opponents else None,
        metrics=values_of(metrics | scorer.statistics(played)),
        score_metric=scorer.metric,
    )


def _sampling(policy: Policy | Bot, sample: bool | None) -> Policy | Bot:
    if isinstance(policy, Policy):
        return policy.sampling(sample)
    if sample is not None:
        raise InputError("A bot makes its own choices, so it takes neither --sample nor --greedy.")
    return policy


def _name_of(opponent: PolicyArgument | int) -> str:
    if isinstance(opponent, Policy):
        return f"(a policy for {opponent.environment})"
    return getattr(opponent, "__name__", str(opponent))


def _fixed_opponent(name: str, opponent: Opponent, behaviour: str, specs: Specs) -> FixedOpponent:
    if not (players := cast(opponent, behaviour, specs)):
        raise no_team_to_play(name, behaviour)
    return FixedOpponent(name, players)


def _agent_scores(episodes: Sequence[Episode]) -> list[float]:
    """Each agent's mean over the episodes that it took part in."""
    returns = defaultdict(list)
    for episode in episodes:
        for agent, total in zip(episode.agents, episode.returns, strict=True):
            returns[agent].append(total)
    return [mean_of_scores(returns[agent]) for agent in sorted(returns)]


def _scored_behaviour(policies: EvaluationPolicies, specs: Specs) -> str:
    """One of a run's several need not have appeared in Unity yet."""
    own = policies.policy.environment if isinstance(policies.policy, Policy) else ""
    name, first = policies.behaviour or own, next(iter(specs.values()))
    if name in specs or (policies.partners and first.is_unity):
        return name
    if len(specs) == 1 and (policies.behaviour is None or first.is_unity):
        return first.name
    raise unknown_behaviour("The environment", policies.behaviour, list(specs))


def _needs_plain_observations(policies: EvaluationPolicies, facts: EnvFacts) -> bool:
    """A policy file does not record that setting, but its sensors show it.

    They differ from the environment's, which has as many values in its grids, or a multiple in one-hot form.
    """
    policy, spec = policies.policy, facts.specs.get(_scored_behaviour(policies, facts.specs))
    if facts.source.kind not in ("gymnasium", "callable") or spec is None:
        return False
    if isinstance(policy, Bot) or policy.imported:
        return False
    values = spec.observation_size + spec.frame_size
    return policy.sensors != spec.shapes and values % max(policy.observation_size, 1) == 0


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
