"""Translates the sections of a trainer file that stand for the flags of `mlagents-learn`."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from volley.config.trainer_file.decisions import Caution, Decision, Left, Taken, left_of, taken_if_usable
from volley.config.trainer_file.schema import CheckpointSection, EngineSection, EnvSection, TrainerOptions
from volley_core.files import user_path


def translate_sections(options: TrainerOptions, has_init: bool) -> Iterator[Decision]:
    """`has_init` says that an `init_path` has chosen the model to start from."""
    env, engine, checkpoints = options.env_settings, options.engine_settings, options.checkpoint_settings
    yield from _environment(env)
    yield from _engine(engine)
    yield from _checkpoints(checkpoints)
    if not has_init and (earlier := earlier_run(checkpoints)) is not None:
        yield from _initialize_from(earlier)
    for section in (env, engine, checkpoints, options.torch_settings, options):
        yield from left_of(section)


def earlier_run(section: CheckpointSection) -> Path | None:
    """The folder that `initialize_from` names."""
    return (
        None
        if section.initialize_from is None
        else (_results(section) or Path("results")) / section.initialize_from
    )


def _environment(env: EnvSection) -> Iterator[Decision]:
    if env.env_args:
        yield Taken(("env_settings", "env_args"), {"unity.arguments": tuple(env.env_args)})
    if env.num_envs > 1:
        yield Taken(("env_settings", "num_envs"), {"worker.workers": env.num_envs})
    elif "num_envs" in env.model_fields_set:
        yield Left("num_envs", "1 is ML-Agents' default; Volley goes by the CPUs, or by --workers")
    if "num_areas" in env.model_fields_set:
        yield Taken(("env_settings", "num_areas"), {"unity.areas": env.num_areas})
    if "timeout_wait" in env.model_fields_set:
        timeouts = ("unity.start_timeout_seconds", "unity.step_timeout_seconds")
        yield taken_if_usable(("env_settings", "timeout_wait"), dict.fromkeys(timeouts, env.timeout_wait))
    if env.seed != -1:
        yield Taken(("env_settings", "seed"), {"run.seed": env.seed})


def _engine(engine: EngineSection) -> Iterator[Decision]:
    for key, value in engine:
        if key in engine.model_fields_set and not key.startswith("no_graphics"):
            yield taken_if_usable(("engine_settings", key), {f"unity.{key}": value})
    if engine.no_graphics:
        yield Taken(("engine_settings", "no_graphics"), {"unity.graphics": False}, "cameras still render")
    elif "no_graphics" in engine.model_fields_set:
        yield Left("no_graphics", "false is ML-Agents' default; unity.graphics=true opens windows")


def _checkpoints(section: CheckpointSection) -> Iterator[Decision]:
    """No file can make a run replace or continue another. That takes a flag."""
    if (results := _results(section)) is None:
        yield Left("results_dir", "it is a path on Windows, so results/ stands in for it")
        results = Path("results")
    if section.model_fields_set & {"run_id", "results_dir"}:
        folder = _run_folder(results / section.run_id)
        note = "" if folder == results / section.run_id else "beside ML-Agents' results"
        yield Taken(("checkpoint_settings", "run_id"), {"run.dir": str(folder)}, note)
    if section.resume or section.load_model:
        yield Caution(
            "resume is not taken from a file. --resume-if-exists continues a run of Volley's, and one of "
            "ML-Agents' cannot be continued."
        )
    if section.inference:
        yield Caution("inference does not stop `volley train` from training. Use `volley eval MODEL ENV`.")


def _results(section: CheckpointSection) -> Path | None:
    """None for a path on Windows, on another system."""
    results = user_path(section.results_dir.replace("\\", "/"))
    return None if os.name != "nt" and PureWindowsPath(results).drive else results


def _initialize_from(earlier: Path) -> Iterator[Decision]:
    """A run of Volley's comes before ML-Agents' of the same name."""
    place, ours = ("checkpoint_settings", "initialize_from"), _run_folder(earlier)
    if os.path.exists(ours / "run.json"):  # noqa: PTH110 (Path.exists raises on a forbidden folder)
        yield Taken(place, {"run.init": str(ours.resolve())})
    elif any(earlier.glob("*.onnx")):
        yield Taken(place, {"run.init": str(earlier.resolve())}, "its .onnx models")
    else:
        yield Left("initialize_from", "it has no model; see the warning")
        yield Caution(
            f"The run does not start from {earlier.name}, because {earlier} holds neither a run of Volley's "
            "nor an .onnx model."
        )


def _run_folder(folder: Path) -> Path:
    """The folder itself, unless ML-Agents has written results there."""
    is_theirs = any(map(os.path.exists, (folder / "configuration.yaml", folder / "run_logs")))
    return Path(f"{os.path.normpath(folder)}-volley") if is_theirs else folder
