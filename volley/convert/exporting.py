"""From a policy to files for Unity or PyTorch. Each format's library loads only when it is wanted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from learner.stored_critics import Critic
from protos.errors import InputError
from protos.graph_network import GraphNetwork
from protos.mlp_network import MlpNetwork
from protos.policy import Policy
from protos.spec import ActionSpec, describe_actions
from volley.files import output_file

PTH_SUFFIXES = (".pth", ".pt")


@dataclass(frozen=True)
class _File:
    path: Path
    data: bytes
    notes: list[str]


def export_policy(policy: Policy, path: Path, critics: Sequence[Critic] = ()) -> list[str]:
    """Writes the format that the suffix names, and returns lines that say what each file holds."""
    if policy.imported:
        raise InputError(
            "This policy wraps an imported ONNX model, so it cannot be exported. Use the model's own file, "
            "which Unity loads as it is."
        )
    suffix = path.suffix.lower()
    if suffix in PTH_SUFFIXES:
        if policy.graph_networks:
            raise InputError(
                f"This policy has an encoder or discrete actions, which the plain layers of {path} cannot "
                "hold. End the name in .onnx."
            )
        files = [*_pth_files(policy, path), *_critic_files(critics, path)]
    elif suffix != ".onnx":
        raise InputError(f"Cannot tell the format of {path}. End it in .onnx for Unity, or .pth for PyTorch.")
    elif critics:
        raise InputError(f"Critics are written only for PyTorch, but {path} is ONNX. End its name in .pth.")
    else:
        files = list(_onnx_files(policy, path))
    report = []
    for file in files:
        with output_file(file.path) as draft:
            draft.write_bytes(file.data)
        report += [f"Wrote {file.path}", *(f"  {note}" for note in file.notes)]
    if critics:
        report.append(
            "These critics take the action at the first layer, unlike the usual script's, which joins it at "
            "the second. They come from the newest checkpoint, and their values are in scaled reward."
        )
    return report


def _onnx_files(policy: Policy, path: Path) -> Iterator[_File]:
    from volley.convert.onnx_writing import OPSET, unity_model

    # The bounds are in the graph, so agents that share a network but not their bounds need a file each.
    count = max(len(policy.networks), len(policy.action_low))
    for agent in range(count):
        network = policy.networks[0 if policy.shared else agent]
        low, high = _bounds(policy, agent)
        sensors = policy.sensors * len(network.observes or (agent,))
        actions = ActionSpec((low,), (high,), policy.branches)
        model = unity_model(network, sensors, actions)
        inputs = (
            f"{each.name} {[size.dim_value for size in each.type.tensor_type.shape.dim[1:]]}"
            for each in model.graph.input
        )
        notes = [f"{', '.join(inputs)} -> {describe_actions(actions)}"]
        if low and not _is_unit(low, high):
            notes.append(f"Its actions are scaled to lie between {list(low)} and {list(high)}.")
        if policy.branches:
            notes.append("In Unity, tick Deterministic Inference for the best choices, and not samples.")
        if policy.agent_branches:
            own = ", ".join(str(list(branches)) for branches in policy.agent_branches)
            notes.append(f"The agents have only {own} of these choices. Forbid the rest in action_masks.")
        if (opset := model.opset_import[0].version) > OPSET:
            notes.append(f"Its encoder needs opset {opset}, so it needs ML-Agents 3.0 or newer in Unity.")
        data = model.SerializeToString()
        yield _File(_tagged(path, agent if count > 1 else None), data, notes + _scene_note(network))


def _pth_files(policy: Policy, path: Path) -> Iterator[_File]:
    from volley.convert.pth_writing import forward_pass, pth_bytes

    for agent, network in enumerate(policy.mlp_networks):
        notes = [forward_pass(network), *_scene_note(network)]
        low, high = _bounds(policy, agent)
        if policy.shared and len(policy.action_low) > 1:
            notes.append("Its outputs are in [-1, 1]. Scale them to each agent's bounds.")
        elif not _is_unit(low, high):
            notes.append(f"Its outputs are in [-1, 1]. Scale them to between {list(low)} and {list(high)}.")
        yield _File(_tagged(path, network.drives), pth_bytes(network), notes)


def _critic_files(critics: Sequence[Critic], path: Path) -> Iterator[_File]:
    from volley.convert.pth_writing import forward_pass, pth_bytes

    for critic in critics:
        whose = "every agent's" if critic.whole_scene else "the agent's"
        notes = [forward_pass(critic.network), f"Its input is {whose} observations, then actions in [-1, 1]."]
        if critic.support is not None:
            notes.append("Its outputs are logits: the value is softmax(logits) @ support.")
        name = _tagged(path, "critic", critic.agent, "twin" if critic.twin else None)
        yield _File(name, pth_bytes(critic.network, critic.support), notes)


def _scene_note(network: MlpNetwork | GraphNetwork) -> list[str]:
    if network.observes is None:
        return []
    return [f"It takes the observations of agents {', '.join(map(str, network.observes))}, in that order."]


def _bounds(policy: Policy, agent: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    row = agent if len(policy.action_low) > 1 else 0
    return policy.action_low[row], policy.action_high[row]


def _is_unit(low: tuple[float, ...], high: tuple[float, ...]) -> bool:
    return set(low) == {-1} and set(high) == {1}


def _tagged(path: Path, *tags: str | int | None) -> Path:
    return path.with_stem("-".join(str(part) for part in (path.stem, *tags) if part is not None))
