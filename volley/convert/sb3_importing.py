"""Imports the actor network of a .zip file of Stable-Baselines3, without unpickling anything.

The archive holds the policy's state dictionary as `policy.pth`, and the model's attributes as JSON in `data`.
An attribute that JSON cannot hold is a pickle, with the text of each of its own attributes beside it. Only
that text is read.
"""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from volley.convert.import_options import ImportOptions
from volley.convert.imported_actor import ImportedActor
from volley.convert.pth_forward_pass import LEAKY_SLOPE
from volley.convert.pth_reading import PthFile, parse_pth
from volley.convert.sb3_graphs import ACTIVATIONS, Sb3Actor, graph_network
from volley.convert.sb3_layers import USE_ONNX, default_activation, find_layers
from volley.convert.sb3_spaces import as_observed, is_image, read_action_space, read_observation_space
from volley.convert.vec_normalize import Statistics, read_statistics, refuse_normalised_archive
from volley_core.errors import InputError, describe_error
from volley_core.policy import policy_format
from volley_core.policy.mlp_network import Activation, Layer, MlpNetwork
from volley_core.policy.onnx_reading import ImportedModel
from volley_core.policy.policy import Policy
from volley_core.policy.policy_format import MAX_BYTES
from volley_core.spaces import sensors_of

_WEIGHTS, _ATTRIBUTES = "policy.pth", "data"
_TORCH_ACTIVATION = re.compile(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>")
_PLAIN_ACTIVATIONS: dict[str, Activation] = {"ReLU": "relu", "LeakyReLU": "leaky-relu", "Tanh": "tanh"}
_RAW_OBSERVATIONS = (
    "Raw observations are assumed. A model that was trained with VecNormalize will act differently."
)


def is_archive(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return {_WEIGHTS, _ATTRIBUTES} <= set(archive.namelist())
    except Exception:  # The reader of PyTorch files explains what is wrong with it.
        return False


def import_archive(file: Path, options: ImportOptions) -> ImportedActor | ImportedModel:
    """Gives plain layers wherever policy format 1 can express the model, and otherwise a graph."""
    if options.keys or options.head or options.normaliser == "apply":
        raise InputError(
            f"{file} is an archive of Stable-Baselines3, which has one actor and no normaliser. Leave out "
            "--key, --head and --normaliser apply. VecNormalize's file goes in --vec-normalize."
        )
    attributes, weights = _read_archive(file)
    try:
        actor = _actor(attributes, weights, options)
        policy = _graph_policy(file, actor)
    except InputError:
        raise
    except (LookupError, ValueError, TypeError) as error:
        raise InputError(f"{file} is damaged ({describe_error(error)}). Save the model again.") from None
    notes = []
    if options.vec_normalize is not None:
        what = "It normalises observations as" if actor.statistics else "Only the rewards were normalised,"
        notes.append(f"{what} {options.vec_normalize} says.")
    elif not options.normaliser:
        refuse_normalised_archive(file, attributes, _section(attributes, "observation_space"))
        notes.append(_RAW_OBSERVATIONS)
    if _is_plain(actor):
        steps = [f"{policy.observation_size} observations", *_steps(actor)]
        return ImportedActor(str(file), _mlp(actor), steps, notes, policy.actions, policy.observation_space)
    return ImportedModel(policy, (" -> ".join(_steps(actor)), *notes))


def _actor(attributes: dict[str, Any], weights: PthFile, options: ImportOptions) -> Sb3Actor:
    file, settings = weights.path, _section(attributes, "policy_kwargs")
    actions = read_action_space(file, _section(attributes, "action_space"))
    module = _section(attributes, "policy_class").get("__module__")
    use_sde = bool(attributes.get("use_sde") or settings.get("use_sde"))
    layers = find_layers(weights, module, settings, use_sde, sum(actions.branches))
    observed = read_observation_space(file, _section(attributes, "observation_space"))
    parts = dict(observed.spaces) if isinstance(observed, spaces.Dict) else {"": observed}
    scales_images = settings.get("normalize_images", True)
    return Sb3Actor(
        layers,
        _activation(file, settings.get("activation_fn"), default_activation(weights), options.activation),
        as_observed(file, observed),
        actions,
        frozenset(key for key, part in parts.items() if scales_images and is_image(part)),
        {} if options.vec_normalize is None else _statistics(options.vec_normalize, file, parts),
    )


def _statistics(source: Path, file: Path, parts: dict[str, spaces.Space[Any]]) -> dict[str, Statistics]:
    statistics = read_statistics(source)
    for key, each in statistics.items():
        if key not in parts or parts[key].shape != each.mean.shape:
            name = f"the entry {key!r}" if key else "an observation"
            raise InputError(
                f"{source} normalises {name} of the shape {list(each.mean.shape)}, which {file} does not "
                "take. Give the model's own statistics. Frames must have been stacked before VecNormalize."
            )
        if each.mean.ndim > 2:
            raise InputError(f"{source} normalises pictures, which Volley cannot import. {USE_ONNX}")
    return statistics


def _graph_policy(file: Path, actor: Sb3Actor) -> Policy:
    """Running it shows that the layers fit the spaces."""
    observed, taken = actor.observations, actor.actions
    policy = Policy(
        (graph_network(actor),),
        tuple(sensor.shape for sensor in sensors_of(observed)),
        (taken.low,),
        (taken.high,),
        branches=taken.branches,
        observation_space=None if observed.is_vector else observed,
        action_space=None if taken.is_vector else taken,
        imported=True,
        joins_vectors=True,
    )
    return Policy.decode(policy_format.encode(policy), f"{file}, whose layers may not fit its spaces,")


def _is_plain(actor: Sb3Actor) -> bool:
    layers = actor.layers
    return (
        (layers.ending, layers.mean_limit) == ("tanh", None)
        and not (layers.cameras or actor.statistics)
        and actor.activation in _PLAIN_ACTIVATIONS
        and all(sensor.is_plain for sensor in sensors_of(actor.observations))
        and actor.actions.is_vector
    )


def _mlp(actor: Sb3Actor) -> MlpNetwork:
    linears, kind = actor.layers.linears, _PLAIN_ACTIVATIONS[actor.activation]
    kinds: list[Activation] = [*[kind] * (len(linears) - 1), "tanh"]
    layers = tuple(
        Layer(
            each.weight.astype(np.float32),
            each.bias.astype(np.float32),
            kind,
            LEAKY_SLOPE if kind == "leaky-relu" else 0.0,
        )
        for each, kind in zip(linears, kinds, strict=True)
    )
    inputs = linears[0].weight.shape[1]
    return MlpNetwork(layers, np.zeros(inputs, np.float32), np.ones(inputs, np.float32))


def _steps(actor: Sb3Actor) -> list[str]:
    layers = actor.layers
    steps = ["NatureCNN"] if layers.cameras else []
    for linear in layers.linears:
        steps += [f"linear ({len(linear.bias)})", actor.activation]
    endings = {"tanh": "tanh", "clip": "clipped to the bounds", "choices": "the best choices"}
    return [*steps[:-1], endings[layers.ending]]


def _read_archive(file: Path) -> tuple[dict[str, Any], PthFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            attributes, weights = (_read_member(archive, name) for name in (_ATTRIBUTES, _WEIGHTS))
        parsed = json.loads(attributes)
        if not isinstance(parsed, dict):
            raise ValueError(f"its {_ATTRIBUTES} is not a JSON object")
    except InputError:
        raise
    except Exception as error:  # Each of zipfile's decompressors has errors of its own.
        raise InputError(f"{file} is damaged ({describe_error(error)}). Save the model again.") from None
    return parsed, parse_pth(file, weights)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    if size > MAX_BYTES:
        raise InputError(
            f"The {name} in {archive.filename} has {size >> 20} MiB, over the limit of "
            f"{MAX_BYTES >> 20} MiB. Save the actor alone: torch.save(model.actor.state_dict(), path)."
        )
    with archive.open(name) as member:
        return member.read(size)


def _section(attributes: dict[str, Any], name: str) -> dict[str, Any]:
    section = attributes.get(name)
    return section if isinstance(section, dict) else {}


def _activation(file: Path, text: object, default: str, chosen: Activation | None) -> str:
    """The name of its class in torch.nn. `text` describes `activation_fn`, if the model was given one."""
    if text is None:
        name = default
    elif match := _TORCH_ACTIVATION.fullmatch(str(text)):
        name = match[1]
    elif chosen:
        return next(name for name, plain in _PLAIN_ACTIVATIONS.items() if plain == chosen)
    else:
        raise InputError(
            f"{file} has the activation {text}, whose code is not in the file. If it equals ReLU, tanh, or "
            f"leaky ReLU with a slope of 0.01, name that with --activation. Otherwise: {USE_ONNX}"
        )
    if name not in ACTIVATIONS:
        raise InputError(
            f"{file} has the activation {name}, but Volley imports {', '.join(ACTIVATIONS)}. {USE_ONNX}"
        )
    if chosen not in (None, _PLAIN_ACTIVATIONS.get(name)):
        raise InputError(f"{file} has the activation {name}, not {chosen}. Leave out --activation.")
    return name
