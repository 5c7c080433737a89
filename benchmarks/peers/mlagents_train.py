"""Runs `mlagents-learn` on a player until it reaches a score: PLAYER SEED TARGET ppo|sac.

The player is a model of 3DBall, and the settings are Unity's own for that scene, from config/ppo/3DBall.yaml
and config/sac/3DBall.yaml of ML-Agents. The run has no last step here, so PPO's rates do not fall.
The trainer has no stop rule for a score, so it is interrupted as by Ctrl-C, and saves its model.
It listens on every interface while it runs.
"""

import _thread
import json
import logging
import sys
from pathlib import Path

from mlagents.trainers import learn
from mlagents.trainers.stats import StatsReporter, StatsWriter
from stop_rules import TrainingTarget

PLAYERS = 2
"""The trainer works on the steps of one while the other plays."""
TRAINERS = {
    "ppo": {
        "hyperparameters": {
            "batch_size": 64,
            "buffer_size": 12_000,
            "beta": 0.001,
            "lambd": 0.99,
            "learning_rate_schedule": "constant",
        },
        "network_settings": {"normalize": True, "hidden_units": 128},
    },
    "sac": {
        "hyperparameters": {
            "batch_size": 64,
            "buffer_size": 200_000,
            "steps_per_update": 10,
            "init_entcoef": 0.5,
        },
        "network_settings": {"normalize": True, "hidden_units": 64},
    },
}


class StopAtTarget(StatsWriter):
    """Sees each agent's episode as it ends, and interrupts the trainer once the target is reached."""

    def __init__(self, target: float) -> None:
        self._rule = TrainingTarget(target, 100)
        self._steps = 0

    def on_add_stat(self, category: str, key: str, value: float, aggregation: object = None) -> None:
        if key == "Environment/Episode Length":
            self._steps += int(value) + 1
        elif key == "Environment/Cumulative Reward" and not self._rule.reached():
            self._rule.add(value, self._steps)
            if self._rule.reached():
                _thread.interrupt_main()

    def write_stats(self, *_: object) -> None:
        """The summaries come too seldom for the stop rule."""


def main(player: str, seed: str, target: float, trainer: str) -> None:
    settings = TRAINERS[trainer] | {"trainer_type": trainer, "time_horizon": 1000, "max_steps": 10**9}
    config = Path("trainer.yaml")
    config.write_text(json.dumps({"default_settings": settings}))
    logging.disable(logging.WARNING)  # The stand-in sends an unknown side channel, to test its readers.
    StatsReporter.add_writer(StopAtTarget(target))
    flags = ["--env", player, "--seed", seed, "--num-envs", str(PLAYERS), "--no-graphics"]
    learn.run_cli(learn.parse_command_line([str(config), *flags]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), sys.argv[4])
