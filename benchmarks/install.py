"""Installs the peers, into two environments of their own under .cache/peers."""

import shutil
import subprocess
import venv

from benchmarks.harness import PEER_SCRIPTS, ROOT

PEERS = (ROOT / ".cache" / "peers").resolve()
PEER_PYTHON = PEERS / "python" / "bin" / "python"
MLAGENTS_PYTHON = PEERS / "mlagents" / "bin" / "python"

# ML-Agents refuses any Python after 3.10.12, and its export needs the ONNX exporter of torch before 2.9.
MLAGENTS_BASE = ("python=3.10.12", "pytorch-cpu=2.8.0", "numpy=1.23.5", "pip")


def install_peers() -> None:
    venv.create(PEER_PYTHON.parents[1], with_pip=True, symlinks=True)
    pip = ("-m", "pip", "install", "--quiet")
    subprocess.run([PEER_PYTHON, *pip, "-r", PEER_SCRIPTS / "requirements.txt"], check=True)
    if not MLAGENTS_PYTHON.exists():
        if shutil.which("micromamba") is None:
            raise SystemExit("mlagents-learn was left out: its Python needs micromamba, which was not found.")
        create = ("micromamba", "create", "--quiet", "--yes", "--override-channels", "-c", "conda-forge")
        subprocess.run([*create, "--prefix", MLAGENTS_PYTHON.parents[1], *MLAGENTS_BASE], check=True)
    subprocess.run([MLAGENTS_PYTHON, *pip, "-r", PEER_SCRIPTS / "requirements-mlagents.txt"], check=True)
    # They also ask for old releases of Gym and PettingZoo, which the trainer does not use.
    subprocess.run(
        [MLAGENTS_PYTHON, *pip, "--no-deps", "mlagents==1.1.0", "mlagents-envs==1.1.0"], check=True
    )
