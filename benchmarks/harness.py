"""What the benchmarks share: running Volley and its peers as commands, and printing a comparison."""

import os
import subprocess
import sys
import time
import venv
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "runs" / "benchmarks"
PEERS = ROOT / ".cache" / "peers"
PEER_PYTHON = PEERS / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: str
    finished: bool = True


def install_peers() -> None:
    requirements, stamp = ROOT / "benchmarks" / "peers" / "requirements.txt", PEERS / "installed"
    if not stamp.exists() or stamp.read_bytes() != requirements.read_bytes():
        venv.create(PEERS, with_pip=True, symlinks=os.name != "nt")
        subprocess.run([PEER_PYTHON, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
        stamp.write_bytes(requirements.read_bytes())


def timed(*command: object, most_seconds: float | None = None, checkout: Path = ROOT) -> Timed:
    """From the command's start to its exit, or to `most_seconds`. Python imports Volley from `checkout`."""
    began, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout)}
    try:
        done = subprocess.run(
            list(map(str, command)), capture_output=True, timeout=most_seconds, env=environment
        )
    except subprocess.TimeoutExpired as late:
        return Timed(time.perf_counter() - began, (late.stdout or b"").decode(), finished=False)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr.decode()[-3000:]}")
    return Timed(time.perf_counter() - began, done.stdout.decode())


def volley(*arguments: object) -> Timed:
    return timed(Path(sys.executable).with_name("volley"), *arguments)


def peer(script: str, *arguments: object, most_seconds: float | None = None) -> Timed:
    return timed(
        PEER_PYTHON, ROOT / "benchmarks" / "peers" / f"{script}.py", *arguments, most_seconds=most_seconds
    )


def show(
    measure: str, ours: float, theirs: float, ratio: float, target: str, *, at_least: bool = False
) -> None:
    """`at_least` marks a peer that was stopped before it finished."""
    bound = ">" if at_least else ""
    print(
        f"{measure:<58} {ours:>12,.1f} {f'{bound}{theirs:,.1f}':>12} {f'{bound}{ratio:.2f}':>8}  {target}",
        flush=True,
    )


def note(text: str) -> None:
    print(f"  {text}", flush=True)
