"""One game between teams: who plays whom, how it opens, and who has won."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from actors.bots import Bot
from actors.envs.interface import End, Ends
from volley_core.arrays import Bools, Floats
from volley_core.choices import choose
from volley_core.spec import ActionSpec

Player = bytes | Bot | None
"""A policy's file or a bot. None plays at random."""
Seat = tuple[str, int]
"""An agent's behaviour, and its number."""

WINS, DRAWS, LOSSES = "wins", "draws", "losses"


@dataclass(frozen=True)
class Opening:
    """Random first moves, for a game that would otherwise repeat itself."""

    moves: range
    """Each game draws from these how many of an agent's moves are random."""
    for_all: bool = False
    """Otherwise only the opponents' are."""


@dataclass(frozen=True)
class Pairing:
    """Who plays whom."""

    number: int
    team: int | None
    """The one that learns, or is judged. With None each game draws one, which Unity's cannot."""
    opponents: Mapping[str, Player]
    """Who plays each of these behaviours in the other teams."""
    fixed: bool = False
    """Fixed opponents do not explore as the learning team does, and results against them are metrics."""
    opening: Opening | None = None
    seed: int = 0


@dataclass(frozen=True)
class FixedOpponent:
    """A bot or a policy that does not learn, as one behaviour meets it."""

    name: str
    players: Mapping[str, bytes | Bot]
    """By the behaviour that each plays."""
    opening_moves: int = 0
    """The most random moves that its games need, if they would otherwise repeat themselves."""


class Game:
    """A game under way. `random` draws the team, if the pairing leaves that open, and then the opening."""

    def __init__(self, pairing: Pairing, teams: list[int], random: np.random.Generator) -> None:
        self.pairing, self._random = pairing, random
        self.team = teams[random.integers(len(teams))] if pairing.team is None else pairing.team
        self._random_moves = random.choice(pairing.opening.moves) if pairing.opening else 0
        self.teams: dict[Seat, int] = {}
        self.returns: dict[Seat, float] = defaultdict(float)
        self.ends: dict[Seat, int] = {}
        """The `End` of each agent that has finished."""
        self._moves: Counter[Seat] = Counter()

    @property
    def is_over(self) -> bool:
        return len(self.ends) == len(self.teams)

    def is_opponent(self, seat: Seat) -> bool:
        return self.teams[seat] != self.team and seat[0] in self.pairing.opponents

    def opening_move(self, seat: Seat, actions: ActionSpec, masks: Bools | None) -> Floats | None:
        """The random action that replaces the agent's next one, if any. `masks` has one row."""
        if (opening := self.pairing.opening) is None or not (opening.for_all or self.is_opponent(seat)):
            return None
        self._moves[seat] += 1
        if self._moves[seat] > self._random_moves:
            return None
        values = self._random.uniform(-1, 1, actions.continuous_size).astype(np.float32)
        if not actions.branches:
            return values
        logits = self._random.random((1, actions.mask_size), np.float32)
        return np.concatenate([values, choose(logits, actions.branches, masks)[0]])

    def result(self, team: int) -> int | None:
        """The team whose agents have the highest mean return wins, unless a time limit stopped all teams."""
        members = defaultdict(list)
        for seat, each in self.teams.items():
            members[each].append(seat)
        if not any(all(self.ends.get(seat) == End.TERMINATED for seat in each) for each in members.values()):
            return None
        returns = {each: statistics.fmean(map(self.returns.__getitem__, members[each])) for each in members}
        own, best_other = returns.pop(team), max(returns.values(), default=0.0)
        if math.isclose(own, best_other, rel_tol=1e-5, abs_tol=1e-6):
            return 0
        return (own > best_other) - (own < best_other)


def result_by_last_reward(ends: Ends, row: int) -> int | None:
    """ML-Agents' rule. Unity does not say which agents play each other, so returns cannot be compared."""
    if ends.kinds[row] != End.TERMINATED:
        return None
    later = ends.later_rewards[row] if ends.later_rewards else ()
    reward = float(later[-1] if later else ends.rewards[row])
    return (reward > 0) - (reward < 0)


def result_metrics(result: int | None) -> dict[str, float]:
    """A game that reached a time limit counts as drawn."""
    return {WINS: float(result == 1), DRAWS: float(not result), LOSSES: float(result == -1)}
