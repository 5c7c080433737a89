"""Tries a run's encoders before anything starts, so that one which cannot work costs nothing."""

import time
from dataclasses import replace

import torch

from learner.graph_policies import GraphExporter
from learner.messages import LearnerTask
from learner.starting import OtherNetworkError, start
from learner.update import UpdateRule
from volley_core.errors import InputError, VolleyError, describe_error
from volley_core.policy.policy_format import MAX_BYTES

_SMALL = {"batch_size": 4, "batches_per_fetch": 1}


def check_networks(task: LearnerTask) -> None:
    """Builds the networks on the CPU, exports them and makes an update. Raises InputError for a failure."""
    name = task.settings.encoder or "The encoder"
    small = replace(task, settings=task.settings.model_copy(update=_SMALL))
    try:
        # This runs in the user's own process, whose random numbers must not change.
        with torch.random.fork_rng(devices=[]):
            rule = start(small, torch.device("cpu")).rule
            if rule.policy.needs_graph:
                _check_export(rule, name)
            rule.learn()
    except VolleyError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be trained and exported: {describe_error(error)}") from error


def takes_weights(task: LearnerTask) -> bool:
    """Whether its networks can be given those of its policy."""
    try:
        check_networks(task)
    except OtherNetworkError:
        return False
    return True


def updates_per_second(task: LearnerTask) -> float:
    """How fast this machine's CPU would make the task's updates, from a second or less of them."""
    one_round = replace(task, settings=task.settings.model_copy(update={"batches_per_fetch": 1}))
    threads = torch.get_num_threads()
    seconds: list[float] = []
    torch.set_num_threads(task.settings.threads or 1)
    try:
        with torch.random.fork_rng(devices=[]):
            rule = start(one_round, torch.device("cpu")).rule
            while len(seconds) < 3 and sum(seconds) < 0.5:
                began = time.perf_counter()
                rule.learn()
                seconds.append(time.perf_counter() - began)
    finally:
        torch.set_num_threads(threads)
    return rule.hyper.batches / min(seconds)


def _check_export(rule: UpdateRule, name: str) -> None:
    networks = GraphExporter(rule.policy, shared=False).networks()
    size = len(networks[0].graph) + sum(w.nbytes for network in networks for w in network.weights.values())
    if size > MAX_BYTES:
        raise InputError(
            f"With {name}, the policy would take {size >> 20} MiB, over the limit of {MAX_BYTES >> 20}. "
            "Use a smaller network."
        )
