"""Training in the Unity editor, whose part a stand-in plays."""

import socket
import subprocess

import volley as api
from tests.live import SMALL, Live, pids
from tests.players import stand_in
from tests.support import volley, wait_for


def test_the_worker_that_describes_the_editor_also_trains_in_it(tmp_path):
    folder = tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with Live(
        folder, "train", "editor", "--run-dir", folder, "--set", f"unity.editor_port={port}", *SMALL
    ) as run:
        wait_for(lambda: "press Play" in run.output, 180)
        with subprocess.Popen([stand_in(tmp_path, "1.x", "tennis"), "--mlagents-port", str(port)]) as editor:
            try:
                assert len(pids(run.until(lambda status: status["updates"]), "worker")) == 1
                refusal = volley("scale", folder, 2)
                assert (refusal.returncode, "only one worker" in refusal.stderr) == (2, True)
                assert volley("stop", folder).returncode == 0
                assert run.end() == 0
            finally:
                editor.kill()
        assert "Replacing" not in run.output
    assert api.load_run(folder).config.evaluation.episodes == 0
