"""What one Unity step costs in Volley, beside Unity's own client. Both send random actions.

python tests/players/prepare.py
python -m benchmarks.unity_step
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.env import UnityEnv
from actors.envs.unity.settings import UnitySettings
from tests.players import real_player, run_genuine, stand_in


def time_volley(executable: Path, steps: int) -> list[float]:
    """Wall and processor seconds per step, through the whole adapter."""
    with UnityEnv(executable, EnvSettings(), UnitySettings(), Launch(seed=0)) as env:
        shape = (steps, len(env.reset().agents), env.spec.action_size)
        all_actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
        wall, processor = time.perf_counter(), time.process_time()
        for actions in all_actions:
            env.step(actions)
        return [(time.perf_counter() - wall) / steps, (time.process_time() - processor) / steps]


def compare(title: str, protocol: str, executable: Path, steps: int, rounds: int) -> None:
    """The two take turns, so that a busy spell on the machine falls on both."""
    timings: dict[str, list[list[float]]] = {"genuine": [], "Volley": []}
    for _ in range(rounds):
        timings["genuine"].append(run_genuine(protocol, executable, timed_steps=steps))
        timings["Volley"].append(time_volley(executable, steps))
    print(title)
    for client, taken in timings.items():
        wall, processor = map(statistics.median, zip(*taken, strict=True))
        print(f"  {client:8} {1 / wall:6.0f} steps/s  {processor * 1e6:6.0f} µs of processor time a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        instant = stand_in(folder, "API-4", instant=True)
        compare(
            "API-4, 20 arms, a stand-in that answers at once", "API-4", instant, options.steps, options.rounds
        )
    compare("API-2, the real 3DBall player", "API-2", real_player(), options.steps, options.rounds)


if __name__ == "__main__":
    main()
