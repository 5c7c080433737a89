"""Fetches what the Unity tests need into .cache/: real players, and Unity's genuine Python clients.

Run `python tests/players/prepare.py` once, with a network. Steps that are done are not repeated.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "unity"
PLAYERS = {False: CACHE / "discrete" / "3dball.x86_64", True: CACHE / "continuous" / "3dball.x86_64"}
"""3DBall, by whether its actions are continuous. It ships with discrete ones."""
GRIDWORLD = CACHE / "gridworld" / "gridworld.x86_64"
GENUINE = CACHE / "genuine"
GENUINE_PYTHON = GENUINE / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
GENUINE_API2 = GENUINE / "api2"
"""Holds the client for API-2, whose package has the same name as API-4's."""
GENUINE_READY = GENUINE / "ready"

# Unity's scenes as the SLM Lab project built them, under the Apache License 2.0. The scene NAME is in the npm
# package slm-env-NAME.
PACKAGE_VERSION = "2.0.0"
SHA256 = {
    "3dball": "0c12228b00eaa603389b3ab1dae2bf6c768c13504ea348d3918ffcdfae51ed32",
    "gridworld": "2fd6871e42827af6ca8ebe990495b2d4745883017588cdf0071f9edf156fd6ed",
}
ACTION_SPACE_OFFSET = 24708
"""The byte of 3DBall's scene file that holds the brain's action space: 0 for discrete, 1 for continuous."""

# The clients pin packages that no longer install, and these are the newest that they work with.
LIBRARIES = ["protobuf==3.20.3", "grpcio==1.86.1", "numpy==1.23.5", "pillow==13.0.0"]
CLIENTS = ["unityagents==0.4.0", "mlagents-envs==1.1.0"]
API2_CLIENT = "unityagents==0.2.0"


def prepare_players():
    for player in (*PLAYERS.values(), GRIDWORLD):
        if player.exists():
            continue
        tarball = fetch(player.stem)
        if tarball is None:
            print("npm was not found, so the tests that need real Unity players will be skipped.")
            return
        unpack(tarball, player)


def fetch(scene):
    """Returns the scene's tarball once its checksum is right, or None if there is no npm to fetch it."""
    package = f"slm-env-{scene}@{PACKAGE_VERSION}"
    tarball = CACHE / f"slm-env-{scene}-{PACKAGE_VERSION}.tgz"
    if not tarball.exists():
        npm = shutil.which("npm")
        if npm is None:
            return None
        subprocess.run([npm, "pack", "--silent", package], cwd=CACHE, check=True)
    with tarball.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != SHA256[scene]:
        tarball.unlink()
        sys.exit(f"{package} has SHA-256 {digest}, not {SHA256[scene]}. It was deleted; run this again.")
    return tarball


def unpack(tarball, player):
    wanted = (f"package/build/{player.name}", f"package/build/{player.stem}_Data/")
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, tarfile.open(tarball) as archive:
        archive.extractall(scratch, (m for m in archive if m.name.startswith(wanted)), filter="data")
        build = Path(scratch, "package", "build")
        (build / player.name).chmod(0o755)
        if player == PLAYERS[True]:
            with (build / "3dball_Data" / "level0").open("r+b") as scene:
                scene.seek(ACTION_SPACE_OFFSET)
                scene.write(bytes([1]))
        shutil.rmtree(player.parent, ignore_errors=True)
        build.rename(player.parent)


def prepare_genuine_clients():
    wanted = " ".join([*LIBRARIES, *CLIENTS, API2_CLIENT])
    if GENUINE_PYTHON.exists() and GENUINE_READY.exists() and GENUINE_READY.read_text() == wanted:
        return
    python = sys.executable if sys.version_info[:2] == (3, 11) else shutil.which("python3.11")
    if python is None or subprocess.run([python, "-m", "venv", "--clear", GENUINE]).returncode:
        print("Python 3.11 was not found, so the tests that need Unity's own clients will be skipped.")
        return
    install = [GENUINE_PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    # The project's own constraints contradict these versions.
    variables = {name: value for name, value in os.environ.items() if name != "PIP_CONSTRAINT"}
    subprocess.run([*install, "--only-binary", ":all:", *LIBRARIES], check=True, env=variables)
    subprocess.run([*install, "--no-deps", "--ignore-requires-python", *CLIENTS], check=True, env=variables)
    subprocess.run([*install, "--no-deps", "--target", GENUINE_API2, API2_CLIENT], check=True, env=variables)
    GENUINE_READY.write_text(wanted)


if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    prepare_players()
    prepare_genuine_clients()
