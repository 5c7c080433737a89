"""Players for tests: real Unity builds, and stand-ins that are launched like one."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from actors.envs.unity.process.executables import this_machine
from tests.players.prepare import GENUINE_API2, GENUINE_PYTHON, GENUINE_READY, GRIDWORLD, PLAYERS
from tests.players.stand_ins.options import Options
from tests.players.stand_ins.scenes import OTHER_BEHAVIOURS, SCENES
from tests.support import ROOT, require

PROTOCOLS = ("API-2", "API-4", "1.x")


def real_player(continuous=True):
    """Unity's 3DBall, which speaks API-2. It ships with one branch of 2 choices."""
    return _prepared(PLAYERS[continuous])


def real_gridworld():
    """Unity's GridWorld, which speaks API-2. It has 4 choices, 6 observations and a blank camera."""
    return _prepared(GRIDWORLD)


def _prepared(player):
    if this_machine() != ("Linux", "x86-64"):
        pytest.skip("the real players run only on x86-64 Linux")
    require(player.exists(), "no real player; run python tests/players/prepare.py")
    return player


def run_genuine(protocol, executable, **job):
    """What Unity's own client for the protocol reports of a build. `genuine.py` describes the job."""
    require(GENUINE_READY.exists(), "no genuine clients; run python tests/players/prepare.py")
    with tempfile.TemporaryDirectory() as folder:
        job_file, result_file = Path(folder, "job.json"), Path(folder, "result.json")
        job = {"protocol": protocol, "executable": str(executable), **job}
        job_file.write_text(json.dumps(job), encoding="utf-8")
        done = subprocess.run(
            [GENUINE_PYTHON, Path(__file__).with_name("genuine.py"), job_file, result_file],
            cwd=folder,
            env=os.environ | {"HOME": folder, "PYTHONPATH": str(GENUINE_API2) if protocol == "API-2" else ""},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result_file.exists(), done.stderr
        return json.loads(result_file.read_text(encoding="utf-8"))


def decode_genuinely(protocol, files, channels_last=()):
    """What Unity's own client makes of recordings. `genuine_decoding.py` describes the result."""
    require(GENUINE_READY.exists(), "no genuine clients; run python tests/players/prepare.py")
    with tempfile.TemporaryDirectory() as folder:
        job = {"protocol": protocol, "files": list(map(str, files)), "channels_last": list(channels_last)}
        script, result_file = Path(__file__).with_name("genuine_decoding.py"), Path(folder, "result.npz")
        done = subprocess.run(
            [GENUINE_PYTHON, script, json.dumps(job), result_file],
            env=os.environ | {"PYTHONPATH": ""},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result_file.exists(), done.stderr
        with np.load(result_file) as result:
            return dict(result)


def stand_in(folder, protocol, task="reacher", scene=None, **faults):
    """Writes a build into the folder and returns its executable. `Options` lists the faults.

    A 1.x stand-in can have a `scene` in place of a task: the name of one of Unity's, or any `Scene`.
    """
    if isinstance(scene, str):
        task, scene = scene, (SCENES | OTHER_BEHAVIOURS)[scene]
    elif scene:
        task = "Custom"
    protocol = {name.lower(): name for name in PROTOCOLS}[protocol.lower()]
    options = Options(protocol, task, scene=scene, **faults)
    executable = Path(folder) / f"{task if scene else task.capitalize()}.x86_64"
    managed = executable.with_name(f"{executable.stem}_Data") / "Managed"
    managed.mkdir(parents=True, exist_ok=True)
    if protocol != "API-2" and not options.hides_grpc:
        (managed / "Grpc.Core.dll").touch()
    else:
        (managed / "Grpc.Core.dll").unlink(missing_ok=True)
    executable.write_text(
        f"#!{sys.executable}\n"
        "import sys\n"
        f"sys.path[:1] = [{str(Path(__file__).parent)!r}, {str(ROOT)!r}]\n"
        "from stand_ins.main import main\n"
        f"main({json.dumps(vars(options), default=str)!r})\n",
        encoding="utf-8",
    )
    executable.chmod(0o755)
    return executable
