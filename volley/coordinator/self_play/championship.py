"""Chooses the best policy of self-play, by matches in the evaluator."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from actors.evaluator import EvaluationResult
from actors.opponents import result_of
from volley.config.schema import EvaluationSettings
from volley.coordinator.evaluation.schedule import MACHINE_SHARE, RETRY_SECONDS
from volley.coordinator.self_play.tournament import Tournament
from volley.weights.ray_actor import PublishedPolicy
from volley_core.errors import VolleyError

CHALLENGE_GAMES, FINAL_GAMES = 100, 400
"""The most between two policies."""
FINAL_ERRORS = 2.0
"""At the end, the standard errors by which a policy must beat the leader."""
CHALLENGE_SECONDS, FINAL_SHARE_OF_RUN = 10.0, 0.25
"""A challenge begins no more matches after this processor time. The final has as much, or this share."""

POLL_SECONDS = 0.02

log = logging.getLogger("volley")


class Referee(Protocol):
    """Plays matches somewhere else, as `volley.coordinator.roles.evaluator` does."""

    def play_match(self, policy: bytes, rival: bytes, games: int) -> None: ...

    def poll(self, awaited: bytes | None) -> EvaluationResult | None: ...


@dataclass
class _Contest:
    """A tournament under way."""

    tournament: Tournament
    policies: dict[int, bytes]
    """Those that have played so far, by version."""
    most_seconds: float
    rival: int | None = None
    cpu_seconds: float = 0.0


class Championship:
    """While the run trains, a newer policy challenges the best at times, and replaces it unless it is behind.

    At the end, the last policy, the best and all snapshots play a tournament. Until a first match has been
    played, the best is merely the latest challenger. `crown` is given each new best policy, and `read` gives
    a snapshot by its version. No failure of the evaluator gets past this class.
    """

    def __init__(
        self,
        behaviour: str,
        settings: EvaluationSettings,
        referee: Referee,
        crown: Callable[[PublishedPolicy], PublishedPolicy],
        read: Callable[[int], bytes | None],
        clock: Callable[[], float],
        cpus: float = math.inf,
    ) -> None:
        self._settings, self._referee, self._crown, self._read = settings, referee, crown, read
        self._behaviour, self._clock, self._cpus = behaviour, clock, cpus
        self._best: PublishedPolicy | None = None
        self._is_proven = False
        self._interval_seconds = settings.interval_seconds or math.inf
        self._due_at = clock() + self._interval_seconds
        self._contest: _Contest | None = None
        self._failing = False

    @property
    def is_playing(self) -> bool:
        return self._contest is not None

    def take_best(self, best: PublishedPolicy) -> None:
        """The one from before a resume."""
        self._best, self._is_proven = best, self._settings.episodes > 0

    def poll(self, challenger: PublishedPolicy | None) -> None:
        """Goes on with a challenge, or begins one if that is due."""
        if self._contest is not None:
            self._advance(self._contest)
        elif challenger is not None and self._clock() >= self._due_at:
            self._due_at = self._clock() + self._interval_seconds
            if self._best is None or not self._settings.episodes:
                self._offer(challenger)
            elif challenger.version > self._best.version:
                self._begin(challenger, (), CHALLENGE_GAMES, 0.0, CHALLENGE_SECONDS)

    def final(
        self, last: PublishedPolicy, snapshots: Sequence[int], run_seconds: float, give_up: Callable[[], bool]
    ) -> None:
        """Waits for the tournament, which replaces any challenge. `snapshots` are versions."""
        self.restart()
        timeout_seconds = self._settings.final_timeout_seconds
        if self._failing or not (self._settings.episodes and timeout_seconds) or give_up():
            return
        deadline = self._clock() + timeout_seconds
        seconds = min(timeout_seconds, max(CHALLENGE_SECONDS, FINAL_SHARE_OF_RUN * run_seconds))
        contest = self._begin(last, sorted(snapshots, reverse=True), FINAL_GAMES, FINAL_ERRORS, seconds)
        if self.is_playing:
            log.info("Choosing the best policy of %s by matches.", self._behaviour)
        while self.is_playing and not give_up() and self._clock() < deadline:
            self._advance(contest)
            time.sleep(POLL_SECONDS)
        if self.is_playing and contest.tournament.games:
            self._end(contest)
        elif self.is_playing and not give_up():
            log.warning("The last matches were left out: one needs over evaluation.final_timeout_seconds.")
        self.restart()
        if (tournament := contest.tournament).games:
            winner = "the last one" if tournament.leader == last.version else f"version {tournament.leader}"
            rest = "" if tournament.is_decided else " Time was too short to settle every match."
            log.info("After %s games, the best policy is %s.%s", f"{tournament.games:,}", winner, rest)

    def conclude(self, last: PublishedPolicy) -> None:
        """However the run ends, its last policy is the best unless a match has said otherwise."""
        if not self._is_proven:
            self._offer(last)

    def restart(self) -> None:
        """Forgets any match under way, because the evaluator has been closed or has other work."""
        self._contest = None

    def _begin(
        self, first: PublishedPolicy, others: Sequence[int], most_games: int, errors: float, seconds: float
    ) -> _Contest:
        policies = {each.version: each.data for each in (first, self._best) if each is not None}
        tournament = Tournament(list(dict.fromkeys([*policies, *others])), most_games, errors)
        self._contest = contest = _Contest(tournament, policies, seconds)
        self._play_next(contest)
        return contest

    def _advance(self, contest: _Contest) -> None:
        leader = contest.tournament.leader
        try:
            result = self._referee.poll(contest.policies[leader])
        except VolleyError as error:
            self._postpone(contest, error)
            return
        if (
            result is None
            or result.rival is None
            or (result.version, result.rival) != (leader, contest.rival)
        ):
            return
        self._is_proven, self._failing = True, False
        contest.cpu_seconds += result.cpu_seconds
        contest.tournament.add(result.rival, list(map(result_of, result.episodes)))
        self._play_next(contest)

    def _play_next(self, contest: _Contest) -> None:
        tournament = contest.tournament
        while contest.cpu_seconds < contest.most_seconds and (match := tournament.next_match()):
            rival, games = match
            if (data := self._policy(contest, rival)) is not None:
                contest.rival = rival
                self._referee.play_match(contest.policies[tournament.leader], data, games)
                return
            tournament.withdraw(rival)
        self._end(contest)

    def _policy(self, contest: _Contest, version: int) -> bytes | None:
        if version not in contest.policies and (data := self._read(version)) is not None:
            contest.policies[version] = data
        return contest.policies.get(version)

    def _end(self, contest: _Contest) -> None:
        contest.tournament.stop()
        winner, self._contest = contest.tournament.leader, None
        pause = contest.cpu_seconds / (MACHINE_SHARE * self._cpus) - contest.cpu_seconds
        self._due_at = self._clock() + max(self._interval_seconds, pause)
        self._offer(PublishedPolicy(winner, contest.policies[winner]))

    def _offer(self, policy: PublishedPolicy) -> None:
        if self._best is None or policy.version != self._best.version:
            self._best = self._crown(policy)

    def _postpone(self, contest: _Contest, error: VolleyError) -> None:
        if not self._failing:
            log.warning(
                "The evaluator failed, so no matches choose the best policy until it works. Set "
                "evaluation.episodes=0 to leave them out. %s",
                error,
            )
        if contest.tournament.games or not self._is_proven:
            self._end(contest)
        self._contest, self._failing = None, True
        self._due_at = self._clock() + max(self._interval_seconds, RETRY_SECONDS)
