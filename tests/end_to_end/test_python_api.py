import json
import subprocess
import sys

from tests.support import ROOT

SCRIPT = """
import json, pathlib, gymnasium, volley

def make():
    return gymnasium.make("Pendulum-v1", g=2.0)

small = dict(actor_hidden=[16], critic_hidden=[16], warmup=300, quiet=True, picture=False, run_dir="run")
small["evaluation"] = dict(episodes=0)
first = volley.train(make, max_transitions=3210, workers=2, shards=2, max_episode_steps=50, **small)
first = first.summary, set(first.episodes["length"].to_pylist())
pathlib.Path("run/notes.txt").write_text("mine")
pathlib.Path("run/logs/mine.log").write_text("mine")
seen = []
def learnt(status):
    seen.append(status)
    return status.updates
second = volley.train(make, overwrite=True, callback=learnt, **small)
volley.evaluate(second, make, episodes=1)
print(json.dumps([
    first[0].state, first[0].transitions, list(first[1]), second.state,
    second.summary.run_id != first[0].run_id,
    [status.state for status in seen if status.updates], len(second.episodes) == second.summary.episodes,
]))
"""


def python(code, folder):
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=600
    )


def test_train_takes_a_function_and_a_callback_and_can_be_called_again(tmp_path):
    done = python(SCRIPT, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    state, transitions, *rest = json.loads(done.stdout)
    assert (state, rest) == ("finished", [[50], "stopped", True, ["running", "stopped"], True])
    assert 3210 <= transitions < 3210 * 1.5
    assert [(tmp_path / "run" / name).read_text() for name in ("notes.txt", "logs/mine.log")] == ["mine"] * 2


def test_a_users_file_that_hides_our_package_is_named(tmp_path):
    (tmp_path / "learner.py").touch()
    assert f"{tmp_path.resolve() / 'learner.py'} hides" in python("import volley", tmp_path).stderr


def test_the_light_parts_load_neither_torch_nor_ray():
    light = "volley.cli, volley.load_policy, volley.WeightsClient, volley.load_run, volley.evaluate"
    code = f"import sys, volley.cli; {light}; print(sorted({{'torch', 'ray'}} & set(sys.modules)))"
    assert python(code, ROOT).stdout == "[]\n"
    code = "import sys, volley.training, volley.coordinator.roles.env_factory; print('torch' in sys.modules)"
    assert python(code, ROOT).stdout == "False\n"
