"""Time from the command to its exit, start-up, the last evaluation and the last checkpoint included."""

import json
import statistics
import time
from pathlib import Path

import volley
from benchmarks import harness
from benchmarks.harness import OUT, note, peer, show

SEEDS = (0, 1, 2)
PATIENCE = 1.2
"""A slow peer is stopped once it has taken this many times what the target allows it."""


def solve(name: str, seed: int, *arguments: object) -> tuple[float, Path]:
    folder = OUT / f"{name}-seed{seed}"
    seconds = harness.volley("train", *arguments, "--seed", seed, "--run-dir", folder, "--overwrite").seconds
    run = volley.load_run(folder)
    assert run.solved
    note(f"{name}, seed {seed}: {seconds:.1f} s, {run.summary.episodes} episodes")
    return seconds, folder


def reacher() -> None:
    ours, theirs = [], []
    for seed in SEEDS:
        seconds, folder = solve("reacher", seed, "reacher")
        ours.append(seconds)
        note(f"its policy scores {volley.evaluate(folder).mean_score:.1f} without noise")
        config = json.dumps(volley.load_run(folder).config.model_dump())
        theirs.append(peer("sb3_reacher", config, most_seconds=PATIENCE * 5 * seconds))
        note(f"SB3, seed {seed}: {theirs[-1].seconds:.1f} s{'' if theirs[-1].finished else ', not solved'}")
    folders = [OUT / f"reacher-seed{seed}" for seed in SEEDS]
    volley.plot(folders, OUT / "reacher.png", x="time", title="Reacher, three seeds")
    seconds, sb3 = statistics.median(ours), statistics.median(each.seconds for each in theirs)
    cut_short = any(not each.finished and each.seconds <= sb3 for each in theirs)
    show("Reacher, seconds to solved; SB3 TD3", seconds, sb3, sb3 / seconds, "5", at_least=cut_short)


def classic() -> None:
    seconds, _ = solve("reacher", SEEDS[0], "reacher")
    theirs = peer("classic_ddpg", SEEDS[0], most_seconds=25.5 * seconds)
    scores = theirs.output.split()
    note(f"classic DDPG played {len(scores)} episodes, and last scored {scores[-1]}")
    ratio = theirs.seconds / seconds
    show(
        "Reacher, seconds to solved; classic DDPG",
        seconds,
        theirs.seconds,
        ratio,
        "25",
        at_least=not theirs.finished,
    )


def noise_free() -> None:
    """Evaluates every second, which itself slows the run a little."""
    times = []
    for seed in SEEDS:
        began = time.perf_counter()

        def reached(status: volley.Status, began: float = began) -> bool:
            if done := (status.best_evaluation or 0) >= 36:
                times.append(time.perf_counter() - began)
            return done

        settings = {"seed": seed, "evaluation": {"interval_seconds": 1, "episodes": 10}, "past_target": True}
        volley.train(
            "reacher", run_dir=OUT / "noise-free", overwrite=True, quiet=True, callback=reached, **settings
        )
    note(f"Reacher scores 36 without noise after {', '.join(f'{each:.1f}' for each in times)} s")


def pendulum() -> None:
    arguments = ("Pendulum-v1", "--target", -200, "--set", "score.window=10")
    seconds = statistics.median(solve("pendulum", seed, *arguments)[0] for seed in SEEDS)
    theirs = peer("rllib_pendulum", SEEDS[0], most_seconds=PATIENCE * 10 * seconds)
    ratio = theirs.seconds / seconds
    show(
        "Pendulum, seconds to -200; RLlib SAC",
        seconds,
        theirs.seconds,
        ratio,
        "10",
        at_least=not theirs.finished,
    )


def start_up() -> None:
    seconds = statistics.median(harness.volley("--help").seconds for _ in range(9))
    show("volley --help, ms; the limit", 1000 * seconds, 500, 2 * seconds, "at most 1")
