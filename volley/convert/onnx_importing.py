"""Builds a policy from ONNX models: ML-Agents' own, or Volley's exports."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from volley.store.policies import load_model
from volley_core.errors import InputError
from volley_core.policy.onnx_reading import ImportedModel
from volley_core.policy.policy import Policy
from volley_core.spec import describe_actions, describe_sensors


def import_models(files: Sequence[Path]) -> tuple[Policy, list[str]]:
    return join_models(files, [load_model(file) for file in files])


def join_models(files: Sequence[Path], models: Sequence[ImportedModel]) -> tuple[Policy, list[str]]:
    """Returns the policy, and a report on each model. Several models drive one agent each, in order."""
    policies, report = [], []
    for agent, (file, model) in enumerate(zip(files, models, strict=True)):
        policies.append(policy := model.policy)
        if (_graph(policy), policy.branches) != (_graph(policies[0]), policies[0].branches):
            raise InputError(
                f"A policy's models must differ only in their weights, but {file} has another network than "
                f"{files[0]}. Import them one at a time."
            )
        if (policy.action_space, policy.samples) != (policies[0].action_space, policies[0].samples):
            raise InputError(
                f"{file} numbers or takes its choices in another way than {files[0]}. "
                "Import them one at a time."
            )
        sensors = describe_sensors(policy.graph_networks[0].sensors)
        report.append(f"{file} drives {'every agent' if len(files) == 1 else f'agent {agent}'}:")
        report += [f"  {line}" for line in (f"{sensors} -> {describe_actions(policy.actions)}", *model.notes)]
    if len(policies) == 1:
        return policies[0], report
    low, high = zip(*((each.action_low[0], each.action_high[0]) for each in policies), strict=True)
    networks = tuple(replace(each.networks[0], drives=agent) for agent, each in enumerate(policies))
    return replace(policies[0], networks=networks, action_low=low, action_high=high), report


def _graph(policy: Policy) -> bytes:
    return policy.graph_networks[0].graph
