"""The workers' settings."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from volley_core.settings import Settings


class WorkerSettings(Settings):
    """The workers."""

    workers: PositiveInt | None = None
    """Unset, there is one for each CPU that the other roles leave and each GiB of free memory, up to 32."""
    copies: PositiveInt = 1
    """A worker steps so many times `env.scenes`, to share each call of the policy. The floor stays as it is.
    For Gymnasium's own tasks it is up to 4, unless the run has a limit of transitions or episodes."""
    chunk_rows: PositiveInt | None = None
    """Transitions that a worker gathers for one insert. Unset, it follows from flow control."""
    chunk_seconds: PositiveFloat = 0.25
    """The longest that a worker gathers before it inserts and looks for a newer policy.
    To spare the other roles, it is raised as workers are added: to 1 s at 16, and further from 250 on."""


class ExplorationSettings(Settings):
    """Noise in the actions, which are in [-1, 1], while training."""

    noise: Literal["policy", "gaussian", "ou", "off"] = "policy"
    """Sample from the stochastic policy of sac, or add Gaussian or Ornstein-Uhlenbeck noise to its action.
    With another algorithm, or with `scale` or any setting below it given, the default is gaussian."""
    longest_hold: int | None = Field(default=None, ge=1, le=1000)
    """Each agent keeps a draw of noise for a random number of steps, up to this, and a random action in
    warm-up for longer. 1 gives white noise. By default it is 1 if the first rewards are dense, and otherwise
    16. Discrete choices are held only beside continuous actions."""
    random_opening: NonNegativeInt = 0
    """The most discrete choices that an agent makes at random as its episode begins. Each episode draws their
    number, from 0 up to two fewer than the agent's last episode had turns."""
    scale: NonNegativeFloat = 0.3
    """The deviation, σ."""
    lowest_scale: PositiveFloat | None = 0.05
    """Each agent draws its scale for an episode, log-uniformly from this up to `scale`.
    Unset, all use `scale`."""
    half_life_transitions: PositiveFloat | None = None
    """Halve the scale every so many transitions of the whole run."""
    half_life_episodes: PositiveFloat | None = None
    """Halve the scale every so many episodes of the whole run."""
    floor: NonNegativeFloat = 0.01
    """Decay takes no scale below this."""
    ou_theta: float = Field(default=0.15, ge=0, le=1)
    """The part of its distance from the mean that Ornstein-Uhlenbeck noise loses each step, θ."""
    ou_mean: float = 0.0
    """Its mean, μ."""
