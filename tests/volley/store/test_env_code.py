import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec

from actors.envs.settings import EnvSettings
from volley.store.env_code import env_code


def code_checksum(name, **settings):
    return env_code(EnvSettings(name=name, **settings)).checksum


@pytest.mark.parametrize(
    ("file", "text", "counts"),
    [
        ("game.py", "import json, rules\nPRIZE = 2", True),
        ("rules.py", "COST = 2", True),
        ("game.py", "# The game.\r\nimport json,rules\r\n\r\nPRIZE=1\r\n", False),
        ("parts/costs.py", "STEP = 2", True),
        ("plot.py", "print(2)", False),
        ("game.py", 'import json, rules\nPRIZE = 1\nif __name__ == "__main__": train(limit=2)', False),
    ],
)
def test_only_an_edit_of_the_code_that_runs_counts(tmp_path, file, text, counts):
    (tmp_path / "game.py").write_text("import json, rules\nPRIZE = 1")
    (tmp_path / "rules.py").write_text("from parts import costs\nimport game")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "costs.py").write_text("STEP = 1")
    before = code_checksum(env := f"{tmp_path}/game.py:Game")
    (tmp_path / file).write_text(text)
    assert (code_checksum(env) != before) == counts


@pytest.mark.parametrize(("file", "counts"), [("Managed/Assembly-CSharp.dll", True), ("Player.log", False)])
def test_a_unity_build_changes_with_its_scripts(tmp_path, file, counts):
    (managed := tmp_path / "Game_Data" / "Managed").mkdir(parents=True)
    (managed / "Assembly-CSharp.dll").write_bytes(b"first")
    before = code_checksum(env := str(tmp_path / "Game.x86_64"))
    (managed.parent / file).write_bytes(b"second")
    assert (code_checksum(env) != before) == counts


@pytest.mark.parametrize("env", ["Pendulum-v1", "reacher", "gone.py:Game", "package.module:Game"])
def test_other_environments_have_none(env):
    assert code_checksum(env) is None


@pytest.mark.parametrize("env", ["my_maze.envs:Maze", "my_maze:Maze-v0", "Maze-v0"])
@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize(("file", "counts"), [("prizes.py", True), ("train.py", False)])
def test_an_edit_in_the_users_own_package_counts(tmp_path, monkeypatch, env, installed, file, counts):
    (package := tmp_path / "my_maze").mkdir()
    (package / "__init__.py").write_text("register('Maze-v0', entry_point='my_maze.envs:Maze')")
    (package / "envs.py").write_text("from .prizes import PRIZE")
    (package / "prizes.py").write_text("PRIZE = 1")
    monkeypatch.setitem(gymnasium.registry, "Maze-v0", EnvSpec("Maze-v0", "my_maze.envs:Maze"))
    if installed:
        monkeypatch.syspath_prepend(tmp_path)
    else:
        monkeypatch.chdir(tmp_path)
    before = code_checksum(env)
    (package / file).write_text("PRIZE = 2")
    assert (code_checksum(env) != before) == counts


@pytest.mark.parametrize(
    "env",
    ["Pendulum-v1", "gymnasium.envs:Pendulum-v1", "__main__:Maze", "missing:Maze", "functools:<object>"],
)
def test_libraries_and_scripts_have_no_checksum(env):
    assert code_checksum(env) is None


@pytest.mark.parametrize(
    ("file", "counts"),
    [("prizes.yaml", True), ("level.json", True), ("log.csv", False), ("other.json", False)],
)
def test_a_data_file_counts_if_the_code_or_an_argument_names_it(tmp_path, file, counts):
    (tmp_path / "game.py").write_text("PRIZES, LOG = HERE / 'prizes.yaml', HERE / 'log.csv'")
    for each in ("prizes.yaml", "level.json", "log.csv", "other.json"):
        (tmp_path / each).write_text("1")
    env, kwargs = f"{tmp_path}/game.py:Game", {"level": str(tmp_path / "level.json")}
    before = code_checksum(env, kwargs=kwargs)
    (tmp_path / file).write_text("2")
    assert (code_checksum(env, kwargs=kwargs) != before) == counts


@pytest.mark.parametrize(
    "writing",
    [
        "json.dump(prizes, open('out.json', 'w'))",
        "(Path(prizes['folder']) / 'out.json').write_text(str(prizes))",
        "OUT = os.path.join(HERE, 'out.json'); Path(OUT).open(mode='ab')",
        "def __init__(self, out='out.json'): self.file = Path(out); numpy.save(self.file, prizes)",
        "def __init__(self, *, log=None): self.a, self.b = log or 'out.json', prizes; open(self.a, 'a')",
    ],
)
def test_a_data_file_that_the_environment_writes_does_not_count(tmp_path, writing):
    (tmp_path / "game.py").write_text(f"prizes = json.load(open('prizes.json'))\n{writing}")
    env, kwargs = f"{tmp_path}/game.py:Game", {"log": "given.json"} if "log" in writing else {}
    before = code_checksum(env, kwargs=kwargs)
    for each in ("out.json", "given.json"):
        (tmp_path / each).write_text("1")
    assert code_checksum(env, kwargs=kwargs) == before
    (tmp_path / "prizes.json").write_text("1")
    assert code_checksum(env, kwargs=kwargs) != before


def test_the_checksum_is_the_same_from_any_folder(tmp_path, monkeypatch):
    for each in ("game.py", "level.json"):
        (tmp_path / each).write_text("1")
    before = code_checksum(env := f"{tmp_path}/game.py:Game", kwargs={"level": "level.json"})
    monkeypatch.chdir(tmp_path)
    assert code_checksum(env, kwargs={"level": "level.json"}) == before


SCRIPT = """
import numpy, volley
PRIZE, STEPS = 1, 5
LIMIT = 1000
def reward(): return numpy.float32(PRIZE)
class Game:
    def step(self, action): return reward() * action
def main():
    def make(): return Game()
    return volley.train(lambda: Game(), max_transitions=LIMIT, callback=lambda status: status.workers==2)
action = main().policy().act(0)
"""


@pytest.mark.parametrize("env", ["__main__:Game", "__main__:<lambda>", "__main__:main.<locals>.make"])
@pytest.mark.parametrize(("old", "counts"), [("1, 5", True), ("32", True), ("1000", False), ("=2", False)])
def test_of_the_running_script_only_what_the_environment_uses_counts(tmp_path, monkeypatch, env, old, counts):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(script)))
    before = code_checksum(env)
    script.write_text(SCRIPT.replace(old, f"{old}0"))
    assert (code_checksum(env) != before) == counts


@pytest.mark.parametrize("order", [1, -1])
def test_a_scripts_class_may_be_named_by_its_file_in_a_resume(tmp_path, monkeypatch, order):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(script)))
    first, then = ["__main__:Game", f"{script}:Game"][::order]
    assert env_code(EnvSettings(name=then), first).checksum == code_checksum(first)


def test_an_environment_in_a_clone_of_volley_does_not_change_with_volley():
    files = env_code(EnvSettings(name="tests.actors.envs.test_plain_observations:Board")).files
    root = Path(__file__).parents[3]
    assert {file.relative_to(root).parts[0] for file in files} == {"tests"}
