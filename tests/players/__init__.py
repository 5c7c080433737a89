"""Players for tests: a real Unity build, and stand-ins that are launched like one."""

import json
import sys
from pathlib import Path

import pytest

from actors.envs.unity.programs import this_machine
from tests.players.prepare import GENUINE_PYTHON, GENUINE_READY, PLAYERS
from tests.support import ROOT, require

PROTOCOLS = ("API-2", "API-4", "1.x")


def real_player(continuous=True):
    """Unity's 3DBall, which speaks API-2."""
    if this_machine() != ("Linux", "x86-64"):
        pytest.skip("the real player runs only on x86-64 Linux")
    require(PLAYERS[continuous].exists(), "no real player; run python -m tests.players.prepare")
    return PLAYERS[continuous]


def genuine_python():
    """An interpreter that has unityagents 0.4.0 and mlagents-envs 1.1.0."""
    require(GENUINE_READY.exists(), "no genuine clients; run python -m tests.players.prepare")
    return GENUINE_PYTHON


def stand_in(folder, protocol, task="reacher", **faults):
    """Writes a build into the folder and returns its executable. `options.Options` lists the faults."""
    from tests.players.options import Options

    protocol = {name.lower(): name for name in PROTOCOLS}[protocol.lower()]
    options = Options(protocol, task, **faults)
    executable = Path(folder) / f"{task.capitalize()}.x86_64"
    managed = executable.with_name(f"{executable.stem}_Data") / "Managed"
    managed.mkdir(parents=True, exist_ok=True)
    if protocol != "API-2" and not options.hides_grpc:
        (managed / "Grpc.Core.dll").touch()
    executable.write_text(
        f"#!{sys.executable}\n"
        "import sys\n"
        f"sys.path[:1] = [{str(ROOT / 'tests')!r}, {str(ROOT)!r}]\n"
        "from players.main import main\n"
        f"main({json.dumps(vars(options), default=str)!r})\n"
    )
    executable.chmod(0o755)
    return executable
