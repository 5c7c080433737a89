"""Trains two games with and without self-play, and has each last policy play opponents without noise.

The games are 1.x stand-in players': noughts and crosses, and a striker against a goalie. The opponents are
the first three snapshots of the run with self-play and, in noughts and crosses, a script that no run has met.
Without self-play all teams learn at once, against each other's newest policies.

python -m benchmarks.self_play noughts --seeds 0 1 2
"""

import argparse

import volley
from benchmarks import harness
from benchmarks.harness import OUT, SEEDS, note
from tests.players import stand_in

TRANSITIONS, GAMES, SNAPSHOTS = 150_000, 900, 3
BEHAVIOURS = {"noughts": ("Noughts",), "shootout": ("Striker", "Goalie")}


def describe(scores: list[float]) -> str:
    wins, losses = scores.count(1), scores.count(-1)
    return f"{wins} wins and {losses} losses ({wins / max(wins + losses, 1):.0%})"


def report(game: str, run: volley.Run, early: volley.Run) -> None:
    """`early` has the snapshots to play against."""
    for name in BEHAVIOURS[game]:
        other = next((each for each in BEHAVIOURS[game] if each != name), name)
        scores = []
        for number in range(1, SNAPSHOTS + 1):
            opponent, games = early.policy(number, behaviour=other), GAMES // SNAPSHOTS
            scores += volley.evaluate(
                run.path, behaviour=name, opponent=opponent, episodes=games, seed=number
            ).scores
        note(f"  {name} against the first snapshots: {describe(scores)}")
    if game == "noughts":
        scripted = stand_in(OUT / "stand-in-scripted", "1.x", game, grouped=False, scripted=True)
        played = volley.evaluate(run.policy(), scripted, episodes=GAMES, seed=1000)
        note(f"  against the script: {describe(played.scores)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=BEHAVIOURS)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--transitions", type=int, default=TRANSITIONS, help="each run's budget of steps")
    arguments = parser.parse_args()
    game = arguments.game
    common = (
        stand_in(OUT / "stand-in", "1.x", game, grouped=False),
        "--max-transitions",
        arguments.transitions,
    )
    for seed in arguments.seeds:
        runs = {}
        for name, flags in (("with", ("--self-play",)), ("without", ())):
            seconds, runs[name] = harness.train(f"{game}-{name}", seed, *common, *flags)
            note(f"{name} self-play, seed {seed}: {harness.describe(seconds, runs[name])}")
            report(game, runs[name], early=runs["with"])


if __name__ == "__main__":
    main()
