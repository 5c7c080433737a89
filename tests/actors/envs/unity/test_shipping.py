"""A build that is shipped to other nodes stays the same build while its players run."""

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.source import identify
from actors.envs.unity.settings import UnitySettings
from actors.envs.unity.startup import connect
from tests.players import stand_in
from volley.cluster.file_sync import bundle_for_env


def test_a_players_timers_do_not_change_its_build(tmp_path):
    executable = stand_in(tmp_path, "1.x", "clock")
    source = identify(executable, EnvSettings(), UnitySettings())
    data = tmp_path / "Clock_Data"
    timers, bundles = set(), set()
    for _ in range(2):
        connect(executable, UnitySettings(), Launch(seed=0)).close(grace_seconds=60)
        timers.add((data / "ML-Agents" / "Timers" / "Scene_timers.json").read_bytes())
        bundles.add(bundle_for_env(source, home_node="head"))
    assert (len(timers), len(bundles)) == (2, 1)
    assert bundles.pop().sync() == source.name

    before = bundle_for_env(source, home_node="head")
    (data / "Managed" / "Grpc.Core.dll").write_bytes(b"rebuilt")
    assert bundle_for_env(source, home_node="head") != before
