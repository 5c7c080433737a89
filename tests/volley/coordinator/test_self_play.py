"""The pool of opponents, its ratings, and who is paired with whom."""

import math
import random
import statistics
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from actors.envs.interface import GameResult
from actors.games import FixedOpponent, Opening
from tests.volley.coordinator.samples import Clock, played, worker_report
from tests.volley.planning.test_plan import write_tennis_policy
from volley.config.schema import SelfPlaySettings
from volley.coordinator.roles.counters import Counters
from volley.coordinator.self_play.matchmaker import LONGEST_PAIRING_SECONDS, Contestant, Matchmaker
from volley.coordinator.self_play.pool import Pool
from volley.store.layout import RunFolder


def pool(start=None, folder=None, **settings):
    return Pool(SelfPlaySettings(**settings), start, folder, transitions=0)


def rate(own, result, opponent_elo, team=0, teams=(0,)):
    own.add_game(GameResult(1, team, result), opponent_elo, teams)


def game(behaviour, pairing, result, team=0):
    return replace(played(1), behaviour=behaviour, game=GameResult(pairing.number, team, result))


def contestant(name, teams, snapshots=(), opponents=(), is_unity=True, **settings):
    """Its policies are just labels. `snapshots` are their ratings."""
    own = pool(**settings)
    for number, elo in enumerate(snapshots):
        own.elo = elo
        own.add(number, f"{name} {number}", 0)
    roles = SimpleNamespace(
        name=name, learns=True, policy=SimpleNamespace(data=f"{name} newest"), counters=Counters()
    )
    return Contestant(teams, own, roles, opponents, own.settings.swap_transitions, is_unity)


@pytest.mark.parametrize("share", [0.25, 0.5, 0.9])
def test_a_rating_settles_where_elos_formula_puts_it(share):
    own, chance, ratings = pool(), random.Random(0), []
    for _ in range(10_000):
        rate(own, 1 if chance.random() < share else -1, 1000)
        ratings.append(own.elo)
    assert statistics.fmean(ratings[2000:]) == pytest.approx(
        1000 + 400 * math.log10(share / (1 - share)), abs=15
    )


def test_a_draw_moves_a_rating_towards_the_opponents():
    own = pool()
    rate(own, 0, 1200)
    assert own.elo == 1200
    rate(own, 0, 1600)
    assert own.elo == pytest.approx(1200 + 8 * (0.5 - 1 / 11))


def test_a_rating_does_not_follow_the_side_that_is_played():
    """Whoever moves first wins nine games in ten, and the sides change only after 300."""
    own, ratings = pool(), []
    for number in range(3000):
        team = number // 300 % 2
        rate(own, 1 if (number % 10 == 0) == team else -1, 1200, team, teams=(0, 1))
        ratings.append(own.elo)
    assert own.rated_games == 3000 and max(abs(elo - 1200) for elo in ratings) < 10


def test_a_game_that_reaches_a_time_limit_is_not_rated():
    rate(own := pool(), None, 1600)
    assert (own.elo, own.rated_games) == (1200, 0)


def test_snapshots_grow_further_apart_and_only_the_newest_stay():
    own, taken = pool(pool_size=3), []
    for transitions in range(1000, 200_001, 1000):
        if own.wants_snapshot(transitions):
            own.add(transitions, b"", transitions)
            taken.append(transitions)
    assert taken[:3] == [1000, 3000, 5000] and taken[-1] - taken[-2] == 10_000
    assert [snapshot.number for snapshot in own.snapshots] == taken[-3:]


def test_a_pool_is_restored_without_its_damaged_snapshots(tmp_path, caplog):
    folder, before = RunFolder(tmp_path), pool()
    folder.snapshot(1).parent.mkdir()
    for number in (1, 2, 3):
        write_tennis_policy(folder.snapshot(number))
        rate(before, 1, 1200)
        before.add(number, folder.snapshot(number).read_bytes(), 0)
    folder.snapshot(2).write_bytes(b"torn")
    after = pool(before.progress(), folder)
    assert (after.elo, after.rated_games) == (before.elo, 3)
    assert list(after.snapshots) == [before.snapshots[0], before.snapshots[2]]
    assert "policy-000002.safetensors is missing or damaged" in caplog.text


def test_both_teams_learn_against_the_newest_policy_and_the_whole_pool():
    matchmaker = Matchmaker([contestant("A", (0, 1), [1200, 1300], newest_share=0.2)], seed=0)
    drawn = Counter((each.team, each.opponents["A"]) for each in (matchmaker.pair(0) for _ in range(4000)))
    shares = {"A newest": 0.1, "A 0": 0.2, "A 1": 0.2}
    expected = {(team, name): 4000 * share for team in (0, 1) for name, share in shares.items()}
    assert drawn == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("has_pool", "share"), [(True, 1 / 8), (False, 1 / 2)])
def test_fixed_opponents_join_the_pool_or_play_every_game_and_are_not_rated(has_pool, share):
    fixed = [FixedOpponent("one", {"A": "one"}), FixedOpponent("other", {"A": "other"}, opening_moves=2)]
    own = contestant("A", (0, 1), [1200, 1300], fixed, is_unity=False)
    matchmaker = Matchmaker([own if has_pool else replace(own, pool=None)], seed=0)
    pairings = [each for each in (matchmaker.pair(0) for _ in range(4000)) if each.fixed]
    drawn = Counter((each.opponents["A"], each.opening, each.team) for each in pairings)
    expected = {("one", None, None): 4000 * share, ("other", Opening(range(3)), None): 4000 * share}
    assert drawn == pytest.approx(expected, rel=0.15)
    matchmaker.rate([game("A", each, 1, team) for each in pairings for team in (0, 1)])
    assert not own.pool.rated_games


@pytest.mark.parametrize(("newest_share", "change"), [(0, 8), (1, 0)])
def test_only_games_against_another_policy_are_rated(newest_share, change):
    own = contestant("A", (0, 1), [1200], newest_share=newest_share)
    matchmaker = Matchmaker([own], seed=0)
    matchmaker.rate([game("A", matchmaker.pair(0), 1, team) for team in (0, 1)])
    assert own.pool.elo == 1200 + change


def test_in_an_asymmetric_game_a_side_is_rated_against_the_other():
    striker, goalie = contestant("Striker", (0,), [1200]), contestant("Goalie", (1,), [1600])
    goalie.roles.learns = False
    matchmaker = Matchmaker([striker, goalie], seed=0)
    pairings = [matchmaker.pair(0) for _ in range(20)]
    assert {each.team for each in pairings} == {0}
    matchmaker.rate([game("Striker", pairings[0], 1)])
    assert (striker.pool.elo, goalie.pool.elo) == (pytest.approx(1200 + 8 * 10 / 11), 1600)


def test_a_pairing_ends_by_its_workers_transitions_or_by_the_clock():
    own, clock = contestant("A", (0, 1), swap_transitions=100), Clock()
    matchmaker = Matchmaker([own], seed=0, clock=clock)
    for worker in (0, 1):
        matchmaker.pair(worker)
        own.roles.counters.add_worker_report(worker, worker_report(99 + worker), 0)
    assert [matchmaker.is_due(worker) for worker in (0, 1)] == [False, True]
    matchmaker.pair(1)
    assert not matchmaker.is_due(1)
    clock.now += LONGEST_PAIRING_SECONDS
    assert matchmaker.is_due(0)


@pytest.mark.parametrize(("first", "warnings"), [(0, 1), (None, 1), (1, 0)])
def test_a_game_that_is_never_decided_is_pointed_out_once(caplog, first, warnings):
    own = pool()
    for result in (first, *[0] * 500):
        rate(own, result, 1200)
    assert caplog.text.count("were draws") == warnings
