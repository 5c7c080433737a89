"""Settings that every environment takes."""

from typing import Any

from pydantic import Field, PositiveInt

from protos.settings import Settings


class EnvSettings(Settings):
    """The environment."""

    name: str = ""
    """The ENV of the command line, which always wins over this."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for a Gymnasium id or a callable."""
    scenes: PositiveInt = 1
    """Copies of a built-in, Gymnasium or PettingZoo environment that each worker steps at once."""
    max_episode_steps: PositiveInt | None = None
    """Truncate an episode after this many steps."""
    end_together: bool | None = None
    """End a scene's episode when any agent finishes. In Unity that makes a player's agents one scene.
    Unset, it is on for Udacity's Reacher and Tennis, and off elsewhere."""
