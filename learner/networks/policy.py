"""The policy as a module: everything between an agent's raw sensors and its noise-free action."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from learner.networks.actor_critic import ActorNetwork
from learner.networks.normaliser import Normaliser
from learner.policy_heads import PolicyHead


class PolicyModule(nn.Module):
    """What the learner publishes. Training reads observations through this same normaliser."""

    def __init__(self, normaliser: Normaliser, actor: ActorNetwork, head: PolicyHead) -> None:
        super().__init__()
        self.normaliser, self.actor, self.head = normaliser, actor, head

    @property
    def has_encoders(self) -> bool:
        """Without them it is plain layers, which policy format 1 can express."""
        return bool(self.actor.encoder.agents)


class AgentPolicy(nn.Module):
    """One agent's part of a policy that has encoders, on the same memory. This is what becomes ONNX."""

    def __init__(self, policy: PolicyModule, agent: int) -> None:
        super().__init__()
        self.normalisers: Any = nn.ModuleList(policy.normaliser.single(agent))
        self.encoder = policy.actor.encoder.agents[agent]
        self.trunk = policy.actor.trunk.single(agent)
        self.head = policy.head

    def forward(self, *sensors: Tensor) -> Tensor:
        normalised = [normalise(x) for normalise, x in zip(self.normalisers, sensors, strict=True)]
        return self.head(self.trunk(self.encoder(*normalised)))

    def tensors(self) -> dict[str, Tensor]:
        """Views of everything that the exporter may take for a weight, under each of its names."""
        named = (*self.named_parameters(remove_duplicate=False), *self.named_buffers(remove_duplicate=False))
        return {name: tensor.detach() for name, tensor in named}

    def weights(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        """Copies of those tensors."""
        tensors = self.tensors()
        return {name: tensors[name].to("cpu", copy=True).numpy() for name in names}
