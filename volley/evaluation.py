"""`volley.evaluate`: plays a policy in this process, with no Ray and no torch."""

import os
import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actors.envs.interface import Launch
from actors.envs.source import EnvArgument
from actors.evaluate import play
from actors.exploration import Explorer
from actors.rollout import Rollout
from actors.settings import ExplorationSettings
from protos.errors import InputError
from protos.policy import Policy
from protos.spec import EnvSpec
from volley.config.flags import user_overrides
from volley.config.overrides import resolve
from volley.config.schema import Config
from volley.files import user_path
from volley.messages import log
from volley.planning import open_here
from volley.reports.formatting import lesson
from volley.scoring import REDUCTIONS
from volley.store import inheritance
from volley.store.folder import RunFolder
from volley.store.policies import load_policy
from volley.store.run import load_run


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


def evaluate(
    policy: Policy | str | os.PathLike[str],
    env: EnvArgument | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    snapshot: int | str | None = None,
    noise: float = 0.0,
    watch: bool = False,
    video: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    assignments: Sequence[str] = (),
    **settings: Any,
) -> Evaluation:
    """Scores a policy, a policy file, an ONNX model or a run folder, whose environment and settings apply.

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
    if not isinstance(policy, Policy):
        path, policy = user_path(policy), load_policy(policy, snapshot)
        if (run := inheritance.settings_of(path)) is not None:
            env = env or run.env.name
            overrides.insert(0, inheritance.environment_overrides(run, env, path))
            _warn_of_unreached_lessons(path, resolve(overrides))
    if env is None:
        raise InputError("A policy file does not say how to open its environment. Give ENV as well.")

    with ExitStack() as stack:
        launch = Launch(seed, watch, record=video is not None)
        resolved, opened = stack.enter_context(open_here(env, overrides, launch, 1 if watch else episodes))
        spec, camera = opened.spec, None
        if video is not None:
            from volley.reports.video import VideoWriter

            camera = stack.enter_context(VideoWriter(Path(video), spec.step_seconds)).add
        exploration = ExplorationSettings(
            noise="gaussian" if noise else "off", scale=noise, lowest_scale=None
        )
        if noise and not spec.actions.continuous_size:
            raise InputError(f"noise is added to continuous actions, and {spec.name} has none. Leave it out.")
        explorer = Explorer(exploration, spec.actions.continuous_size, seed)
        rollout = Rollout(opened, explorer, policy.fitted_to(spec))
        if policy.imported:
            _report_other_bounds(policy, spec)
        played = sorted(
            (each for ended in play(rollout, episodes, camera) for each in ended), key=lambda e: e.order
        )

    scores = [REDUCTIONS[resolved.score.reduction](episode.returns) for episode in played]
    agents = [
        statistics.fmean(returns) for returns in zip(*(episode.returns for episode in played), strict=True)
    ]
    lengths = [episode.length for episode in played]
    spread = statistics.pstdev(scores)
    return Evaluation(statistics.fmean(scores), spread, scores, agents, lengths, spec.name, policy.version)


def _report_other_bounds(policy: Policy, spec: EnvSpec) -> None:
    """Unity gives a model's actions to the game as they are, so its user may not expect them to be scaled."""
    own, wanted = (np.array([each.low, each.high]) for each in (policy.actions, spec.actions))
    if not np.allclose(own, wanted, atol=1e-5):
        log.warning(
            "The model's actions lie between %s and %s. They are scaled to the bounds of %s, %s and %s.",
            *own[:, 0].tolist(),
            spec.name,
            *wanted[:, 0].tolist(),
        )


def _warn_of_unreached_lessons(run: Path, config: Config) -> None:
    for setting in config.curricula if RunFolder(run).identity.is_file() else ():
        reached = load_run(run).summary.curricula.get(setting)
        if reached is not None and reached.lesson < reached.lessons:
            log.warning(
                "The run has only reached %s of %s, but is scored in the last. For another value, add "
                "--set %s=VALUE.",
                lesson(reached),
                setting,
                setting,
            )
