"""Settings for Unity players."""

from pydantic import Field, PositiveFloat, PositiveInt

from protos.settings import Settings


class UnitySettings(Settings):
    """Unity players."""

    behaviour: str | None = None
    """The behaviour (brain) to train, where a build has several. The others get zero actions."""
    time_scale: PositiveFloat = 20.0
    """How much faster than real time a 1.x player runs. Older builds fix their own training speed."""
    parameters: dict[str, float] = Field(default_factory=dict)
    """Environment (reset) parameters."""
    graphics: bool = False
    """Open a window for each player. One with cameras gets a small window anyway."""
    areas: PositiveInt = 1
    """Training areas that a 1.x build with an area replicator makes."""
    arguments: tuple[str, ...] = ()
    """Extra command-line arguments for the player."""
    time_limit_steps: PositiveInt | None = None
    """Take an episode of this many steps as truncated, for builds that do not flag their time limit.
    Unset, it is known for 3DBall and GridWorld."""
    start_timeout_seconds: PositiveFloat = 60.0
    """How long a player may take to connect."""
    step_timeout_seconds: PositiveFloat = 60.0
    """How long a player may take to answer."""
    editor_timeout_seconds: PositiveFloat = 600.0
    """How long to wait for the editor's Play button."""
    editor_port: int = Field(default=5004, ge=1, le=65535)
    """The port that the editor dials: 5004 in current ML-Agents, 5005 in 0.4."""
