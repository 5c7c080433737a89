"""Wrote `fixtures/` by running Volley 0.2.0. It is kept to show where they came from.

Training is not repeatable, so do not replace the committed files. To run it, copy this folder into a checkout
of commit 364fd7e, and call `python -m tests.release.v0_2.make_fixtures` there.

The path of toys.py becomes its bare name. Logs, locks and admin tokens are left out.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import volley
from tests import support
from tests.release.probes import HISTORY, read_json, rows

HERE = Path(__file__).resolve().parent
FIXTURES = HERE / "fixtures"

# Only sizes differ from the defaults, so the learner chooses its γ, its critics and its reward scale.
SMALL = {
    "run.seed": 7,
    "worker.workers": 1,
    "replay.warmup": 100,
    "learner.actor_hidden": "8,6",
    "learner.critic_hidden": "10,7",
    "learner.batch_size": 16,
    "learner.batches_per_fetch": 8,
    "evaluation.episodes": 2,
    "checkpoint.keep": 1,
    "report.picture": False,
    "report.tensorboard": False,
}
LESSONS = "{curriculum: [{value: 0.1, until: {progress: 0.3, behaviour: striker}}, {value: 0.3}]}"
COMMANDS = {
    "terminating": ("train", "toys.py:Beam", "--max-transitions", 500),
    "endless": ("train", "Pendulum-v1", "--max-transitions", 500, "--max-episode-steps", 50),
    "masked": ("train", "toys.py:Shop", "--max-transitions", 500),
    "camera": ("train", "toys.py:Stripe", "--max-transitions", 250),
    "duel": (
        *("train", "toys.py:Penalty", "--max-transitions", 800, "--self-play"),
        *("--set", f"env.kwargs.reach={LESSONS}"),
        *("--set", "self_play.swap_transitions=40", "--set", "self_play.snapshot_transitions=150"),
    ),
    "sweep": ("sweep", "toys.py:Beam", "--max-transitions", 300, "--vary", "tau=0.05,0.2", "--seeds", 1),
}


def main():
    assert volley.__version__ == "0.2.0" and Path(volley.__file__).is_relative_to(support.ROOT)
    flags = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        shutil.copy(HERE / "toys.py", scratch)
        for run, words in COMMANDS.items():
            done = support.volley(*words, "--run-dir", run, *flags, cwd=scratch)
            assert done.returncode == 0, done.stderr
            left_out = shutil.ignore_patterns("logs", ".lock", "admin-token")
            shutil.copytree(scratch / run, FIXTURES / run, ignore=left_out)
        for file in filter(Path.is_file, FIXTURES.rglob("*")):
            if file.suffix in (".yaml", ".json"):
                file.write_text(file.read_text().replace(f"{scratch}/", ""))
    folders = sorted(file.parent for file in FIXTURES.rglob("policy.safetensors"))
    lines = [f'"{each.relative_to(FIXTURES)}": {json.dumps(record(each))}' for each in folders]
    (FIXTURES / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(folder):
    run = volley.load_run(folder)
    policy, random = run.policy(), np.random.default_rng(0)
    assert policy.updates
    if folder.name == "camera":
        observations = np.zeros((2, 20, 20, 1), np.uint8)
        observations[0, :, 3] = observations[1, :, 16] = 255
    else:
        observations = random.uniform(0, 1, (8, policy.observation_size)).round(3)
    masks = (random.random((8, 4)).argsort() < 2).tolist() if folder.name == "masked" else None
    return {
        "observations": observations.tolist(),
        "masks": masks,
        "actions": {
            str(each): run.policy(each).act(observations, masks).tolist()
            for each in (None, "best", *run.snapshots)
        },
        "summary": read_json(folder / "summary.json"),
        "history": {table: rows(getattr(run, table))[-3:] for table in HISTORY},
    }


if __name__ == "__main__":
    main()
