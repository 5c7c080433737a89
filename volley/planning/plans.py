"""The plan of a run and of each behaviour, and the sizes that follow from it."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from actors.envs.source import EnvSource
from actors.games import FixedOpponent
from learner.messages import LearnerTask
from replay_server.settings import row_bytes
from volley.config.schema import Config
from volley.planning.environment import EnvFacts
from volley_core.spec import EnvSpec
from volley_core.transitions import TransitionLayout, Transitions


@dataclass(frozen=True)
class Plan:
    """One behaviour of an environment, and the settings to use with it."""

    config: Config
    source: EnvSource
    spec: EnvSpec

    @property
    def layout(self) -> TransitionLayout:
        return TransitionLayout.in_mode(self.spec, self.config.learner.agents)

    @property
    def fetch_rows(self) -> int:
        return self.config.learner.fetch_rows(self.layout)

    @property
    def window(self) -> int:
        return self.config.learner.window(self.layout)

    @property
    def shard_bytes(self) -> int:
        """The memory that one full shard takes."""
        replay = self.config.replay
        return replay.shard_capacity * row_bytes(self.layout, replay.prioritised, self.config.learner.memory)

    @property
    def replay_bytes(self) -> int:
        return self.shard_bytes * self.config.replay.shards


@dataclass(frozen=True)
class LearnerStart:
    """What a new learner starts from. With nothing here, it initialises its networks at random."""

    state: bytes | None = None
    """A checkpoint's learner state."""
    policy: bytes | None = None
    """A policy, which is used only if there is no `state`."""
    teacher: bytes | None = None
    new_rewards: bool = False
    samples: bool = False
    from_scratch: bool = False
    """These four are as in `LearnerTask`."""


@dataclass(frozen=True)
class BehaviourPlan(Plan):
    """The finished plan for training one behaviour. Its config has a seed and a number of workers."""

    stored_config: Config
    """For config.yaml. It leaves the folder and the device open, since a resume may find others."""
    derived: Mapping[str, Any]
    """Its values that nobody gave, and that follow the machine."""
    learner_gpus: float
    """The learners of several behaviours share one."""
    learner_start: LearnerStart
    recordings: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The contents of each file of run.demos."""
    demonstrations: Transitions | None = field(default=None, compare=False, repr=False)
    """Their transitions."""
    opponents: Mapping[str, FixedOpponent] = field(default_factory=dict, repr=False)
    """By their names in run.opponents."""


@dataclass(frozen=True)
class RunPlan:
    """The finished plan of a training run."""

    config: Config
    stored_config: Config
    derived: Mapping[str, Any]
    """These three are as in `BehaviourPlan`. They are those of the `owner`, if there is one."""
    behaviours: tuple[BehaviourPlan, ...]
    owner: str | None
    """The one behaviour that the run began with, which has the run's folder itself."""
    env: EnvFacts
    """Its given settings are those for a behaviour that has yet to appear."""
    opposing: frozenset[str] = frozenset()
    """The behaviours that only fixed opponents play."""

    @property
    def source(self) -> EnvSource:
        return self.env.source

    @property
    def may_grow(self) -> bool:
        """Whether more behaviours may appear."""
        return self.env.spec.is_unity and not self.source.unity.behaviour


def learner_task(config: Config, spec: EnvSpec, start: LearnerStart) -> LearnerTask:
    """All of a learner's task that is known before the run starts."""
    return LearnerTask(
        settings=config.learner,
        spec=spec,
        layout=TransitionLayout.in_mode(spec, config.learner.agents),
        prioritised=config.replay.prioritised,
        curiosity=config.curiosity,
        imitation=config.imitation,
        replay=config.replay,
        state=start.state,
        policy=start.policy,
        teacher=start.teacher,
        new_rewards=start.new_rewards,
        samples=start.samples,
        from_scratch=start.from_scratch,
        fine_tune=config.run.init is not None,
    )


def draw_seed() -> int:
    return secrets.randbelow(2**31)
