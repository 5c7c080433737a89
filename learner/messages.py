"""What the coordinator and the learner tell each other. This module does not load torch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from learner.reward_settings import CuriositySettings, ImitationSettings
from learner.settings import LearnerSettings
from volley_core.roles import Flow, ReplayTerms
from volley_core.spec import EnvSpec, Sensor
from volley_core.transitions import TransitionLayout, Transitions


def cache_folder() -> Path:
    """Where this user's compiled updates are kept."""
    return platformdirs.user_cache_path("volley", appauthor=False) / "compiled"


@dataclass(frozen=True)
class LearnerTask:
    """What a learner is given once, when it starts."""

    settings: LearnerSettings
    spec: EnvSpec
    layout: TransitionLayout
    seed: int = 0
    run_id: str = ""
    prioritised: bool = False
    versions: range = range(1, 2**31)
    """The policy versions reserved for it so far."""
    updates: int = 0
    """The run's count, which goes on from here whatever `state` says."""
    state: bytes | None = None
    """A checkpoint's learner state, to go on from."""
    policy: bytes | None = None
    """Without `state`: a policy to start from."""
    teacher: bytes | None = None
    """Without `state`: a policy to learn to act as, since its weights cannot be copied."""
    new_rewards: bool = False
    """With `state`: its critics learnt from other rewards, so new ones start."""
    samples: bool = False
    """As in `Policy`."""
    from_scratch: bool = False
    """With `policy`: a learner that was lost made it from nothing, so it counts all its updates."""
    fine_tune: bool = False
    """The run began with --init."""
    locate_encoder: Callable[[], str] | None = None
    """Brings the files of `learner.encoder` to the learner's node, and gives its name there."""
    cache_folder: Path | None = None
    """For compiled updates. Unset, it is the user's own on the learner's node."""
    demonstrations: Transitions | None = field(default=None, compare=False, repr=False)
    """Recorded transitions, to learn from beside replay's."""
    curiosity: CuriositySettings = field(default_factory=CuriositySettings)
    imitation: ImitationSettings = field(default_factory=ImitationSettings)
    replay: ReplayTerms | None = None
    """Without them it keeps no copy of replay."""
    device_share: float = 1.0
    """The learners of several behaviours share one GPU."""

    @property
    def fetch_rows(self) -> int:
        return self.settings.fetch_rows(self.layout)

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """As the networks read them. Without attention, an entity list is a vector."""
        sensors = self.spec.sensors
        if self.settings.attention is not False or self.settings.encoder is not None:
            return sensors
        return tuple(replace(s, kind="vector") if s.kind == "entities" else s for s in sensors)

    @property
    def has_encoders(self) -> bool:
        return self.settings.encoder is not None or not all(sensor.is_plain for sensor in self.sensors)


@dataclass(frozen=True)
class LearnerReport:
    """How far the learner has come, and the losses of its last update."""

    updates: int
    version: int
    flow: Flow
    device: str
    critic_loss: float | None
    actor_loss: float | None
    gamma: float | None = None
    compiled: bool = False
    notes: tuple[str, ...] = ()
    """Tell the user what it has decided for itself. Each is repeated for as long as it holds."""
