"""Tries a run's encoders before anything starts, so that one which cannot work costs nothing."""

from dataclasses import replace

import torch

from learner.graph_policies import GraphExporter
from learner.messages import LearnerTask
from learner.starting import start
from learner.update import UpdateRule
from protos.errors import InputError, VolleyError, describe_error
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
    networks = GraphExporter(rule.policy, task.spec.sensors, shared=False).networks()
    size = len(networks[0].graph) + sum(w.nbytes for network in networks for w in network.weights.values())
    if size > MAX_BYTES:
        raise InputError(
            f"With {name}, the policy would take {size >> 20} MiB, over the limit of {MAX_BYTES >> 20}. "
            "Use a smaller network."
        )
