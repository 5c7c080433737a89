"""What a run records. Field names are column names and JSON keys, so they never change."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

State = Literal["running", "solved", "finished", "stopped", "failed"]
Role = Literal["worker", "evaluator", "shard", "learner", "hub", "player"]


@dataclass(frozen=True)
class EpisodeRecord:
    """A row of `episodes/`: one training episode of one scene."""

    episode: int
    """Its place in the order of finishing, from 1."""
    score: float
    returns: tuple[float, ...]
    """Each agent's."""
    length: int
    duration_seconds: float
    noise_scale: float
    policy_version: int
    worker: int
    transitions: int
    """The run's count when it was scored."""
    seconds: float
    """The run's age when it finished."""
    mean_score: float
    """Of the score window, this episode included. The window may not be full yet."""
    lessons: Mapping[str, int] = field(default_factory=dict)
    """The lesson of each curriculum that it began in. Only a run with a curriculum has this column."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The numbers from its `info`. Only a run whose environment gives any has this column."""


@dataclass(frozen=True)
class EvaluationRecord:
    """A row of `evaluations/`. The counts are the run's when the policy was taken."""

    episodes: int
    transitions: int
    updates: int
    seconds: float
    policy_version: int
    mean_score: float
    std_score: float
    scores: tuple[float, ...]
    lessons: Mapping[str, int] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Both are as in `EpisodeRecord`. The metrics are means, and include Unity's statistics."""


@dataclass(frozen=True)
class MetricsRecord:
    """A row of `metrics/`."""

    episodes: int
    transitions: int
    updates: int
    seconds: float
    transitions_per_second: float
    updates_per_second: float
    samples_per_insert: float | None
    replay_size: int
    critic_loss: float | None
    actor_loss: float | None
    policy_lag: float | None
    """Versions by which the policy that made the newest transitions is behind the learner's."""
    workers: int
    statistics: dict[str, float]
    """What the environment reported since the previous row: the numbers in `info`, or Unity's statistics."""
    elo: float | None = None
    """Only a run with self-play has this column."""


@dataclass(frozen=True)
class Counts:
    """How far a run has come."""

    episodes: int = 0
    transitions: int = 0
    updates: int = 0
    seconds: float = 0.0
    mean_score: float | None = None


@dataclass(frozen=True)
class LessonStart:
    """A lesson's name, and the run's counts when it began."""

    name: str
    episodes: int
    transitions: int
    seconds: float


@dataclass(frozen=True)
class CurriculumStatus:
    """How far one curriculum has come."""

    lesson: int
    """Counted from 1."""
    lessons: int
    name: str
    episodes: int
    """Those that have been scored since any of the run's curricula last moved on."""
    starts: tuple[LessonStart, ...]
    """One for each lesson so far."""


@dataclass(frozen=True)
class Summary(Counts):
    """`summary.json`."""

    state: State = "running"
    reason: str = ""
    solved_at: Counts | None = None
    target: float | None = None
    window: int = 100
    best_evaluation: float | None = None
    """The noise-free mean score of `best.safetensors`."""
    final_evaluation: float | None = None
    """The noise-free mean score of the policy that the run ended with, if that was evaluated."""
    target_evaluation: float | None = None
    solved_evaluation: float | None = None
    """The mean score of the confirmation that solved the run. None if the score window solved it."""
    gamma: float | None = None
    """The discount that the learner last used."""
    run_id: str = ""
    format_version: int = 1
    curricula: dict[str, CurriculumStatus] = field(default_factory=dict)
    """By the dotted name of the setting that follows each."""
    reward_changes: tuple[Counts, ...] = ()
    """Where a resume went on with rewards that may be others."""
    elo: float | None = None
    """In self-play, the rating of the newest policy."""
    best_elo: float | None = None
    """That of `best.safetensors`."""
    wins: Mapping[str, float] = field(default_factory=dict)
    """The share of its games against each fixed opponent that the last evaluation won."""
    random_score: float | None = None
    """The mean score of the episodes that warm-up played wholly at random."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The score window's means of the numbers in `info`, or the latest of Unity's statistics."""
    score_metric: str | None = None
    """The metric that all of these scores are, if they are not returns."""
    behaviours: Mapping[str, "Summary"] = field(default_factory=dict)
    """Each one's own figures, where the run has several. The run's counts are then their sums."""


@dataclass(frozen=True)
class Process:
    """Where one process of a live run is."""

    role: Role
    node: str
    pid: int


@dataclass(frozen=True)
class Status(Summary):
    """`status.json`, and what a callback of `volley.train` is given."""

    endpoint: str | None = None
    control_endpoint: str | None = None
    weights_version: int = 0
    workers: int = 0
    """Those that are running."""
    workers_wanted: int = 0
    replay_size: int = 0
    transitions_per_second: float = 0.0
    updates_per_second: float = 0.0
    samples_per_insert: float | None = None
    bottleneck: Literal["starting", "workers", "learner", "replay"] = "starting"
    more_workers_help: bool = False
    restarts: int = 0
    dropped_transitions: int = 0
    """Those that were not finite."""
    policy_lag: float | None = None
    critic_loss: float | None = None
    actor_loss: float | None = None
    last_score: float | None = None
    std_score: float | None = None
    best_score: float | None = None
    """The highest score in the window."""
    lowest_agent_mean: float | None = None
    highest_agent_mean: float | None = None
    """Over the window, where scenes have several agents."""
    last_evaluation: float | None = None
    checkpoint_age_seconds: float | None = None
    """The time spent training since the newest checkpoint, or None if there is none yet."""
    checkpoint_overdue: bool = False
    seconds_left: float | None = None
    """Until the run's limit of seconds or transitions, where that can be told."""
    may_end_sooner: bool = False
    """Whether a target or another limit may end it before that."""
    processes: tuple[Process, ...] = ()
    behaviours: Mapping[str, "Status"] = field(default_factory=dict)


_OPTIONAL_KEYS = (
    *("curricula", "reward_changes", "elo", "best_elo", "wins"),
    *("metrics", "score_metric", "behaviours"),
)


def json_values(summary: Summary, kind: type[Summary] | None = None) -> dict[str, Any]:
    """The keys and values of a summary or a status, or only those that a `kind` of record has.

    A run has the optional keys only if it has what they describe.
    """
    values = asdict(summary) | {
        "behaviours": {n: json_values(s, kind) for n, s in summary.behaviours.items()}
    }
    names = (each.name for each in fields(kind or summary))
    return {
        name: values[name]
        for name in names
        if name not in _OPTIONAL_KEYS or values[name] not in (None, {}, ())
    }
