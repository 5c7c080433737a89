"""Policy heads, which turn an actor network's outputs into actions in [-1, 1]."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn


class PolicyHead(nn.Module, ABC):
    """Its methods take [..., inputs], and give [..., actions].

    Policy format 1 takes the noise-free action to be tanh of the first `actions` inputs.
    """

    def __init__(self, actions: int, inputs: int) -> None:
        super().__init__()
        self.actions, self.inputs = actions, inputs

    @abstractmethod
    def forward(self, outputs: Tensor) -> Tensor:
        """The noise-free action, which the published policy takes."""

    @abstractmethod
    def target_action(self, outputs: Tensor) -> Tensor:
        """The next action in the critic's target. No gradient is needed."""

    @abstractmethod
    def learning_action(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The action for the critic to judge, and any term of the head's own to add to the actor's loss."""


class DeterministicHead(PolicyHead):
    """The action is tanh of the outputs. The target's action can be smoothed with noise, as in TD3."""

    def __init__(self, actions: int, noise: float, noise_clip: float, saturation_penalty: float) -> None:
        super().__init__(actions, inputs=actions)
        self._noise, self._noise_clip, self._saturation_penalty = noise, noise_clip, saturation_penalty

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.tanh()

    def target_action(self, outputs: Tensor) -> Tensor:
        action = outputs.tanh()
        if self._noise:
            noise = torch.empty_like(action).normal_(0, self._noise)
            action.add_(noise.clamp_(-self._noise_clip, self._noise_clip)).clamp_(-1, 1)
        return action

    def learning_action(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        # Far into tanh's tails no gradient is left to bring an action back.
        weight = self._saturation_penalty
        return outputs.tanh(), weight * outputs.square().mean() if weight else None
