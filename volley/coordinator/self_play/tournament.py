"""Finds the policy that no other one beats, with as few games as it can."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

FIRST_GAMES = 20
"""A match begins with so many games, and doubles for as long as it is open."""
SAFE_ERRORS, CLEAR_ERRORS = 2.0, 3.0
"""The standard errors by which the leader ends a match early, and by which a rival does."""
NEGLIGIBLE_LEAD = 0.02
"""As a share of the games."""


@dataclass
class _Score:
    """One policy's results against another."""

    games: int = 0
    decided: int = 0
    lead: int = 0
    """Its wins less its losses."""

    @property
    def errors(self) -> float:
        """Its lead in standard errors."""
        return self.lead / math.sqrt(self.decided or 1)

    @property
    def possible_lead(self) -> float:
        """The highest that its true lead may be, as a share of the games."""
        return (
            (self.lead + SAFE_ERRORS * math.sqrt(self.decided + 1)) / self.games if self.games else math.inf
        )


class Tournament:
    """The leader plays whichever rival may yet be ahead of it. One that beats it leads in its place.

    `versions` are in the order of preference, so the first leads at the start. A rival beats the leader if
    it is ahead by over `errors` standard errors when their match ends, which is after `most_games` at most.
    If the leaders beat each other in a circle, the one with the mildest defeat wins.
    """

    def __init__(self, versions: Sequence[int], most_games: int, errors: float) -> None:
        self._versions, self._most_games, self._errors = list(versions), most_games, errors
        self._leaders = [versions[0]]
        self._scores: dict[tuple[int, int], _Score] = defaultdict(_Score)
        self.games = 0
        self.is_decided = False
        """Whether it has stopped because no match was open."""

    @property
    def leader(self) -> int:
        return min(self._leaders, key=lambda each: max(self._defeats(each).values(), default=0.0))

    def next_match(self) -> tuple[int, int] | None:
        """The leader's next rival and the number of games, or None once it has won."""
        leader = self.leader
        scores = {rival: self._scores[rival, leader] for rival in self._versions if rival != leader}
        open_ = [
            rival
            for rival, score in scores.items()
            if score.games < self._most_games and score.possible_lead > NEGLIGIBLE_LEAD
        ]
        if not open_:
            return None
        played = scores[rival := max(open_, key=lambda each: scores[each].possible_lead)].games
        return rival, min(max(FIRST_GAMES, played), self._most_games - played)

    def add(self, rival: int, results: Sequence[int]) -> None:
        """Takes the leader's results: 1 for a win, 0 for a draw and -1 for a loss."""
        leader = self.leader
        for score, sign in ((self._scores[leader, rival], 1), (self._scores[rival, leader], -1)):
            score.games += len(results)
            score.decided += sum(map(abs, results))
            score.lead += sign * sum(results)
        self.games += len(results)
        self._promote(leader)

    def withdraw(self, rival: int) -> None:
        self._versions.remove(rival)

    def stop(self) -> None:
        """Ends all matches as they stand."""
        self.is_decided = self.next_match() is None
        leader, self._most_games = self.leader, 0
        self._promote(leader)

    def _promote(self, leader: int) -> None:
        defeats = self._defeats(leader)
        self._leaders += sorted(defeats.keys() - self._leaders, key=lambda rival: -defeats[rival])

    def _defeats(self, version: int) -> dict[int, float]:
        """The standard errors by which each rival has beaten it."""
        scores = {rival: self._scores[rival, version] for rival in self._versions}
        return {
            rival: score.errors
            for rival, score in scores.items()
            if score.errors > (self._errors if score.games >= self._most_games else CLEAR_ERRORS)
        }
