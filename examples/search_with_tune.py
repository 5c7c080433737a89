"""Searches a range of learning rates with your own Ray Tune experiment, in which each trial calls Volley.

    python examples/search_with_tune.py [--trials N] [--transitions N] [--folder DIR]

For a grid of values, `volley sweep` is less work. Write your own search for Tune's samplers and searchers.
"""

import argparse
from pathlib import Path

import ray
from ray import tune

import volley


def objective(config: dict[str, float], folder: Path, transitions: int) -> dict[str, float | str | None]:
    run = volley.train(
        "Pendulum-v1",
        actor_lr=config["learning_rate"],
        critic_lr=config["learning_rate"],
        max_transitions=transitions,
        # Tune changes the current folder, so this is an absolute path.
        run_dir=folder / "runs" / tune.get_context().get_trial_id(),
        # A trial that Tune starts again goes on from its checkpoint.
        resume_if_exists=True,
        quiet=True,
    )
    return {"score": run.summary.final_evaluation, "run": str(run.path)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--transitions", type=int, default=8000)
    parser.add_argument("--folder", type=Path, default="runs/search")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()

    ray.init(include_dashboard=False)
    trainable = tune.with_parameters(objective, folder=folder, transitions=arguments.transitions)
    results = tune.Tuner(
        # The run stays within what the trial is given: here, a CPU for the learner and one for a worker.
        tune.with_resources(trainable, {"cpu": 2}),
        param_space={"learning_rate": tune.loguniform(1e-4, 1e-2)},
        tune_config=tune.TuneConfig(
            metric="score", mode="max", num_samples=arguments.trials, reuse_actors=True
        ),
        run_config=tune.RunConfig(name="tune", storage_path=str(folder)),
    ).fit()
    best = results.get_best_result()
    print(f"The best learning rate is {best.config['learning_rate']:.2g}. Its run is {best.metrics['run']}")


if __name__ == "__main__":
    main()
