"""Decides, for each worker, which team learns and whom it plays."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from actors.episodes import Episode
from actors.games import FixedOpponent, Opening, Pairing, Player
from volley.coordinator.roles.behaviour_roles import BehaviourRoles
from volley.coordinator.self_play.pool import Pool

LONGEST_PAIRING_SECONDS = 10.0
"""A team whose agents are away makes no transitions, and must not keep its turn for that."""
REMEMBERED_PAIRINGS = 100_000


@dataclass(frozen=True)
class Contestant:
    """What the matchmaker needs of a behaviour that is in self-play, or has fixed opponents."""

    teams: Sequence[int]
    pool: Pool | None
    roles: BehaviourRoles
    opponents: Sequence[FixedOpponent]
    swap_transitions: int
    is_unity: bool


class Matchmaker:
    """Draws each worker's pairings, and updates the Elo ratings from the games that are played in them.

    Teams and opponents are drawn at random, because taking turns could fall into step with the episodes.
    """

    def __init__(
        self, behaviours: Sequence[Contestant], seed: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._behaviours = {each.roles.name: each for each in behaviours}
        self._random, self._clock = random.Random(seed), clock
        self._swap_transitions = min(each.swap_transitions for each in behaviours)
        sides = {tuple(each.teams) for each in behaviours}
        self._games_draw_teams = len(sides) == 1 and len(sides.pop()) > 1 and not behaviours[0].is_unity
        """Then a window of scores holds as many games of each side."""
        self._paired_at: dict[int, tuple[int, float]] = {}
        """Each worker's transitions, and the time."""
        self._drawn = 0
        self._opponent_elo: dict[int, float] = {}
        """By the pairing's number. A policy that plays itself learns nothing about its rating."""

    def is_due(self, worker: int) -> bool:
        transitions, at = self._paired_at[worker]
        made = self._transitions(worker) - transitions
        return made >= self._swap_transitions or self._clock() >= at + LONGEST_PAIRING_SECONDS

    def pair(self, worker: int) -> Pairing:
        behaviours = self._behaviours.values()
        learning = [each for each in behaviours if each.roles.learns] or behaviours
        team = self._random.choice(sorted({team for each in learning for team in each.teams}))
        self._drawn += 1
        self._opponent_elo.pop(self._drawn - REMEMBERED_PAIRINGS, None)
        self._paired_at[worker] = self._transitions(worker), self._clock()
        chance, seed = self._random.random(), self._random.getrandbits(31)
        pairing = Pairing(self._drawn, None if self._games_draw_teams else team, {}, seed=seed)
        learner = self._random.choice([each for each in learning if team in each.teams])
        if (fixed := self._fixed_opponent(learner, chance)) is None:
            return replace(pairing, opponents=self._own_policies(team, chance))
        opening = Opening(range(fixed.opening_moves + 1)) if fixed.opening_moves else None
        return replace(pairing, opponents=fixed.players, fixed=True, opening=opening)

    def rate(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            game, own = episode.game, self._behaviours.get(episode.behaviour)
            if game and own and own.pool and (elo := self._opponent_elo.get(game.pairing)) is not None:
                own.pool.add_game(game, elo, own.teams)

    def _fixed_opponent(self, learner: Contestant, chance: float) -> FixedOpponent | None:
        """In self-play each is as likely as one of the pool's snapshots, and never leaves it."""
        if (pool := learner.pool) is None:
            return self._random.choice(learner.opponents)
        if not learner.opponents or chance < pool.settings.newest_share:
            return None
        return self._random.choice([*learner.opponents, *[None] * len(pool.snapshots)])

    def _own_policies(self, team: int, chance: float) -> dict[str, Player]:
        """The newest policy or a snapshot for each behaviour in self-play. It notes their rating."""
        opponents: dict[str, Player] = {}
        ratings = []
        for name, each in self._behaviours.items():
            if (pool := each.pool) is None:
                continue
            newest, elo = each.roles.policy, None
            if pool.snapshots and (newest is None or chance >= pool.settings.newest_share):
                snapshot = self._random.choice(pool.snapshots)
                opponents[name], elo = snapshot.policy, snapshot.elo
            else:
                opponents[name] = newest.data if newest else None
                elo = None if team in each.teams else pool.elo
            if set(each.teams) != {team}:
                ratings.append(elo)
        if None not in ratings:
            self._opponent_elo[self._drawn] = statistics.fmean(elo for elo in ratings if elo is not None)
        return opponents

    def _transitions(self, worker: int) -> int:
        reports = (each.roles.counters.workers.get(worker) for each in self._behaviours.values())
        return sum(report.transitions for report in reports if report is not None)
