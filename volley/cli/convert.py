"""`volley import` and `volley export`."""

from pathlib import Path
from typing import Annotated

import typer

from volley.cli.options import Behaviour, Sample
from volley.convert.import_options import Head, ImportOptions, NormaliserUse
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.policy.mlp_network import Activation


def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="PyTorch actors (.pth), Stable-Baselines3 models (.zip), or models for Unity (.onnx).",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="POLICY", help="The file to write. Default: ./FILE.safetensors."
        ),
    ] = None,
    activation: Annotated[
        Activation | None,
        typer.Option(case_sensitive=False, help="The hidden layers' activation. Default: relu, or PReLU."),
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="K", help="Where the actor is in the file, as in agents.0.actor. Repeatable."),
    ] = None,
    one_action: Annotated[
        bool, typer.Option("--one-action", help="Take a network with a single output for an actor.")
    ] = False,
    head: Annotated[
        Head | None,
        typer.Option(
            case_sensitive=False,
            help="What the outputs are: actions before a tanh, or SAC's means and then its deviations.",
        ),
    ] = None,
    normaliser: Annotated[
        NormaliserUse | None,
        typer.Option(
            case_sensitive=False, help="What to do with statistics of the observations that were saved too."
        ),
    ] = None,
    vec_normalize: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The statistics that Stable-Baselines3's VecNormalize saved."),
    ] = None,
) -> None:
    """Turn saved actors or ONNX models into a policy. Several drive one agent each, in order."""
    from volley.store.policies import is_model

    files = [user_path(file) for file in files]
    if output is None:
        output = Path(f"{files[0].stem}.safetensors")
        if output.exists():
            raise InputError(f"{output} exists already. Name the file to write with -o.")
    output = user_path(output)
    if output.suffix.lower() in (".pth", ".pt", ".onnx") or output.resolve() in map(Path.resolve, files):
        raise InputError(f"{output} is not a name for a new policy. Give one such as policy.safetensors.")
    options = ImportOptions(
        activation=activation,
        keys=tuple(key or ()),
        one_action=one_action,
        head=head,
        normaliser=normaliser,
        vec_normalize=vec_normalize and user_path(vec_normalize),
    )
    if not (models := [file for file in files if is_model(file)]):
        from volley.convert.importing import import_policy

        policy, report = import_policy(files, options)
    elif len(models) < len(files):
        raise InputError(f"{models[0]} is an ONNX model, but not every file is. Import one kind at a time.")
    elif options != ImportOptions():
        raise InputError(
            f"{models[0]} holds its whole network. Leave out --activation, --key, --one-action, --head, "
            "--normaliser and --vec-normalize, which are for PyTorch files."
        )
    else:
        from volley.convert.onnx_importing import import_models

        policy, report = import_models(files)
    policy.save(output)
    print(*report, f"Wrote {output}", sep="\n")


def export(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file or a run folder.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="X.onnx for Unity, or X.pth for PyTorch.")
    ],
    snapshot: Annotated[
        str | None, typer.Option(metavar="best|N", help="Which of a run's policies. Default: the newest.")
    ] = None,
    behaviour: Behaviour = None,
    critics: Annotated[
        bool, typer.Option("--critics", help="Also write a run's critics, beside X.pth.")
    ] = False,
    sample: Sample = None,
) -> None:
    """Write a policy for Unity or PyTorch. One with a network for each agent gives a file for each."""
    from volley.convert.exporting import export_policy, load_for_export

    loaded, stored_critics = load_for_export(policy, snapshot, behaviour, critics)
    print(*export_policy(loaded.sampling(sample), user_path(output), stored_critics), sep="\n")
