"""The whole config: the roles' own sections, and those of the run around them."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from actors.envs.curricula import Curriculum
from actors.envs.settings import EnvSettings
from actors.envs.unity.settings import UnitySettings
from actors.settings import ExplorationSettings, WorkerSettings
from learner.reward_settings import CuriositySettings, ImitationSettings
from learner.settings import LearnerSettings
from replay_server.settings import ReplaySettings
from volley.config.report_settings import ReportSettings
from volley.config.serve_settings import ServeSettings
from volley_core.settings import Settings


class RunSettings(Settings):
    """The run."""

    dir: str | None = None
    """The run folder. Unset, it is a new one under runs/. A run's own config.yaml leaves it unset."""
    seed: int | None = Field(default=None, ge=0, lt=2**63)
    """Seeds every worker, environment and network. Unset, one is drawn and recorded."""
    repeatable: bool = False
    """The same seed gives the same episodes and the same policy, bit for bit, on one machine. It is slower;
    see docs/repeating.md."""
    init: str | None = None
    """A policy file, an ONNX model or a run folder to train on from."""
    same_rewards: bool = False
    """For one resume: keep replay and the critics, though the environment's code or settings changed."""
    demos: tuple[str, ...] = ()
    """Recordings to learn from: .arrow files of `volley record`, Unity's .demo files, or folders of them.
    The run folder keeps a copy."""
    opponents: tuple[str, ...] = ()
    """Fixed opponents to train and evaluate against: bots, policy files, run folders or ONNX models. In
    self-play they join the pool. The run folder keeps a copy of each policy."""
    snapshot_episodes: PositiveInt | None = None
    """Keep a numbered copy of the policy every so many episodes."""
    snapshot_seconds: PositiveFloat | None = None
    """Keep a numbered copy of the policy every so many seconds."""


class StopSettings(Settings):
    """Stop rules. The first one met ends the run, and with none it goes on until it is stopped. Where there
    are several behaviours, the limits count all together, and each must reach the target."""

    target: float | None = None
    """The run is solved when the mean score of a full window reaches this."""
    target_evaluation: float | None = None
    """The run is solved when a noise-free evaluation reaches this, and fresh episodes confirm it. The run
    then ends with that policy. Given without stop.target, it turns that target off."""
    past_target: bool = False
    """Train on after solving."""
    max_episodes: PositiveInt | None = None
    """Training episodes, over all workers."""
    max_transitions: PositiveInt | None = None
    """Steps of single agents, over all workers."""
    max_seconds: PositiveFloat | None = None
    """Time spent training, which leaves out start-up."""

    @property
    def has_target(self) -> bool:
        return self.target is not None or self.target_evaluation is not None


class ScoreSettings(Settings):
    """Scoring."""

    metric: str | None = Field(default=None, min_length=1)
    """Score an episode by this number from `info`, or this one of Unity's statistics, and not by its
    return. Higher is better. Targets, the best policy, lessons and sweeps follow."""
    reduction: Literal["mean", "max", "min", "sum"] = "mean"
    """How the returns of a scene's agents, or their values of the metric, become the episode's score."""
    window: int = Field(default=100, ge=1, le=100_000)
    """Episodes in the mean that is held against the target."""


class SelfPlaySettings(Settings):
    """Self-play: one team at a time learns, against a pool of earlier policies."""

    enabled: bool = False
    """What --self-play sets. The best policy is then chosen by matches."""
    pool_size: int = Field(default=10, ge=1, le=1000)
    """The newest snapshots that serve as opponents."""
    snapshot_transitions: PositiveInt | None = None
    """Transitions between two snapshots. Unset, it is 5% of those so far, and at least 2,000."""
    swap_transitions: PositiveInt = 2000
    """A worker's transitions until its opponent and its learning team are drawn anew."""
    newest_share: float = Field(default=0.5, ge=0, le=1)
    """How often the opponent is the newest policy, and not one from the pool."""
    initial_elo: float = 1200.0
    """The rating of the first policy."""


class EvaluationSettings(Settings):
    """Noise-free evaluation, in a process of its own."""

    episodes: NonNegativeInt = 10
    """Episodes in each evaluation: 50 against fixed opponents, except in Unity. 0 turns evaluation off, and
    self-play's matches too."""
    opening_moves: NonNegativeInt | None = None
    """A game against an opponent begins with up to so many random moves. Unset, only one that would
    otherwise repeat itself does, with up to 3."""
    interval_seconds: PositiveFloat | None = 15.0
    """The pause between evaluations. It is shorter early in a run that has stop.target_evaluation, and
    longer where they would take much of a small machine. Unset, there is only the one at the end."""
    confirmation_episodes: int = Field(default=30, ge=2)
    """The fewest fresh episodes on which a policy confirms that it reaches stop.target_evaluation."""
    final_timeout_seconds: NonNegativeFloat = 60.0
    """How long the evaluation at the end may take, and self-play's last matches. 0 leaves them out."""
    watch: bool = False
    """Play at real speed in the environment's window."""
    video: Literal["gif", "webp", "mp4"] | None = None
    """Record an episode of each evaluation into videos/."""


class CheckpointSettings(Settings):
    """Checkpoints. There is always one at the end."""

    interval_seconds: PositiveFloat | None = 30.0
    """Time between checkpoints. The first ones come sooner."""
    keep: PositiveInt = 2
    """Checkpoints kept. They share their replay. With 1, a damaged one has nothing to fall back on."""
    replay: bool = True
    """Include replay, which is nearly all of a checkpoint's size."""
    storage: str | None = None
    """A pyarrow.fs URI or a folder to which checkpoints go instead, with a copy of the rest of the run."""


class ClusterSettings(Settings):
    """Ray, and what happens when a process fails."""

    address: str | None = None
    """The Ray cluster to use. Unset, Ray starts on this machine, except inside a Ray job."""
    cpus: PositiveInt | None = None
    """CPUs to plan the number of workers for. Unset, all that the machine or cluster has."""
    cpus_per_worker: NonNegativeFloat = 1.0
    """What each worker reserves on a cluster. Embedded Ray reserves nothing."""
    wait_for_nodes: bool | None = None
    """Wait for resources that the cluster lacks, instead of refusing. Unset, wait if it has an autoscaler."""
    hang_seconds: PositiveFloat = 30.0
    """Replace a process that gives no answer, or makes no progress, for this long. One that is computing,
    or that has been slow before, gets longer."""
    start_seconds: PositiveFloat = 600.0
    """Replace a process whose start, first reset or first update takes longer than this."""
    max_restarts: NonNegativeInt = 5
    """End the run when one process needs more restarts than this in ten minutes of work, and makes no
    progress between them."""


class Config(Settings):
    """Every setting."""

    run: RunSettings = Field(default_factory=RunSettings)
    stop: StopSettings = Field(default_factory=StopSettings)
    score: ScoreSettings = Field(default_factory=ScoreSettings)
    env: EnvSettings = Field(default_factory=EnvSettings)
    unity: UnitySettings = Field(default_factory=UnitySettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    exploration: ExplorationSettings = Field(default_factory=ExplorationSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    learner: LearnerSettings = Field(default_factory=LearnerSettings)
    curiosity: CuriositySettings = Field(default_factory=CuriositySettings)
    imitation: ImitationSettings = Field(default_factory=ImitationSettings)
    self_play: SelfPlaySettings = Field(default_factory=SelfPlaySettings)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    serve: ServeSettings = Field(default_factory=ServeSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)
    behaviours: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """What was given for single behaviours, by their names or `*`, and then by the setting's dotted name."""

    @property
    def curricula(self) -> dict[str, Curriculum]:
        """By the dotted name of the entry that follows each."""
        return self.env.curricula | self.unity.curricula

    @property
    def is_scored(self) -> bool:
        """Whether evaluations say how good a policy is. Its score against itself says nothing."""
        return bool(self.evaluation.episodes and (self.run.opponents or not self.self_play.enabled))

    def value(self, name: str) -> Any:
        """A setting's, by its dotted name."""
        return attrgetter(name)(self)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy with these settings changed. They are not checked, and no default follows them."""
        config = self
        for name, value in values.items():
            section, field = name.split(".")
            changed = config.value(section).model_copy(update={field: value})
            config = config.model_copy(update={section: changed})
        return config

    @model_validator(mode="after")
    def _check_target_evaluation(self) -> Self:
        if self.stop.target_evaluation is not None:
            if self.self_play.enabled and not self.run.opponents:
                raise ValueError(
                    "stop.target_evaluation cannot judge a policy that plays itself, as it does with "
                    "self_play.enabled. Add an --opponent to be judged against, or give a limit instead"
                )
            if not self.evaluation.episodes:
                raise ValueError("stop.target_evaluation needs evaluations, but evaluation.episodes is 0")
            if self.evaluation.interval_seconds is None:
                raise ValueError(
                    "stop.target_evaluation needs evaluations during the run, but "
                    "evaluation.interval_seconds is unset"
                )
        return self
