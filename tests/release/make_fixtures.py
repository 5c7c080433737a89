"""Writes `fixtures/` and `surface.json` by running Volley 0.1.0. It is kept to show where they came from.

Training is not repeatable, so a second go gives other numbers. Do not replace the committed files with them.
To run it, copy this folder into a checkout of the release:

    git worktree add ../volley-0.1.0 ab6c14f
    cp -r tests/release ../volley-0.1.0/tests/
    cd ../volley-0.1.0
    make .venv/installed-dev
    .venv/bin/python -m tests.release.make_fixtures

One value is changed after the release has written it. `run.init` in the config.yaml of `fine-tuned` is an
absolute path, and becomes the file's bare name. Logs, the lock and the admin token are left out.
"""

import inspect
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import yaml

import volley
from tests import support
from tests.release import probes
from tests.release.probes import FIXTURES, HERE, HISTORY, RUNS, command, read_json

RELEASE = "ab6c14f"

# Most of these differ from the defaults and the presets, so that a resume which forgets them is noticed.
SMALL = {
    "run.seed": 7,
    "run.snapshot_episodes": 8,
    "score.window": 5,
    "env.max_episode_steps": 20,
    "worker.workers": 1,
    "worker.chunk_rows": 16,
    "exploration.scale": 0.25,
    "replay.capacity": 5000,
    "replay.warmup": 64,
    "replay.min_samples_per_insert": 16,
    "learner.device": "cpu",
    "learner.actor_hidden": "8,6",
    "learner.critic_hidden": "10,7",
    "learner.atoms": 5,
    "learner.batch_size": 16,
    "learner.batches_per_fetch": 4,
    "learner.gamma": 0.95,
    "learner.n_step": 3,
    "learner.actor_lr": 0.003,
    "learner.policy_average_updates": 20,
    "learner.publish_seconds": 0.01,
    "evaluation.episodes": 2,
    "evaluation.interval_seconds": "none",
    "checkpoint.keep": 1,
    "report.picture": False,
    "report.tensorboard": False,
}
TENNIS = {"env.scenes": 2, "stop.target": "none"}
RECIPES = {
    "shared": (
        "Pendulum-v1",
        {
            "learner.algo": "d4pg",
            "env.kwargs.g": 8.5,
            "replay.prioritised": True,
            "replay.shards": 2,
            "checkpoint.keep": 2,
            "stop.target": -1000,
            "stop.past_target": True,
        },
    ),
    "independent": (
        "tennis",
        TENNIS | {"learner.algo": "td3", "learner.agents": "independent", "learner.layer_norm": True},
    ),
    "maddpg": (
        "tennis",
        TENNIS
        | {
            "learner.algo": "d4pg",
            "learner.agents": "maddpg",
            "learner.twin_critics": True,
            "replay.prioritised": True,
        },
    ),
    "fine-tuned": (
        "Pendulum-v1",
        {
            "learner.algo": "ddpg",
            "run.init": "imported.safetensors",
            "learner.init_critic_updates": 10_000_000,
            "exploration.noise": "ou",
        },
    ),
}

CONSTRUCTED_BY_VOLLEY = ("volley.Policy", "volley.Run", "volley.Status")
TAKE_INTERNAL_TYPES = ("fitted_to", "of")
"""Users cannot call these methods, because nothing public gives their arguments."""
SPECIAL_METHODS = ("__enter__", "__exit__", "__fspath__")


def main():
    changed = ["git", "diff", "--quiet", RELEASE, "--", ".", ":!tests/release"]
    assert subprocess.run(changed, cwd=support.ROOT).returncode == 0, f"This checkout is not {RELEASE}."
    assert Path(volley.__file__).is_relative_to(support.ROOT), "Another checkout's Volley is imported."
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        expected = {"imported": make_imported(scratch)}
        for run in RUNS:
            train(run, scratch)
            expected[run] = record(run, scratch)
        write_json(FIXTURES / "expected.json", expected)
        write_json(HERE / "surface.json", surface(scratch))
        for file in FIXTURES.rglob("*"):
            for place in (scratch, support.ROOT, Path.home()):
                assert file.is_dir() or f"{place}/".encode() not in file.read_bytes(), (
                    f"{file} names {place}."
                )
    actions = [expected[run]["actions"] for run in RUNS]
    assert any(each["best"] != each["newest"] != each["1"] for each in actions), "All are alike. Try again."


def run_volley(scratch, *arguments):
    done = support.volley(*arguments, cwd=scratch)
    assert done.returncode == 0, done.stderr


def make_imported(scratch):
    """An actor with BatchNorm, saved as the usual DDPG script saves it."""
    torch.manual_seed(0)
    layers = {"fc1": torch.nn.Linear(3, 9), "bn1": torch.nn.BatchNorm1d(9)}
    layers |= {"fc2": torch.nn.Linear(9, 5), "fc3": torch.nn.Linear(5, 1)}
    for values in (layers["bn1"].running_mean, layers["bn1"].bias.data):
        values.uniform_(-0.5, 0.5)
    for values in (layers["bn1"].running_var, layers["bn1"].weight.data):
        values.uniform_(0.5, 1.5)
    torch.save(torch.nn.ModuleDict(layers).state_dict(), scratch / "actor.pth")
    run_volley(scratch, "import", "actor.pth", "-o", "imported.safetensors", "--activation", "leaky-relu")
    for name in ("actor.pth", "imported.safetensors"):
        shutil.copyfile(scratch / name, FIXTURES / name)
    observations = np.random.default_rng(0).uniform(-2, 2, (4, 3)).round(3).tolist()
    actions = volley.load_policy(FIXTURES / "imported.safetensors").act(observations).tolist()
    expected = {"observations": observations, "actions": {"newest": actions}, "negative_slope": 0.01}
    (exports := scratch / "imported-exports").mkdir()
    return expected | {"pth": probes.pth_exports(FIXTURES / "imported.safetensors", exports, expected)}


def train(run, scratch):
    """Trains in two stretches, so that there are two evaluations and the best may not be the newest."""
    environment, settings = RECIPES[run]
    flags = [word for key, value in (SMALL | settings).items() for word in ("--set", f"{key}={value}")]
    run_volley(scratch, "train", environment, "--run-dir", run, "--max-transitions", 300, *flags)
    run_volley(scratch, "resume", run, "--max-transitions", 500)
    shutil.copytree(
        scratch / run, FIXTURES / run, ignore=shutil.ignore_patterns("logs", ".lock", "admin-token")
    )
    config = FIXTURES / run / "config.yaml"
    config.write_text(config.read_text().replace(f"{scratch.resolve()}/", ""))


def record(name, scratch):
    run = volley.load_run(FIXTURES / name)
    assert run.summary.updates and run.snapshots and len(run.evaluations), f"{name} is too short."
    policy = run.policy()
    checkpoint = max((run.path / "checkpoints").iterdir())
    replay = pa.concat_tables(
        pa.ipc.open_file(file).read_all() for file in sorted(checkpoint.glob("*.arrow"))
    )
    # Real observations keep tanh out of its tails, where any two policies would agree.
    observations = np.array(replay["observation"].to_pylist()[10::60][:4]).round(3)
    if not policy.shared:
        observations = observations.reshape(len(observations), len(policy.networks), -1)
    policies = {"newest": policy} | {str(each): run.policy(each) for each in ("best", *run.snapshots)}
    expected = {
        "observations": observations.tolist(),
        "actions": {key: each.act(observations).tolist() for key, each in policies.items()},
        "versions": {key: each.version for key, each in policies.items()},
        "negative_slope": policy.networks[0].layers[0].negative_slope,
        "snapshots": run.snapshots,
        "summary": read_json(run.path / "summary.json"),
        "history": {table: probes.rows(getattr(run, table)) for table in HISTORY},
    }
    (exports := scratch / f"{name}-exports").mkdir()
    return expected | {"pth": probes.pth_exports(run.path, exports, expected, "--critics")}


def surface(scratch):
    names = [f"volley.{name}" for name in (*volley.__all__, "__version__", "unityagents")]
    names += [f"volley.unityagents.{name}" for name in volley.unityagents.__all__]
    named = {name: probes.resolve(name) for name in names}
    errors = {
        name: each for name, each in named.items() if inspect.isclass(each) and issubclass(each, Exception)
    }
    bases = errors | {"Exception": Exception, "ValueError": ValueError}
    called = [name for name in names if inspect.isfunction(named[name]) or inspect.isclass(named[name])]
    with probes.public_objects() as objects:
        members = {name: members_of(each) for name, each in objects.items()}
    members["Status"] = members_of(volley.Status())

    folder = scratch / "default"
    with probes.default_run(folder) as status, volley.WeightsClient(status["endpoint"]) as client:
        members |= {"WeightsClient": members_of(client), "Weights": members_of(client.get())}
        grpc = {key: probes.grpc_surface(status[key]) for key in ("endpoint", "control_endpoint")}
        live = json.loads(command("status", folder, "--json"))
    outputs = {
        "status.json, live": status,
        "status --json, live": live,
        "status.json, solved": read_json(FIXTURES / "shared/status.json"),
        "status --json, solved": json.loads(command("status", FIXTURES / "shared", "--json")),
        "summary.json, solved": read_json(FIXTURES / "shared/summary.json"),
        "summary.json": read_json(folder / "summary.json"),
        "run.json": read_json(folder / "run.json"),
        "eval --json": json.loads(command("eval", folder, "--episodes", 1, "--json")),
        "inspect --json": json.loads(command("inspect", "Pendulum-v1", "--seconds", 0, "--json")),
    }
    commands = re.findall(r"^  (\w+) ", command("--help").partition("Commands:")[2], re.MULTILINE)
    return {
        "names": names,
        "signatures": {
            name: probes.parameters(named[name])
            for name in called
            if name not in (*errors, *CONSTRUCTED_BY_VOLLEY)
        },
        "members": members,
        "errors": {
            name: [base for base in bases if base != name and issubclass(error, bases[base])]
            for name, error in errors.items()
        },
        "commands": {name: command_line(name) for name in commands},
        "settings": settings_and_choices(),
        "json": {name: probes.json_keys(content) for name, content in outputs.items()},
        "history": {table: probes.column_types(folder / table) for table in HISTORY},
        "grpc": grpc,
    }


def members_of(value):
    """Each method's parameters, and None for any other attribute."""
    names = [name for name in dir(value) if name in SPECIAL_METHODS or not name.startswith("_")]
    found = {name: getattr(value, name) for name in names if name not in TAKE_INTERNAL_TYPES}
    return {
        name: probes.parameters(each) if inspect.ismethod(each) and name not in SPECIAL_METHODS else None
        for name, each in found.items()
    }


def command_line(name):
    text = command(name, "--help")
    switches, options = [], []
    for entry in re.findall(r"^  (-\S+(?: \S+)*)", text.partition("Options:")[2], re.MULTILINE):
        flags = re.findall(r"(?:^| )(--?[a-z][a-z-]*)", entry)
        (switches if entry.endswith(flags[-1]) else options).extend(flags)
    return {"arguments": probes.arguments(name), "switches": switches, "options": options}


def settings_and_choices():
    text = command("config", "Pendulum-v1")
    keys, choices, comment = list(probes.flatten(yaml.safe_load(text))), [], ""
    for line in text.splitlines():
        if line.startswith("  #"):
            comment += line.removeprefix("  #")
        elif line.startswith("  "):
            choices.append(re.findall(r"\w+", comment.partition("Choices:")[2]))
            comment = ""
    return dict(zip(keys, choices, strict=True))


def write_json(path, content):
    """Indents the outer levels, and puts each thing that is short enough on one line."""

    def lines(value, indent):
        text, inner = json.dumps(value), indent + "  "
        if len(text) <= 100 or not isinstance(value, dict | list):
            return text
        if isinstance(value, dict):
            items = [f"{inner}{json.dumps(key)}: {lines(item, inner)}" for key, item in value.items()]
        elif all(isinstance(item, float) for item in value):
            return text
        else:
            items = [inner + (json.dumps(i) if isinstance(i, dict) else lines(i, inner)) for i in value]
        return f"{text[0]}\n" + ",\n".join(items) + f"\n{indent}{text[-1]}"

    path.write_text(lines(content, "") + "\n")


if __name__ == "__main__":
    main()
