import signal
import subprocess
import sys

import pytest

from volley.cluster.spawning import spawn_without_fork


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray starts its processes as usual")
def test_ctrl_c_reaches_this_process_but_not_a_spawned_one():
    with spawn_without_fork(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.send_signal(signal.SIGINT)
        assert (child.communicate(b"alive")[0], child.returncode) == (b"alive", 0)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
