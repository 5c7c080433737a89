"""Builds a policy from the actor networks in users' PyTorch files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from protos.errors import InputError, suggestion
from protos.mlp_network import MlpNetwork
from protos.policy import Policy
from protos.spec import ActionSpec
from volley.convert.pth_forward_pass import HiddenActivation, reconstruct_forward_pass
from volley.convert.pth_networks import PthNetwork, find_networks
from volley.convert.pth_reading import read_tensors
from volley.files import user_path


def import_policy(
    files: Sequence[Path],
    activation: HiddenActivation | None = None,
    keys: Sequence[str] = (),
    one_action: bool = False,
) -> tuple[Policy, list[str]]:
    """Returns the policy, and a report of what was inferred about each network.

    A single actor network is shared by all agents. If there are several, each drives one agent, in order.
    """
    report: list[str] = []
    actors = [actor for file in files for actor in _actors_in_file(user_path(file), keys, one_action, report)]
    networks = []
    for agent, actor in enumerate(actors):
        forward_pass = reconstruct_forward_pass(actor, activation)
        shared = len(actors) == 1
        networks.append(replace(forward_pass.network, drives=None if shared else agent))
        report.append(f"{actor} drives {'every agent' if shared else f'agent {agent}'}:")
        report += [f"  {line}" for line in (" -> ".join(forward_pass.steps), *forward_pass.notes)]
        if _sizes(networks[-1]) != _sizes(networks[0]):
            raise InputError(
                f"A policy's actors need the same numbers of observations and actions, but {actors[0]} "
                f"has {_sizes(networks[0])} and {actor} has {_sizes(networks[-1])}. "
                "Import them one at a time, or choose with --key."
            )
    observations, actions = _sizes(networks[0])
    bounds = ActionSpec.unit(actions)
    return Policy(tuple(networks), ((observations,),), bounds.low, bounds.high), report


def _actors_in_file(file: Path, keys: Sequence[str], one_action: bool, report: list[str]) -> list[PthNetwork]:
    """The file's actor networks. Critics and target networks are skipped, and noted in `report`."""
    tensors = read_tensors(file)
    if any("network_body." in name for name in tensors):
        raise InputError(
            f"{file} is a checkpoint of ML-Agents, which does not say how its layers are joined. Give the "
            ".onnx file that mlagents-learn wrote beside it."
        )
    found = find_networks(file, tensors)
    if not found:
        raise InputError(
            f"{file} holds no linear layers. Give a file written by torch.save(actor.state_dict(), path)."
        )
    if keys:
        found = [network for key in keys for network in _networks_under(key, found)]
    critics = {network: reason for network in found if (reason := network.reason_for_critic(one_action))}
    actors = [network for network in found if network not in critics]
    if not actors:
        raise InputError(
            f"{found[0]} is a critic, not an actor: {critics[found[0]]}. Give the actor's weights."
        )
    report += [f"Skipped {network}: a critic." for network in critics]
    targets = [actor for actor in actors if "target" in actor.key.lower() and actor.key not in keys]
    if len(targets) == len(actors):
        return actors
    report += [f"Skipped {network}: a target network." for network in targets]
    return [actor for actor in actors if actor not in targets]


def _networks_under(key: str, networks: list[PthNetwork]) -> list[PthNetwork]:
    chosen = [network for network in networks if f"{network.key}.".startswith(f"{key}.")]
    if not chosen:
        known = [network.key for network in networks if network.key]
        remedy = f"It has: {', '.join(known)}." if known else "It is a single network, so leave out --key."
        raise InputError(f"{networks[0].file} has no network under {key!r}.{suggestion(key, known)} {remedy}")
    return chosen


def _sizes(network: MlpNetwork) -> tuple[int, int]:
    return len(network.mean), len(network.layers[-1].bias)
