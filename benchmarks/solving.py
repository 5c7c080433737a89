"""Seconds to reach a score, for Volley and its peers in turns.

A time runs from the command to its exit, so it includes start-up, compiling and saving. Volley has its
default settings and an empty compile cache. A peer's cache is empty too, unless its name says
"compiled before". Each script in peers/ says where its settings come from.
"""

import math
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import volley
from benchmarks import harness
from benchmarks.harness import OUT, PEER_SCRIPTS, Timed, note, show
from benchmarks.install import MLAGENTS_PYTHON, PEER_PYTHON
from tests.players import stand_in

PATIENCE, LEAST_PEER_SECONDS = 1.2, 120.0
"""A slow peer is stopped once it has taken this many times what the target allows it, and this long."""
STAND_IN = OUT / "stand-in" / "Ball.x86_64"


@dataclass(frozen=True)
class Peer:
    """A script that is called with ENVIRONMENT SEED TARGET and its `arguments`, and exits at the target."""

    name: str
    script: str
    arguments: tuple[str, ...] = ()
    ratio: float | None = None
    """How many times as fast Volley is meant to be."""
    compiled: bool = False
    """Its code is compiled beforehand, in a run that does not count."""
    python: Path = PEER_PYTHON

    def run(self, environment: object, seed: int, target: float, most_seconds: float, cache: Path) -> Timed:
        command = (self.python, PEER_SCRIPTS / self.script, environment, seed, target, *self.arguments)
        return harness.timed(*command, most_seconds=most_seconds, cache=cache if self.compiled else None)


@dataclass(frozen=True)
class Task:
    """An environment, the score to reach in it, and the peers that try."""

    environment: str | Path
    target: float
    stop_rule: tuple[str, ...]
    """Volley's flags for the rule that the peers apply too. The target follows them."""
    peers: tuple[Peer, ...]


SB3_DISCRETE = tuple(Peer(f"SB3 {name}", "sb3_discrete.py", (name,), ratio=1) for name in ("PPO", "DQN"))

TASKS = {
    "pendulum": Task(
        "Pendulum-v1",
        -200,
        ("--set", "score.window=10", "--target"),
        (
            Peer("SBX SAC", "sbx_train.py", ("SAC",), ratio=1.5),
            Peer("SBX TD3", "sbx_train.py", ("TD3",), ratio=1.5),
            Peer("RLtools SAC", "rltools_train.py"),
            Peer("SBX SAC, compiled before", "sbx_train.py", ("SAC",), compiled=True),
            Peer("SBX TD3, compiled before", "sbx_train.py", ("TD3",), compiled=True),
            Peer("RLtools SAC, compiled before", "rltools_train.py", compiled=True),
        ),
    ),
    "reacher": Task("reacher", 30, ("--target",), (Peer("SB3 TD3", "sb3_reacher.py", ratio=2),)),
    "hopper": Task(
        "Hopper-v5",
        2500,
        ("--target-evaluation",),
        (
            Peer("SBX SAC", "sbx_train.py", ("SAC",), ratio=2),
            Peer("RLtools SAC, compiled before", "rltools_train.py", ratio=1, compiled=True),
        ),
    ),
    "cartpole": Task("CartPole-v1", 475, ("--target-evaluation",), SB3_DISCRETE),
    "lunar-lander": Task("LunarLander-v3", 200, ("--target-evaluation",), SB3_DISCRETE),
    "stand-in": Task(
        STAND_IN,
        95,
        ("--target",),
        (
            Peer("mlagents-learn PPO", "mlagents_train.py", ("ppo",), ratio=4, python=MLAGENTS_PYTHON),
            Peer("mlagents-learn SAC", "mlagents_train.py", ("sac",), ratio=4, python=MLAGENTS_PYTHON),
        ),
    ),
}


def compare(name: str, seeds: Sequence[int], target: float | None, most_seconds: float) -> None:
    task = TASKS[name]
    target = task.target if target is None else target
    if task.environment == STAND_IN:
        stand_in(STAND_IN.parent, "1.x", "ball", grouped=False)
    ours, runs, theirs = [], [], {peer: [] for peer in task.peers}
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder)
        harness.warm_up(task.environment)
        for peer in task.peers:
            if peer.compiled:
                peer.run(task.environment, 0, -math.inf, most_seconds, cache)
        for seed in seeds:
            arguments = (task.environment, *task.stop_rule, target)
            seconds, run = harness.train(name, seed, *arguments, most_seconds=most_seconds)
            ours.append(seconds if run.solved else math.inf)
            runs.append(run)
            note(
                f"seed {seed}, Volley with an empty compile cache: {harness.describe(seconds, run)}, "
                f"{run.summary.state}; its last policy scores {harness.last_policy_score(run):,.1f}"
            )
            for peer in task.peers:
                allowed = max(LEAST_PEER_SECONDS, PATIENCE * (peer.ratio or math.inf) * seconds)
                result = peer.run(task.environment, seed, target, min(allowed, most_seconds), cache)
                theirs[peer].append(result)
                state = "solved" if result.finished else "stopped"
                note(f"seed {seed}, {peer.name}: {result.seconds:.1f} s, {state}; {result.last_line}")
    for peer, results in theirs.items():
        _show_medians(f"{name}, seconds to {target:,g}; {peer.name}", ours, results, peer.ratio)
    volley.plot(runs, OUT / f"{name}.png", x="time", title=Path(task.environment).stem)


def _show_medians(measure: str, ours: list[float], theirs: list[Timed], wanted: float | None) -> None:
    seconds, their_seconds = statistics.median(ours), statistics.median(each.seconds for each in theirs)
    latest = statistics.median(each.seconds if each.finished else math.inf for each in theirs)
    target = "" if wanted is None else f"{wanted:g}"
    show(measure, seconds, their_seconds, their_seconds / seconds, target, at_least=latest > their_seconds)
