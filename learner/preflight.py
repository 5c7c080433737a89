"""Tries a run's encoders before anything starts, so that one which cannot work costs nothing."""

from dataclasses import replace

import torch

from learner.graph_policies import TOLERANCE, GraphExporter, largest_difference
from learner.messages import LearnerTask
from learner.networks.user_encoder import describe_error
from learner.starting import start
from learner.update import UpdateRule
from protos.errors import InputError, VolleyError
from protos.policy_format import MAX_BYTES

_SMALL = {"batch_size": 4, "batches_per_fetch": 1}


def check_networks(task: LearnerTask) -> None:
    """Builds the networks on the CPU, exports them and makes an update. Raises InputError for a failure."""
    name = task.settings.encoder or "The encoder"
    small = replace(task, settings=task.settings.model_copy(update=_SMALL), critics=None)
    try:
        # This runs in the user's own process, whose random numbers must not change.
        with torch.random.fork_rng(devices=[]):
            rule = start(small, torch.device("cpu")).rule
            if rule.policy.has_encoders:
                _check_export(rule, task, name)
            rule.learn()
    except VolleyError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be trained and exported: {describe_error(error)}") from error


def _check_export(rule: UpdateRule, task: LearnerTask, name: str) -> None:
    policy = rule.policy
    exporter = GraphExporter(policy, task.spec.sensors, shared=False)
    # Other weights than those at the export show that the graph takes them as inputs. They are also large
    # enough in the last layer for a difference to reach the actions.
    for tensor in policy.state_dict().values():
        if tensor.is_floating_point():
            tensor.mul_(torch.empty_like(tensor).uniform_(0.9, 1.1)).add_(0.01 * torch.rand_like(tensor))
    for layer in policy.actor.trunk.layers:
        layer.weight.normal_(0, layer.weight.shape[1] ** -0.5)
    networks = exporter.networks()
    size = len(networks[0].graph) + sum(w.nbytes for network in networks for w in network.weights.values())
    if size > MAX_BYTES:
        raise InputError(
            f"With {name}, the policy would take {size >> 20} MiB, over the limit of {MAX_BYTES >> 20}. "
            "Use a smaller network."
        )
    for agent, network in enumerate(networks):
        try:
            difference = largest_difference(policy, agent, network)
        except Exception as error:
            raise _acts_differently(name, describe_error(error)) from error
        if difference > TOLERANCE:
            raise _acts_differently(name, f"by up to {difference:.2g}")


def _acts_differently(name: str, how: str) -> InputError:
    return InputError(
        f"{name} acts differently once it is exported to ONNX ({how}). The export records one pass, so "
        "`forward` must not branch on a tensor's values, leave torch for NumPy, take the batch's size with "
        "len(), or draw random numbers in evaluation mode. Use torch.where and x.shape[0]."
    )
