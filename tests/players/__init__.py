"""Players for tests: a real Unity build, and stand-ins that are launched like one."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from actors.envs.unity.process.executables import this_machine
from tests.players.prepare import GENUINE_API2, GENUINE_PYTHON, GENUINE_READY, PLAYERS
from tests.players.stand_ins.options import Options
from tests.support import ROOT, require

PROTOCOLS = ("API-2", "API-4", "1.x")


def real_player(continuous=True):
    """Unity's 3DBall, which speaks API-2."""
    if this_machine() != ("Linux", "x86-64"):
        pytest.skip("the real player runs only on x86-64 Linux")
    require(PLAYERS[continuous].exists(), "no real player; run python tests/players/prepare.py")
    return PLAYERS[continuous]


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


def stand_in(folder, protocol, task="reacher", **faults):
    """Writes a build into the folder and returns its executable. `Options` lists the faults."""
    protocol = {name.lower(): name for name in PROTOCOLS}[protocol.lower()]
    options = Options(protocol, task, **faults)
    executable = Path(folder) / f"{task.capitalize()}.x86_64"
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
