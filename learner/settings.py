"""The learner's settings. This module does not load torch."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from volley_core.settings import Settings
from volley_core.spec import ActionSpec
from volley_core.transitions import TransitionLayout

FETCH_BYTES = 64 * 2**20
TERMINATING_GAMMA = 0.995
"""A fall has to be seen from further away than a better stride does."""
MEMORY_STRIDE = 4
"""A memory reads every row, but the layers after it learn from one in so many, since neighbours teach much
the same. Beside an encoder those layers cost little, and learn from all."""

ALGORITHMS: dict[str, dict[str, Any]] = {
    "sac": {"twin_critics": None, "target_noise": 0.0, "policy_delay": 2, "categorical": True},
    "ddpg": {"twin_critics": False, "target_noise": 0.0, "policy_delay": 1, "categorical": False},
    "td3": {"twin_critics": True, "target_noise": 0.2, "policy_delay": 2, "categorical": False},
    "d4pg": {"twin_critics": False, "target_noise": 0.0, "policy_delay": 2, "categorical": True},
}


class LearnerSettings(Settings):
    """The update rule."""

    algo: Literal["sac", "ddpg", "td3", "d4pg"] = "sac"
    """With sac the actor network is stochastic. Each sets those of twin_critics, target_noise, policy_delay
    and categorical that are unset, and the last three have other defaults too, as docs/settings.md lists."""
    agents: Literal["shared", "independent", "maddpg"] = "shared"
    """One policy for all agents; an actor network and a critic each; or that, with critics that see the
    whole scene."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Auto takes a GPU where there is one. A GPU has other defaults for the layers, the batch and the
    rates."""
    actor_hidden: tuple[PositiveInt, ...] = Field(default=(128, 128), min_length=1)
    """The actor network's hidden layers. A policy that --init can copy brings its own."""
    critic_hidden: tuple[PositiveInt, ...] = Field(default=(128, 128), min_length=1)
    """The critic's hidden layers."""
    critic_blocks: NonNegativeInt = 0
    """Residual blocks after those layers. Each normalises its input, widens it to four times the last layer,
    and narrows it again. They learn more from each update, at a cost that suits a GPU."""
    encoder: str | None = None
    """A network of your own in front of those layers, as module:callable or file.py:callable. It is called
    with the sensors' shapes, and returns an nn.Module that maps a tensor for each to [batch, features]."""
    attention: bool | None = None
    """Read Unity's buffer sensors by attention, and not as flat vectors. Unset, it is on unless the run
    goes on from a policy that reads them flat."""
    memory: bool = False
    """Give the actor network and the critic a recurrent cell, for tasks whose observations hide something."""
    memory_size: PositiveInt = 64
    """The cell's width, rounded up to an even number."""
    sequence_length: PositiveInt = 64
    """How many steps back it learns what to keep. Raise it if a cue is needed only after over half as many.
    What it has learnt to keep may last for a whole episode."""
    augment: bool = True
    """Shift each camera image at random by up to a twentieth of its side, for learning only."""
    actor_lr: PositiveFloat = 1e-3
    """Adam's learning rate for the actor network."""
    critic_lr: PositiveFloat = 1e-3
    """Adam's learning rate for the critic."""
    lr_decay: bool = True
    """Lower both rates as the updates add up, and average the published policy over more of them."""
    batch_size: PositiveInt = 128
    """Transitions in one update. With cameras the default is 32, or 256 on a GPU. With memory it is
    larger, and is rounded up to whole sequences."""
    gamma: float | None = Field(default=None, ge=0, le=1)
    """The discount per step, γ. Unset, it is 0.995 if episodes can terminate. Otherwise it is
    1 - 1 / (their length), within 0.95 and 0.99."""
    tau: float = Field(default=0.05, gt=0, le=1)
    """How far the targets move towards the networks at each update of the actor network, τ."""
    n_step: int = Field(default=2, ge=1, le=100)
    """Steps of reward that a transition spans. It ends sooner before an unlikely discrete choice."""
    actor_weight_decay: NonNegativeFloat = 0.0
    """The L2 penalty on the actor network, as in torch's Adam."""
    critic_weight_decay: NonNegativeFloat = 0.0
    """The L2 penalty on the critic."""
    actor_max_grad_norm: PositiveFloat | None = None
    """Clip the gradient of each agent's actor network to this norm."""
    critic_max_grad_norm: PositiveFloat | None = None
    """Clip the gradient of each agent's critics to this norm."""
    normalise_rewards: bool = True
    """Scale rewards by their size under random play, so that their units do not matter. Scores are never
    scaled."""
    reward_scale: PositiveFloat = 1.0
    """Multiplies rewards that are not normalised. With ddpg, td3 or d4pg, giving it turns normalise_rewards
    off by default."""
    target_deviation: float = Field(default=0.15, gt=0, le=0.4)
    """Sac tunes its temperature until the policy has the entropy of a Gaussian with this deviation."""
    target_entropy: float = Field(default=0.2, gt=0, lt=1)
    """The entropy that each discrete branch keeps, as a share of random play's among the allowed choices."""
    saturation_penalty: NonNegativeFloat = 1e-3
    """The weight of the mean square of a deterministic actor network's outputs before tanh, in its loss.
    It is off after --init."""
    policy_average_updates: NonNegativeInt = 300
    """Publish a running average of the actor network over at least this many updates, which is steadier than
    its newest weights. 0 publishes those."""
    twin_critics: bool | None = None
    """Train two critics, and bootstrap from the lower. Unset, sac has two for continuous actions."""
    target_noise: NonNegativeFloat | None = None
    """The deviation of the noise that smooths target actions."""
    target_noise_clip: PositiveFloat = 0.5
    """The limit of that noise."""
    policy_delay: PositiveInt | None = None
    """Updates of the critic for each one of the actor network."""
    categorical: bool | None = None
    """The critic gives a distribution over returns, whose range grows to hold all that are possible."""
    atoms: int = Field(default=64, ge=2)
    """The points of that distribution. Only a categorical critic has any."""
    layer_norm: bool | None = None
    """Apply LayerNorm before each hidden activation. Unset, only the critic has it."""
    normalise_observations: bool = True
    """Standardise observations by their running mean and deviation. Turned off for a resume or after --init,
    the statistics stay as they were."""
    observation_floor: NonNegativeFloat = 0.0
    """Added to each observation's deviation. Any floor but 0 hides observations that are smaller than it."""
    init_critic_updates: NonNegativeInt = 1000
    """After --init or a change of rewards, the updates in which only the critic learns."""
    init_actor_lr_scale: PositiveFloat = 0.03
    """The share of actor_lr that the actor network then starts with. It keeps doubling, up to 1."""
    teacher_updates: PositiveInt = 12_000
    """After --init with a model whose weights cannot be copied, the updates over which its pull fades. Raise
    it if scores dip below a good model's."""
    batches_per_fetch: PositiveInt = 64
    """Batches in one fetch from replay, and in one transfer to a GPU. Lowered to keep a fetch within
    64 MiB, and rounded up to whole policy delays."""
    publish_seconds: PositiveFloat = 0.2
    """The least time between two versions of the policy."""
    threads: PositiveInt | None = None
    """Threads for updates on the CPU. Unset, a machine with over two cores tries up to 8 while cores are
    idle, and keeps them if they are clearly faster."""
    compile: Literal["auto", "on", "off"] = "auto"
    """Compile the update, and keep the result for later runs. Auto does so in the background. On waits for
    it, and needs a C++ compiler. A GPU then also tries bfloat16 for the inner layers."""
    cuda_graph: bool = True
    """On a GPU, replay the updates as a CUDA graph."""

    @property
    def workers_gamma(self) -> float:
        """The discount that transitions are made with."""
        return 0.99 if self.gamma is None else self.gamma

    @property
    def terminating_gamma(self) -> float:
        """The discount that the learner uses once an episode has terminated."""
        return TERMINATING_GAMMA if self.gamma is None else self.gamma

    @property
    def workers_n_step(self) -> int:
        """The steps that transitions span. A memory must see every step, so its learner sums them itself."""
        return 1 if self.memory else self.n_step

    @property
    def batch_rows(self) -> int:
        """With memory, a batch is whole sequences."""
        length = self.sequence_length if self.memory else 1
        return length * -(-self.batch_size // length)

    def switch(self, name: str) -> Any:
        """The setting of that name, or the algorithm's value where it is unset."""
        value = getattr(self, name)
        return ALGORITHMS[self.algo].get(name) if value is None else value

    def has_twins(self, actions: ActionSpec) -> bool:
        """A continuous action climbs to wherever a value is too high. Choices have double Q-learning."""
        twins: bool | None = self.switch("twin_critics")
        return bool(actions.continuous_size) if twins is None else twins

    def fetch_batches(self, layout: TransitionLayout) -> int:
        delay = self.switch("policy_delay")
        fitting = FETCH_BYTES // (delay * self.batch_rows * layout.row_bytes)
        return delay * max(1, min(fitting, -(-self.batches_per_fetch // delay)))

    def fetch_rows(self, layout: TransitionLayout) -> int:
        return self.fetch_batches(layout) * self.batch_rows

    def window(self, layout: TransitionLayout) -> int:
        """The rows that replay draws as one. With memory, they give a sequence to each batch of a fetch."""
        return self.fetch_batches(layout) * self.sequence_length if self.memory else 1
