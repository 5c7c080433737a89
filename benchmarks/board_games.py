"""Trains games of turns by self-play, and has the best policy play bots and each of its run's snapshots.

python -m benchmarks.board_games noughts connect-four poker --seeds 0 1 2

The bots also serve elsewhere, as in `--opponent benchmarks/board_games.py:perfect`.
"""

import argparse
import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

import volley
from benchmarks import harness
from benchmarks.harness import ROOT, SEEDS, note
from volley.evaluation import Evaluation

GAMES = 400
FALSE_ALARM = 0.05
"""The chance that any of a run's snapshots is said to be stronger than its best policy, if none is."""

_random = random.Random(0)


def _lines(rows: int, columns: int, length: int) -> list[int]:
    """Each way of winning, as a set of cells. Cell `row * columns + column` is that bit of an integer."""
    return [
        sum(1 << (row + i * down) * columns + column + i * right for i in range(length))
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        for row in range(rows - (length - 1) * down)
        for column in range(columns)
        if 0 <= column + (length - 1) * right < columns
    ]


_THREES, _FOURS = _lines(3, 3, 3), _lines(6, 7, 4)


def _sides(observation: dict[str, Any]) -> tuple[int, int]:
    """The cells of the player to move, and the other's."""
    planes = observation["observation"].reshape(-1, 2).T
    own, other = (sum(1 << cell for cell in np.flatnonzero(plane).tolist()) for plane in planes)
    return own, other


def _any_best(values: dict[int, int]) -> int:
    return _random.choice([move for move, value in values.items() if value == max(values.values())])


@cache
def _noughts_values(own: int, other: int) -> dict[int, int]:
    """What each move leads to under perfect play: 1 for a win, 0 for a draw and -1 for a loss."""
    values = {}
    for cell in range(9):
        if not (own | other) >> cell & 1:
            after = own | 1 << cell
            has_won = any(after & line == line for line in _THREES)
            values[cell] = 1 if has_won else -max(_noughts_values(other, after).values(), default=0)
    return values


def _connect_four_values(own: int, other: int, depth: int) -> dict[int, int]:
    """Likewise, as far as `depth` moves show."""
    values = {}
    for column in range(7):
        if free := [cell for cell in range(column, 42, 7) if not (own | other) >> cell & 1]:
            after = own | 1 << free[-1]
            if any(after & line == line for line in _FOURS):
                values[column] = 1
            else:
                replies = _connect_four_values(other, after, depth - 1) if depth > 1 else {}
                values[column] = -max(replies.values(), default=0)
    return values


def perfect(observation: dict[str, Any]) -> int:
    """Never loses at noughts and crosses. It draws lots among equally good moves."""
    return _any_best(_noughts_values(*_sides(observation)))


def two_ahead(observation: dict[str, Any]) -> int:
    """Wins Connect Four at once if it can, and otherwise makes any move after which the other cannot."""
    return _any_best(_connect_four_values(*_sides(observation), depth=2))


def balanced(observation: np.ndarray) -> int:
    """An equilibrium of Kuhn's poker, which nobody beats on average over both seats."""
    card, history = observation
    fold, call, bet = range(3)
    # For the histories: nothing, a check, a bet, and a check and a bet. Then for each card.
    chance = ((0, 0, 0), (1 / 3, 0, 1), (0, 1 / 3, 1), (0, 1 / 3, 1))[history][card]
    meek, bold = (call, bet) if history < 2 else (fold, call)
    return bold if _random.random() < chance else meek


@dataclass(frozen=True)
class Game:
    """What is trained for how long, and the bot that judges it besides random play."""

    environment: str
    transitions: int
    bot: Callable[[Any], int]


TASKS = {
    "noughts": Game("tictactoe_v3", 150_000, perfect),
    "connect-four": Game("connect_four_v3", 500_000, two_ahead),
    "poker": Game(f"{ROOT}/tests/turn_games.py:Poker", 50_000, balanced),
}


def describe(played: Evaluation) -> str:
    counts = {"wins": played.wins, "draws": played.draws, "losses": played.losses}
    shares = ", ".join(f"{(count or 0) / len(played.scores):.1%} {name}" for name, count in counts.items())
    return f"{shares}, a mean score of {played.mean_score:+.3f}"


def deficit(played: Evaluation) -> float:
    """How many standard errors the mean score lies below 0."""
    error = played.std_score / math.sqrt(len(played.scores))
    return -played.mean_score / max(error, 1e-9)


def report(game: Game, run: volley.Run, games: int) -> None:
    def play(opponent: Any) -> Evaluation:
        return volley.evaluate(run.path, snapshot="best", opponent=opponent, episodes=games, seed=1000)

    note(f"  against random play: {describe(play('random'))}")
    note(f"  against {game.bot.__name__}: {describe(play(game.bot))}")
    matches = {number: play(number) for number in run.snapshots}
    allowed = statistics.NormalDist().inv_cdf(1 - FALSE_ALARM / len(matches))
    stronger = [number for number, played in matches.items() if deficit(played) > allowed]
    hardest = min(matches, key=lambda number: matches[number].mean_score)
    note(f"  against the hardest of {len(matches)} snapshots, number {hardest}: {describe(matches[hardest])}")
    note(f"  snapshots that beat it by more than chance allows: {stronger or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--transitions", type=int, help="another budget of steps, as for a quick check")
    parser.add_argument("--games", type=int, default=GAMES, help="against each opponent")
    arguments = parser.parse_args()
    for name in arguments.names:
        game = TASKS[name]
        flags = ("--self-play", "--max-transitions", arguments.transitions or game.transitions)
        for seed in arguments.seeds:
            seconds, run = harness.train(f"self-play-{name}", seed, game.environment, *flags)
            note(f"{name}, seed {seed}: {harness.describe(seconds, run)}")
            report(game, run, arguments.games)


if __name__ == "__main__":
    main()
