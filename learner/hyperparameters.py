"""Every number that the update rule goes by. This module needs neither torch nor pydantic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ActorShape:
    """The actor network's trunk. A stored state or an initial policy fixes it, whatever the settings say."""

    hidden: tuple[int, ...]
    layer_norm: bool = False
    negative_slope: float = 0.0
    sees_scene: bool = False


@dataclass(frozen=True)
class Hyperparameters:
    """`LearnerSettings` explains the fields that have the name of a setting."""

    actor: ActorShape = ActorShape((256, 256))
    critic_hidden: tuple[int, ...] = (256, 256)
    batch_size: int = 256
    batches: int = 32
    """In one call of `learn`: a multiple of the policy delay."""
    agents: str = "shared"
    stochastic: bool = False
    target_deviation: float = 0.15
    branches: tuple[int, ...] = ()
    target_entropy: float = 0.2
    shares_encoder: bool = False
    """The actor network reads the critic's features, and only the critic trains the encoder."""
    augment: bool = True
    twin_critics: bool = True
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    policy_delay: int = 2
    categorical: bool = False
    atoms: int = 64
    tau: float = 0.005
    normalise_rewards: bool = False
    saturation_penalty: float = 0.0
    policy_average_updates: int = 0
    lr_decay: bool = False
    actor_lr: float = 1e-3
    critic_lr: float = 1e-3
    actor_weight_decay: float = 0.0
    critic_weight_decay: float = 0.0
    actor_max_grad_norm: float | None = None
    critic_max_grad_norm: float | None = None
    normalise_observations: bool = True
    observation_floor: float = 0.0
    critic_layer_norm: bool = False
    prioritised: bool = False
