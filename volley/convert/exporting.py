"""From a policy to files for Unity or PyTorch. Each format's library loads only when it is wanted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from learner.stored_critics import Critic
from volley.store.behaviour_folders import behaviour_folder
from volley.store.policies import load_policy
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.policy.graph_network import GraphNetwork
from volley_core.policy.mlp_network import MlpNetwork
from volley_core.policy.policy import Policy
from volley_core.policy.policy_files import PTH_SUFFIXES, names_model, paths_for, write_files
from volley_core.spaces.layout import parts_of
from volley_core.spec import describe_actions


@dataclass(frozen=True)
class _File:
    """A file to write, and the notes that tell the user what it holds."""

    path: Path
    data: bytes
    notes: list[str]


def export(
    policy: Policy | str | PathLike[str],
    output: str | PathLike[str],
    *,
    snapshot: int | str | None = None,
    behaviour: str | None = None,
    critics: bool = False,
    sample: bool | None = None,
) -> list[Path]:
    """Writes a policy, a policy file or a run as X.onnx or X.pth, and returns the files that it wrote.

    The options are those of `volley export`.
    """
    loaded, stored_critics = load_for_export(policy, snapshot, behaviour, critics)
    return [file.path for file in _write(loaded.sampling(sample), user_path(output), stored_critics)]


def load_for_export(
    policy: Policy | str | PathLike[str], snapshot: int | str | None, behaviour: str | None, critics: bool
) -> tuple[Policy, Sequence[Critic]]:
    if isinstance(policy, Policy):
        if snapshot is not None or critics or behaviour not in (None, policy.environment):
            raise InputError("A Policy has no snapshots, critics or other behaviours. Give the run folder.")
        return policy, ()
    path = user_path(policy)
    loaded = load_policy(path, snapshot, behaviour=behaviour)
    if not critics:
        return loaded, ()
    if not path.is_dir():
        raise InputError(f"{path} is a single policy, which has no critics. Give the run folder.")
    if loaded.graph_networks:
        raise InputError(
            f"The critics of {path} have memory, encoders or discrete actions, so they cannot be exported. "
            "Leave out --critics."
        )
    from volley.store.checkpoints import load_critics

    return loaded, load_critics(behaviour_folder(path, behaviour))


def export_policy(policy: Policy, path: Path, critics: Sequence[Critic] = ()) -> list[str]:
    """Writes the format that the suffix names, and returns lines that say what each file holds."""
    report = []
    for file in _write(policy, path, critics):
        report += [f"Wrote {file.path}", *(f"  {note}" for note in file.notes)]
    if critics:
        report.append(
            "These critics take the action at the first layer, unlike the usual script's, which joins it at "
            "the second. They come from the newest checkpoint, and their values are in scaled reward."
        )
    return report


def _write(policy: Policy, path: Path, critics: Sequence[Critic]) -> list[_File]:
    if path.suffix.lower() in PTH_SUFFIXES:
        if policy.graph_networks:
            extra = "memory" if policy.memory_size else "an encoder or discrete actions"
            extra = "an imported model's graph" if policy.imported else extra
            raise InputError(
                f"This policy has {extra}, which the plain layers of {path} cannot hold. "
                "End the name in .onnx."
            )
        files = [*_pth_files(policy, path), *_critic_files(critics, path)]
    elif not names_model(path):
        raise InputError(f"Cannot tell the format of {path}. End it in .onnx for Unity, or .pth for PyTorch.")
    elif critics:
        raise InputError(f"Critics are written only for PyTorch, but {path} is ONNX. End its name in .pth.")
    else:
        files = list(_onnx_files(policy, path))
    for file in files:
        write_files([file.data], file.path)
    return files


def _onnx_files(policy: Policy, path: Path) -> Iterator[_File]:
    from volley.convert.unity_runtimes import describe_packages
    from volley_core.policy.onnx_writing import onnx_models

    models = onnx_models(policy)
    for agent, (model, file) in enumerate(zip(models, paths_for(path, len(models)), strict=True)):
        low, high = _bounds(policy, agent)
        inputs = (
            f"{each.name} {[size.dim_value for size in each.type.tensor_type.shape.dim[1:]]}"
            for each in model.graph.input
        )
        notes = [f"{', '.join(inputs)} -> {describe_actions(policy.actions)}"]
        notes += map(str, parts_of(policy.observation_space, policy.action_space))
        if low and not _is_unit(low, high):
            notes.append(f"Its actions are scaled to lie between {list(low)} and {list(high)}.")
        if policy.samples:
            notes.append("It samples its choices. In Unity, leave Deterministic Inference unticked.")
        elif policy.branches:
            notes.append("It takes its best choices.")
        if policy.agent_branches:
            notes.append(f"It takes only this agent's own {list(policy.agent_branches[agent])} choices.")
        if policy.memory_size:
            notes.append(
                "It has memory, which Unity keeps for each agent. Elsewhere, start an episode with zeros in "
                "recurrent_in, and then give it the last recurrent_out."
            )
        notes.append(describe_packages(model))
        notes += _scene_note(policy.networks[0 if policy.shared else agent])
        yield _File(file, model.SerializeToString(), notes)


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
