"""One behaviour's opponents in self-play, and its Elo rating against them."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from actors.envs.interface import GameResult
from volley.config.schema import SelfPlaySettings
from volley.store.checkpoints import PoolProgress
from volley.store.layout import RunFolder
from volley.store.policies import stored_policy

ELO_STEP = 8.0
"""K. The rating follows a change of skill within about 90 games, and wanders by about 25 points."""
UNDECIDED_GAMES = 200
"""The user is told if none of the first so many has a winner."""
WAITING_GAMES = 1000
"""The most games of one side that wait for the other's."""
LEAST_SNAPSHOT_TRANSITIONS, SNAPSHOT_SHARE = 2000, 0.05

log = logging.getLogger("volley")


@dataclass(frozen=True)
class Snapshot:
    """An earlier policy. Its rating never changes, so that ratings from different times can be compared."""

    number: int | None
    """None if it could not be saved."""
    elo: float
    policy: bytes


class Pool:
    """The newest snapshots, and the behaviour's Elo rating. A resume reads them from the `folder`."""

    def __init__(
        self, settings: SelfPlaySettings, start: PoolProgress | None, folder: RunFolder, transitions: int
    ) -> None:
        start = start or PoolProgress(settings.initial_elo)
        self.settings, self.elo, self.rated_games = settings, start.elo, start.rated_games
        self.snapshots: deque[Snapshot] = deque(maxlen=settings.pool_size)
        self._last_transitions = transitions
        self._undecided = 0 if start.rated_games == 0 else None
        """The games so far, until one has had a winner."""
        self._waiting: dict[int, deque[tuple[int, float]]] = defaultdict(lambda: deque(maxlen=WAITING_GAMES))
        """By team, the result and the opponent's rating of each game that has yet to be rated."""
        self.ratings = dict(start.snapshots)
        """Each snapshot's, by its number, also after it has left the pool."""
        for number, elo in start.snapshots[-settings.pool_size :]:
            if stored_policy(file := folder.snapshot(number)) is None:
                log.warning("%s is missing or damaged, so it leaves the pool of opponents.", file)
            else:
                self.snapshots.append(Snapshot(number, elo, file.read_bytes()))

    def add_game(self, game: GameResult, opponent_elo: float, teams: Sequence[int]) -> None:
        """Games are rated in sets, with one for each of the behaviour's `teams`.

        Otherwise the rating would rise while the policy plays the easier side, and fall on the other.
        """
        self._look_for_a_winner(game.result)
        if game.result is not None and game.team in teams:
            self._waiting[game.team].append((game.result, opponent_elo))
            if all(self._waiting[team] for team in teams):
                self._rate([self._waiting[team].popleft() for team in teams])

    def wants_snapshot(self, transitions: int) -> bool:
        by_default = max(LEAST_SNAPSHOT_TRANSITIONS, SNAPSHOT_SHARE * transitions)
        interval = self.settings.snapshot_transitions or by_default
        return not self.snapshots or transitions >= self._last_transitions + interval

    def add(self, number: int | None, policy: bytes, transitions: int) -> None:
        self.snapshots.append(Snapshot(number, self.elo, policy))
        self._last_transitions = transitions
        if number is not None:
            self.ratings[number] = self.elo

    def progress(self) -> PoolProgress:
        return PoolProgress(self.elo, self.rated_games, tuple(self.ratings.items()))

    def _rate(self, games: Sequence[tuple[int, float]]) -> None:
        surprises = [(result + 1) / 2 - 1 / (1 + 10 ** ((elo - self.elo) / 400)) for result, elo in games]
        self.elo += ELO_STEP * sum(surprises)
        self.rated_games += len(games)

    def _look_for_a_winner(self, result: int | None) -> None:
        self._undecided = None if result or self._undecided is None else self._undecided + 1
        if self._undecided == UNDECIDED_GAMES:
            log.warning(
                "All %d games so far were draws or reached a time limit, so neither the Elo rating nor "
                "matches can tell policies apart. A game is won only if it terminates: by the team with the "
                "highest return or, in Unity, with a positive last reward.",
                UNDECIDED_GAMES,
            )
