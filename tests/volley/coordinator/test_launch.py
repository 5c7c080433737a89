import json
import shutil

import pytest

from tests.release.probes import FIXTURES
from tests.volley.coordinator.samples import overrides
from volley.coordinator import launch


class WouldTrainError(Exception):
    pass


def would_train(*_):
    raise WouldTrainError


@pytest.mark.parametrize("state", ["stopped", "failed", "finished"])
def test_only_a_sweep_resumes_a_run_that_was_cut_off_at_its_limit(tmp_path, monkeypatch, state):
    folder = shutil.copytree(FIXTURES / "shared", tmp_path / "run")
    summary = folder / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"state": state}))
    monkeypatch.setattr(launch, "plan_run", would_train)

    def resume(concludes):
        return launch.Launcher(overrides(max_transitions=1), concludes=concludes).resume(str(folder))

    assert resume(concludes=False).state == state
    if state == "finished":
        assert resume(concludes=True).state == state
    else:
        with pytest.raises(WouldTrainError):
            resume(concludes=True)


def test_resuming_a_run_that_has_ended_still_tells_the_callback(tmp_path):
    folder, seen = shutil.copytree(FIXTURES / "shared", tmp_path / "run"), []
    run = launch.Launcher(overrides(max_transitions=1), seen.append).resume(str(folder))
    assert [(status.state, status.mean_score) for status in seen] == [(run.state, run.mean_score)]
