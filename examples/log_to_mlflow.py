"""Trains, and logs the run to MLflow: its settings, its scores as they come, how it ended and its policy.

    pip install mlflow
    python examples/log_to_mlflow.py CartPole-v1 --transitions 30000
    mlflow ui

MLflow chooses where that goes, as by MLFLOW_TRACKING_URI.
"""

import argparse
import re

import mlflow

import volley

SCORES = ("mean_score", "last_evaluation", "best_evaluation", "final_evaluation")


def log_status(status: volley.Status) -> None:
    """Volley calls this each second, and once more with the final state and scores."""
    figures = {name: value for name in SCORES if (value := getattr(status, name)) is not None}
    # MLflow takes only some characters in a name.
    figures |= {"metrics/" + re.sub(r"\W", "_", name): value for name, value in status.metrics.items()}
    mlflow.log_metrics(figures, step=status.transitions)
    if status.state != "running":
        mlflow.set_tags({"state": status.state, "reason": status.reason})


def log_results(run: volley.Run) -> None:
    for section in ("env", "score", "stop", "learner"):
        settings = getattr(run.config, section).model_dump()
        mlflow.log_params({f"{section}.{name}": value for name, value in settings.items()})
    made_with = run.provenance
    mlflow.set_tags({"commit": made_with.git_commit, "checksum": made_with.checksum, "folder": run.path})
    for file in ("policy.safetensors", "config.yaml"):
        mlflow.log_artifact(run.path / file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("env")
    parser.add_argument("--transitions", type=int, default=30_000)
    parser.add_argument("--config", help="a file of Volley's settings")
    options = parser.parse_args()
    # The block marks MLflow's run as failed if training raises.
    with mlflow.start_run():
        run = volley.train(
            options.env, config=options.config, max_transitions=options.transitions, callback=log_status
        )
        log_results(run)
        if run.state == "stopped":
            mlflow.end_run("KILLED")


if __name__ == "__main__":
    main()
