from types import SimpleNamespace

import pytest

from volley_core import cores


def test_only_the_usable_cores_count_and_only_since_the_last_call(monkeypatch):
    now, idle_seconds = 50.0, [7.0] * 4
    monkeypatch.setattr(cores, "usable_cores", lambda: [0, 1, 3])
    monkeypatch.setattr(cores, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(
        cores.psutil, "cpu_times", lambda percpu: [SimpleNamespace(idle=s) for s in idle_seconds]
    )
    idle_cores = cores.IdleCores()
    now, idle_seconds = 52.0, [7.0, 8.4, 9.0, 8.2]
    assert idle_cores() == pytest.approx(1.3)
    assert idle_cores() == 0
    now = 53.0
    assert idle_cores() == 0
