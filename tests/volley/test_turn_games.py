"""Games of turns in the commands: bots, recordings, videos and learning."""

from functools import partial

from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe
from PIL import Image

import volley as api
from actors.recordings.file import decode
from benchmarks.board_games import perfect, two_ahead
from tests.in_process import LocalRun
from tests.turn_games import Nim
from volley_core.policy.policy import Policy


def leave_fours(observation, env, agent):
    assert isinstance(env, Nim) and (env.agent_selection, env.sticks) == (agent, observation["observation"])
    return env.sticks % 4 or 1


def test_a_bot_plays_its_turns_with_the_games_own_observation_and_object():
    played = api.evaluate(leave_fours, Nim, opponent=leave_fours, episodes=6, scenes=2, opening_moves=0)
    assert (played.wins, played.losses, played.lengths.count(3)) == (3, 3, 3)


def test_a_recording_has_each_players_turns_and_its_result(tmp_path):
    api.record(Nim, leave_fours, file := tmp_path / "nim.arrow", episodes=1)
    recording = decode(file.name, file.read_bytes())
    turns = recording.steps[recording.steps["end"] == 0]
    assert turns["observation"].argmax(1).tolist() == [10, 7, 3, 8, 4]
    assert turns["reward"].tolist() == [0, 0, 1, 0, -1]


def test_a_video_shows_every_move_and_the_final_position(tmp_path):
    api.evaluate(leave_fours, Nim, episodes=1, video=tmp_path / "nim.gif")
    with Image.open(tmp_path / "nim.gif") as video:
        shown = [video.seek(index) or video.convert("L").getpixel((0, 0)) for index in range(video.n_frames)]
    assert shown == [20 * sticks for sticks in (10, 8, 7, 4, 3, 0)]


def test_the_benchmarks_bots_are_as_strong_as_they_claim():
    assert api.evaluate(perfect, tictactoe.raw_env, opponent="random", episodes=60).losses == 0
    game = connect_four.raw_env()
    game.reset()
    for column in (0, 6, 1, 6, 2):
        game.step(column)
    assert two_ahead(game.last()[0]) == 3
    game.step(6)
    assert two_ahead(game.last()[0]) == 3


def test_both_sides_learn_nim_from_each_other_with_memory():
    game = partial(Nim, sticks=6)
    settings = {"memory": True, "sequence_length": 4, "warmup": 300, "min_samples_per_insert": 4}
    settings |= {"actor_hidden": 32, "critic_hidden": 32, "batch_size": 32, "atoms": 16}
    with LocalRun(game, settings | {"compile": "off", "scenes": 8}) as run:
        policy = Policy.decode(run.train(768).hub.policy)
    played = api.evaluate(policy, game, opponent=leave_fours, episodes=2, sample=False, opening_moves=0)
    assert played.wins == 1
