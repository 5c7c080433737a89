"""Games against opponents, without Ray: who has won, how games open, and what a run plans and keeps."""

import json
import random
from dataclasses import replace
from typing import ClassVar

import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import volley as api
from actors.controller import Controller
from actors.envs.interface import Launch
from actors.evaluator import EvaluationRequest, Evaluator
from actors.games import Pairing
from actors.opponents import result_of
from actors.rollout import Rollout
from actors.self_play import SelfPlayEnv
from tests.in_process import LocalRun
from tests.plans import make_plan
from tests.policies import constant_policy
from tests.support import ROOT, volley
from tests.turn_games import Nim, Poker
from tests.two_behaviours import DriverAndPicker
from tests.volley.planning.test_plan import KnownPlatform, plan
from tests.volley.planning.test_resuming_behaviours import begin, resume
from volley.config.flags import user_overrides
from volley.planning.planner import RunRequest, plan_run
from volley.store.kept_opponents import keep_opponent
from volley.store.layout import RunFolder
from volley_core.policy import policy_format
from volley_core.policy.policy import Policy

NIM = f"{ROOT}/tests/turn_games.py:Nim"
HERE = f"{ROOT}/tests/volley/test_opponents.py"
LONG = {"kwargs": {"sticks": 26}}


class Rounds(ParallelEnv):
    """Pays `ann` and `bob` what its script says. There is nothing to see."""

    metadata: ClassVar = {"name": "rounds"}
    possible_agents = ("ann", "bob")

    def __init__(self, ann, bob, terminates=True):
        self.script, self.terminates = list(zip(ann, bob, strict=True)), terminates

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.left = list(self.possible_agents), list(self.script)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        rewards = dict(zip(self.agents, self.left.pop(0), strict=True))
        ends = [
            dict.fromkeys(rewards, not self.left and kind) for kind in (self.terminates, not self.terminates)
        ]
        self.agents = self.agents if self.left else []
        return dict.fromkeys(rewards, 0), rewards, *ends, {}


def takes_one(observation):
    return 1


def takes_four(observation):
    return 4


def perfect(observation):
    return observation["observation"] % 4 or 1


def untrained(env, seed=0, **settings):
    with LocalRun(env, {"actor_hidden": 8, "critic_hidden": 8, "seed": seed, **settings}) as run:
        return Policy.decode(run.hub.policy)


@pytest.fixture(scope="module")
def nim_policy():
    return untrained(NIM, **LONG)


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ({"ann": [0, 1], "bob": [0, -1]}, 1),
        ({"ann": [0, 0], "bob": [0, 1]}, -1),
        ({"ann": [1, 0], "bob": [-1, 0]}, 1),
        ({"ann": [-1, -1, 1], "bob": [1, 1, -1]}, -1),
        ({"ann": [0, 0.5], "bob": [0, 0.5]}, 0),
        ({"ann": [0.1, 0.2], "bob": [0.3, 0]}, 0),
        ({"ann": [0, 1], "bob": [0, -1], "terminates": False}, None),
    ],
    ids=["plain", "loser gets 0", "paid early", "points", "shared prize", "rounding", "time limit"],
)
def test_the_team_with_the_highest_return_wins(script, result):
    with make_plan(lambda: Rounds(**script), []).source.open(Launch(0)) as env:
        for team, sign in ((0, 1), (1, -1)):
            against = SelfPlayEnv(env, Pairing(1, team, {"rounds": None}))
            rollout = Rollout(against, lambda spec: Controller.of(spec, None))
            [episode] = [each for _ in script["ann"] for each in rollout.advance(rollout.choose())]
            assert episode.game.result == (result and sign * result)


def test_each_game_of_turns_has_one_learner_whenever_the_pairing_changes():
    with make_plan(Nim, []).source.with_scenes(3).open(Launch(0)) as env:
        against = SelfPlayEnv(env, Pairing(0, None, {"nim": None}))
        rollout, episodes = Rollout(against, lambda spec: Controller.of(spec, None)), []
        for number in range(1, 400):
            against.pairing = Pairing(number, None, {"nim": None}, seed=number)
            episodes += rollout.advance(rollout.choose())
    assert all(each.agents == (each.game.team,) and each.returns == (each.game.result,) for each in episodes)
    assert (
        len(episodes) > 3 * 400 / 10 and 0.3 < sum(each.game.team for each in episodes) / len(episodes) < 0.7
    )


def test_a_game_that_is_won_without_a_move_counts():
    games = api.evaluate(lambda _: Poker.CALL, Poker, opponent=lambda _: Poker.FOLD, episodes=20)
    assert (games.wins, games.scores, games.metrics["wins"]) == (20, [1] * 20, 1)


@pytest.mark.parametrize(("moves", "is_varied"), [(None, True), (0, False)])
def test_only_the_bots_openings_are_random_where_games_would_repeat(moves, is_varied):
    games = []

    class Watched(Nim):
        def deal(self):
            super().deal()
            games.append([])

        def move(self, mover, action):
            games[-1].append(action)
            return super().move(mover, action)

    played = api.evaluate(perfect, Watched, opponent=takes_one, episodes=100, opening_moves=moves, **LONG)
    assert (len({tuple(each) for each in games[-100:] if sum(each) == 26}) > 10) == is_varied
    # The first player can always win, which it would not if its own moves were forced.
    assert played.scores[:50] == [1] * 50


@pytest.mark.parametrize("varies", ["the bot", "the deal", "too short"])
def test_a_game_that_varies_by_itself_or_is_short_has_no_random_moves(varies, caplog):
    class Dealt(Nim):
        def deal(self):
            self.sticks = 24 + 4 * self.random.integers(-2, 1) if varies == "the deal" else self.most

    def opponent(observation):
        """Perfect, so as the second player it always wins."""
        left = observation["observation"]
        return left % 4 or (chance.randint(1, 3) if varies == "the bot" else 1)

    chance, sticks = random.Random(0), 4 if varies == "too short" else 24
    caplog.set_level("INFO", "volley")
    played = api.evaluate(perfect, Dealt, opponent=opponent, episodes=60, kwargs={"sticks": sticks})
    assert (played.wins, played.losses) == (30, 30) and "random" not in caplog.text


def test_a_policy_neither_wins_nor_loses_by_the_openings_that_it_is_given(nim_policy):
    played = api.evaluate(nim_policy, Nim, opponent=nim_policy, episodes=100, **LONG)
    assert (played.draws, played.mean_score) == (100, 0) and len(set(played.lengths)) > 1


def evaluated(env, request, **settings):
    found = make_plan(env, user_overrides(None, settings, "the test"))
    with found.source.with_scenes(3).open(Launch(0)) as opened:
        *_, result = Evaluator(next(iter(request.policies))).steps(opened, request)
    return result


def test_an_evaluation_plays_each_side_against_each_opponent_equally_often(nim_policy):
    opponents = plan(NIM, opponents=["random", f"{HERE}:perfect"], **LONG).opponents.values()
    request = EvaluationRequest({"nim": policy_format.encode(nim_policy)}, 50, opponents=tuple(opponents))
    result = evaluated(NIM, request, **LONG)
    assert [each.game.team for each in result.episodes] == ([0] * 13 + [1] * 13) * 2
    shares = [result.metrics[f"wins/{name}"].value for name in ("random", "test_opponents.py:perfect")]
    assert result.metrics["wins"].value == pytest.approx(sum(shares) / 2) and shares[0] > shares[1]


def test_a_match_compares_two_policies_of_a_behaviour_that_has_only_one_side():
    class Guess(Rounds):
        """Ann wins by pushing forwards, and has another behaviour than Bob."""

        def observation_space(self, agent):
            return spaces.Discrete(4)

        def action_space(self, agent):
            return spaces.Box(-1, 1, (2,)) if agent == "ann" else spaces.Discrete(2)

        def step(self, actions):
            self.left = [(actions["ann"][0], 0)]
            return super().step(actions)

    def make():
        return Guess([0], [0])

    def choosing(forwards):
        return policy_format.encode(constant_policy(forwards - 0.5, version=forwards))

    for own, rival, expected in ((1, 0, 1), (0, 1, -1)):
        result = evaluated(make, EvaluationRequest({"ann": choosing(own)}, 6, rival=choosing(rival)))
        assert (result.rival, list(map(result_of, result.episodes))) == (rival, [expected] * 6)


def test_a_plan_has_its_opponents_by_any_name_and_knows_which_need_openings(
    nim_policy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    nim_policy.save("old.safetensors")
    given = {"opponent": ["random", "old.safetensors", perfect, lambda _: 1, lambda _: 1], **LONG}
    [made] = plan_run(RunRequest(NIM, user_overrides(None, given, "the test")), KnownPlatform()).behaviours
    assert made.config.run.opponents[:2] == ("random", str(tmp_path / "old.safetensors"))
    assert [bool(each.opening_moves) for each in made.opponents.values()] == [False, True, True, True, True]
    assert made.config.evaluation.episodes == 50


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"opponents": "random"}, "finds no team to play"),
        (NIM, {"opponents": "missing.safetensors"}, "does not exist"),
        (NIM, {"opponents": f"{HERE}:perfekt"}, "Did you mean 'perfect'"),
        (NIM, {"opponents": f"{HERE}:takes_four"}, "takes_four returned 4"),
        (NIM, {"opponents": "__main__:act"}, "give it again"),
        (NIM, {"opponents": "random", "agents": "independent"}, "--agents shared"),
    ],
)
def test_an_opponent_that_cannot_play_is_refused_before_ray_starts(env, settings, message):
    with pytest.raises(api.InputError, match=message):
        plan(env, platform := KnownPlatform(), **settings)
    assert platform.settings is None


def test_a_policy_for_another_game_is_refused_as_an_opponent(nim_policy, tmp_path):
    nim_policy.save(tmp_path / "nim.safetensors")
    with pytest.raises(api.InputError, match="The opponent does not fit"):
        plan(Poker, opponents=tmp_path / "nim.safetensors")


def test_a_behaviour_that_only_opponents_play_is_not_trained(tmp_path):
    env, own = f"{ROOT}/tests/two_behaviours.py:DriverAndPicker", {"picker": {"opponents": "random"}}
    made = plan_run(RunRequest(env, user_overrides(None, {"behaviours": own}, "the test")), KnownPlatform())
    assert (made.owner, len(made.behaviours), made.opposing) == ("picker", 1, {"driver"})
    folder = begin(env, tmp_path / "run", behaviours=own)
    replace(untrained(DriverAndPicker), environment="picker").save(folder / "policy.safetensors")
    assert {name: list(each.opponents) for name, each in resume(folder).items()} == {"picker": ["random"]}


def test_a_resume_and_eval_meet_the_runs_copy_of_a_policy(nim_policy, tmp_path):
    nim_policy.save(file := tmp_path / "old.safetensors")
    folder = begin(NIM, tmp_path / "run", opponents=file, **LONG)
    before = resume(folder)["nim"].opponents
    keep_opponent(str(file), before[str(file)], RunFolder(folder))
    file.rename(folder / "policy.safetensors")
    assert resume(folder)["nim"].opponents.keys() == {str(file)}
    assert api.evaluate(folder).draws == 10
    assert api.evaluate(folder, opponent=perfect, opening_moves=0).losses == 10


def test_a_run_from_one_that_was_scored_by_wins_keeps_that_only_with_an_opponent(nim_policy, tmp_path):
    folder = begin(NIM, tmp_path / "run", opponents="random", metric="wins", **LONG)
    nim_policy.save(folder / "policy.safetensors")
    assert plan(NIM, init=folder, self_play={"enabled": True}).config.score.metric is None
    assert plan(NIM, init=folder, opponents="random").config.score.metric == "wins"


def test_eval_takes_its_policy_as_record_does():
    found = json.loads(volley("eval", NIM, "--policy", "random", "--opponent", "random", "--json").stdout)
    assert found["wins"] + found["losses"] == 10
