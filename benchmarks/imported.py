"""Checks models that Stable-Baselines3 itself wrote: how closely they act, and how runs go on from them.

It needs the peers: `python -m benchmarks --install`. The files and the runs are left in runs/benchmarks.

python -m benchmarks.imported acting
python -m benchmarks.imported training --seeds 0 1 2
"""

import argparse
from pathlib import Path

import numpy as np

import volley
from benchmarks import harness
from benchmarks.harness import OUT, PEER_SCRIPTS, SEEDS, VOLLEY, note
from benchmarks.install import PEER_PYTHON
from volley.convert.import_options import ImportOptions
from volley.convert.importing import import_policy

ARCHIVES, TEACHERS = OUT / "sb3-archives", OUT / "sb3-teachers"
FIRST_STEPS, EPISODES = 20_000, 50
MODELS = {
    "weak-pole": ("CartPole-v1", 150_000),
    "weak-pendulum": ("Pendulum-v1", 100_000),
    "lander": ("LunarLander-v3", 150_000),
    "continuous-lander": ("LunarLanderContinuous-v3", 120_000),
}
"""Each model's environment, and the steps that its run goes on to."""


def difference(archive: Path) -> float:
    """The largest between the imported policy's actions and those of `predict(deterministic=True)`."""
    statistics = archive.with_suffix(".pkl")
    policy, _ = import_policy(
        [archive], ImportOptions(vec_normalize=statistics if statistics.exists() else None)
    )
    arrays = dict(np.load(archive.with_suffix(".npz")))
    wanted, masks = arrays.pop("actions"), arrays.pop("masks", None)
    return float(np.abs(policy.act(arrays.get("observations", arrays), masks) - wanted).max())


def acting() -> None:
    harness.timed(PEER_PYTHON, PEER_SCRIPTS / "sb3_archives.py", ARCHIVES)
    differences = {archive.stem: difference(archive) for archive in sorted(ARCHIVES.rglob("*.zip"))}
    for name, value in differences.items():
        note(f"{name}: {value:.1e}")
    print(f"{len(differences)} archives act within {max(differences.values()):.1e} of their own predict")


def training(names: list[str], seeds: list[int]) -> None:
    """The run stops after its first steps, so that its last policy is judged, and is then resumed."""
    if not TEACHERS.exists():
        harness.timed(PEER_PYTHON, PEER_SCRIPTS / "sb3_teachers.py", TEACHERS)
    for name in names:
        (environment, steps), model = MODELS[name], TEACHERS / f"{name}.safetensors"
        import_policy([model.with_suffix(".zip")])[0].save(model)
        own_score = volley.evaluate(model, environment, episodes=EPISODES, seed=1000).mean_score
        print(f"{name} scores {own_score:.0f}", flush=True)
        for seed in seeds:
            flags = ("--init", model, "--max-transitions", FIRST_STEPS, "--set", "evaluation.episodes=0")
            _, run = harness.train(
                f"imported-{name}", seed, environment, *flags, cache=OUT / "imported-cache"
            )
            note(f"seed {seed}: {_score(run)}")
            harness.timed(
                VOLLEY, "resume", run.path, "--max-transitions", steps, cache=OUT / "imported-cache"
            )
            note(f"seed {seed}: {_score(volley.load_run(run.path))}")


def _score(run: volley.Run) -> str:
    counts = f"{run.summary.transitions:,} steps and {run.summary.updates:,} updates"
    return f"{harness.last_policy_score(run, EPISODES):.0f} after {counts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("acting", "training"))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["weak-pole", "continuous-lander"])
    arguments = parser.parse_args()
    (OUT / "imported-cache").mkdir(parents=True, exist_ok=True)
    if arguments.check == "acting":
        acting()
    else:
        training(arguments.models, arguments.seeds)


if __name__ == "__main__":
    main()
