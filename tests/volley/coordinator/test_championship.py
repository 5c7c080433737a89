"""The matches that choose the best policy of self-play. A policy here is only its version."""

import random
from dataclasses import replace

import pytest

from actors.envs.interface import GameResult
from actors.evaluator import EvaluationResult
from tests.volley.coordinator.samples import Clock, played
from volley.config.schema import EvaluationSettings
from volley.coordinator.self_play.championship import Championship
from volley.weights.ray_actor import PublishedPolicy
from volley_core.errors import EnvError


def policy(version):
    return PublishedPolicy(version, str(version).encode())


class League:
    """Plays the evaluator's part. `chance(one, other)` is that of a win, and there are no draws."""

    def __init__(self, chance, seconds_a_game=0.0, seed=0, missing=(), **settings):
        self.chance, self.seconds_a_game, self.random = chance, seconds_a_game, random.Random(seed)
        self.clock, self.crowned, self.games, self.match, self.error = Clock(), [], 0, None, None

        def read(version):
            return None if version in missing else policy(version).data

        self.championship = Championship(
            "game", EvaluationSettings(**settings), self, self.crown, read, self.clock, 2
        )

    def crown(self, winner):
        self.crowned.append(winner.version)
        return winner

    def play_match(self, own, rival, games):
        self.match = int(own), int(rival), games, self.clock() + games * self.seconds_a_game

    def poll(self, awaited):
        if self.error:
            raise self.error
        own, rival, games, over_at = self.match
        if self.clock() < over_at:
            self.clock.now = min(over_at, self.clock() + 5)
            return None
        results = [1 if self.random.random() < self.chance(own, rival) else -1 for _ in range(games)]
        episodes = tuple(replace(played(each), game=GameResult(0, 0, each)) for each in results)
        self.games += games
        return EvaluationResult(own, episodes, games * self.seconds_a_game, rival=rival)

    def challenge(self, version, after_seconds=15):
        self.clock.now += after_seconds
        self.championship.poll(policy(version))
        while self.championship.is_playing:
            self.championship.poll(policy(version))

    def end(self, last, snapshots, give_up=lambda: False):
        self.championship.final(policy(last), snapshots, 1000, give_up)
        self.championship.conclude(policy(last))
        return self.crowned[-1]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("volley.coordinator.self_play.championship.POLL_SECONDS", 0)


def peaking_at(peak):
    return lambda one, other: 1 / (1 + 10 ** ((abs(one - peak) - abs(other - peak)) / 4))


@pytest.mark.parametrize("peak", [3, 17, 31])
@pytest.mark.parametrize("seed", range(3))
def test_the_strongest_snapshot_or_the_last_policy_wins_the_final(peak, seed):
    league = League(peaking_at(peak), seed=seed)
    assert league.end(31, range(1, 31)) == peak
    assert league.games < 10_000, "a round robin of 20 games a match has 9,300"


def test_an_old_snapshot_that_alone_beats_the_last_policy_is_found():
    def chance(one, other):
        return 0.5 if {one, other} != {2, 21} else 0.7 if one == 2 else 0.3

    assert League(chance).end(21, range(1, 21)) != 21


def test_of_policies_that_beat_each_other_in_a_circle_the_least_beaten_wins():
    chances = {(1, 2): 0.95, (2, 3): 0.95, (3, 1): 0.65}
    league = League(lambda one, other: chances.get((one, other)) or 1 - chances[other, one])
    assert league.end(3, [1, 2]) == 1


def test_a_challenger_replaces_the_best_unless_it_is_behind():
    league = League(peaking_at(5))
    league.challenge(1, after_seconds=14)
    assert not league.crowned
    for version in (2, 5, 9):
        league.challenge(version)
    assert league.crowned == [2, 5]


@pytest.mark.parametrize(
    ("resumed", "challenged", "best"), [(False, False, 9), (False, True, 5), (True, False, 5)]
)
def test_after_a_signal_the_last_policy_is_the_best_only_if_no_match_has_chosen_one(
    resumed, challenged, best
):
    league = League(peaking_at(5))
    if resumed:
        league.championship.take_best(league.crown(policy(5)))
    else:
        league.challenge(5)
    if challenged:
        league.challenge(8)
    games = league.games
    assert (league.end(9, [1, 2], give_up=lambda: True), league.games) == (best, games)


def test_dear_games_take_a_bounded_time(caplog):
    league = League(lambda *_: 0.5, seconds_a_game=2)
    league.challenge(1)
    league.challenge(2)
    league.challenge(3, after_seconds=300)
    assert league.games == 20, "40 s of play are 5% of two cores for 400 s"
    began = league.clock()
    league.end(50, range(1, 50))
    assert league.clock() - began <= 60 and league.games == 40 and not caplog.text


def test_the_best_stays_if_there_is_no_time_for_one_match(caplog):
    league = League(peaking_at(9), seconds_a_game=4)
    league.championship.take_best(league.crown(policy(5)))
    assert league.end(9, [1]) == 5
    assert "final_timeout_seconds" in caplog.text


def test_a_missing_snapshot_is_passed_over():
    assert League(peaking_at(2), missing=[2]).end(4, [2, 3]) == 3


@pytest.mark.parametrize("settings", [{"episodes": 0}, {}], ids=["turned off", "failing"])
def test_without_an_evaluator_the_newest_policy_is_the_best(settings, caplog):
    league = League(peaking_at(1), **settings)
    league.error = EnvError("It cannot start.")
    for version in (1, 2, 3):
        league.challenge(version, after_seconds=1000)
    league.end(4, [1, 2])
    assert league.crowned == [1, 2, 3, 4]
    assert caplog.text.count("It cannot start.") == (not settings)
