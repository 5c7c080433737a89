"""Builds a policy from the actor networks in users' PyTorch files and Stable-Baselines3's archives."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from volley.convert.import_options import ImportOptions
from volley.convert.imported_actor import ImportedActor
from volley.convert.onnx_importing import join_models
from volley.convert.pth_importing import import_pth
from volley.convert.sb3_importing import import_archive, is_archive
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.policy.onnx_reading import ImportedModel
from volley_core.policy.policy import Policy
from volley_core.spaces import sensors_of
from volley_core.spec import ActionSpec


def import_policy(files: Sequence[Path], options: ImportOptions | None = None) -> tuple[Policy, list[str]]:
    """Returns the policy, and a report of what was inferred about each network.

    A single actor network is shared by all agents. If there are several, each drives one agent, in order.
    """
    options = options or ImportOptions()
    actors: list[ImportedActor] = []
    graphs: dict[int, ImportedModel] = {}
    report: list[str] = []
    for index, file in enumerate(files := [user_path(file) for file in files]):
        if not is_archive(file):
            if options.vec_normalize is not None:
                raise InputError(f"--vec-normalize is for a .zip of Stable-Baselines3, and {file} is none.")
            found, notes = import_pth(file, options)
            actors += found
            report += notes
        elif isinstance(archived := import_archive(file, options), ImportedActor):
            actors.append(archived)
        else:
            graphs[index] = archived
    if graphs and actors:
        raise InputError(
            f"{files[min(graphs)]} has another kind of network than {actors[0].source}. "
            "Import them one at a time."
        )
    if graphs:
        return join_models(files, list(graphs.values()))
    for agent, actor in enumerate(actors):
        report.append(f"{actor.source} drives {'every agent' if len(actors) == 1 else f'agent {agent}'}:")
        report += [f"  {line}" for line in (" -> ".join(actor.steps), *actor.notes, _describe_bounds(actor))]
    return _policy(actors), report


def _policy(actors: list[ImportedActor]) -> Policy:
    first = actors[0]
    for actor in actors:
        if actor.sizes != first.sizes:
            raise InputError(
                f"A policy's actors need the same numbers of observations and actions, but {first.source} "
                f"has {first.sizes} and {actor.source} has {actor.sizes}. "
                "Import them one at a time, or choose with --key."
            )
        if actor.observation_space != first.observation_space:
            raise InputError(
                f"{first.source} and {actor.source} have different observation spaces. "
                "Import them one at a time."
            )
    observations, actions = first.sizes
    bounds = [actor.bounds or ActionSpec.unit(actions) for actor in actors]
    rows = bounds if len(set(bounds)) > 1 else bounds[:1]
    space = first.observation_space
    return Policy(
        tuple(
            replace(a.network, drives=agent if len(actors) > 1 else None) for agent, a in enumerate(actors)
        ),
        sensors=tuple(sensor.shape for sensor in sensors_of(space)) if space else ((observations,),),
        action_low=tuple(row.low[0] for row in rows),
        action_high=tuple(row.high[0] for row in rows),
        observation_space=space,
    )


def _describe_bounds(actor: ImportedActor) -> str:
    if actor.bounds is None:
        return "No action bounds are recorded, so it acts in [-1, 1] until an environment supplies them."
    low, high = (", ".join(f"{value:g}" for value in row) for (row,) in (actor.bounds.low, actor.bounds.high))
    return f"Its actions are scaled to lie between [{low}] and [{high}]."
