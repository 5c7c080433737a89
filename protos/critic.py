"""The learner's stored state, and the critics that can be read from it without torch."""

from dataclasses import dataclass

import numpy as np

from protos.arrays import Floats
from protos.policy import Layer, Network
from protos.tensors import unpack

STATE_FORMAT = "volley-learner"
STATE_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Critic:
    """One critic. Its values are in units of scaled reward."""

    agent: int | None
    """None when agents are shared."""
    twin: int
    whole_scene: bool
    network: Network
    """Takes observations, then actions in [-1, 1]. Gives the value, or logits over `support`."""
    support: Floats | None


def critics_in(state: bytes) -> tuple[Critic, ...]:
    description, tensors = unpack(state, STATE_FORMAT, STATE_FORMAT_VERSION)
    agents, mode, shape = description["agents"], description["mode"], description["critic"]
    depth = len(shape["hidden"])
    count, inputs, _ = tensors["critic.0.weight"].shape
    critics = []
    for index in range(count):
        twin, agent = divmod(index, agents)
        layers = tuple(
            Layer(
                tensors[f"critic.{i}.weight"][index].T,
                tensors[f"critic.{i}.bias"][index, 0],
                "relu" if i < depth else "linear",
                layer_norm=shape["layer_norm"] and i < depth,
            )
            for i in range(depth + 1)
        )
        mean, scale = tensors["normaliser.mean"], tensors["normaliser.scale"]
        if mode != "maddpg":
            mean, scale = mean.reshape(agents, -1)[agent], scale.reshape(agents, -1)[agent]
        actions = (0, inputs - len(mean))
        network = Network(layers, np.pad(mean, actions), np.pad(scale, actions, constant_values=1))
        owner = None if mode == "shared" else agent
        critics.append(Critic(owner, twin, mode == "maddpg", network, tensors.get("head.support")))
    return tuple(critics)
