"""Updates per second of this checkout's learner, plain and compiled, beside those of the release, in turns.

git worktree add ../released COMMIT
python -m benchmarks.updates ../released
"""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import PEER_SCRIPTS, ROOT, note, show, show_header, timed

RELEASE_DEFAULTS = {
    "algo": "d4pg",
    "actor_hidden": (128, 128),
    "critic_hidden": (128, 128),
    "batch_size": 128,
    "categorical": True,
    "atoms": 64,
    "twin_critics": False,
    "target_noise": 0.0,
    "policy_delay": 2,
    "layer_norm": False,
    "normalise_observations": True,
    "saturation_penalty": 1e-3,
    "policy_average_updates": 1000,
    "batches_per_fetch": 64,
}
"""Those defaults of version 0.1 that decide what an update costs."""


def update_rate(
    settings: dict[str, Any], checkout: Path = ROOT, cache: Path | None = None, **data: Any
) -> float:
    """`data` are the fields of `Data` in peers/volley_updates.py."""
    command = (sys.executable, PEER_SCRIPTS / "volley_updates.py", json.dumps(settings), json.dumps(data))
    return float(timed(*command, checkout=checkout, cache=cache).last_line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not (arguments.checkout / "learner").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of Volley")
    device = {"device": arguments.device}
    sides = {"the release": partial(update_rate, RELEASE_DEFAULTS | device, arguments.checkout.resolve())}
    ways = {"plain": "off", "compiled": "on"} if arguments.device == "cpu" else {"CUDA graph": "off"}
    for way, choice in ways.items():
        settings = device | {"compile": choice}
        sides[f"same settings, {way}"] = partial(update_rate, RELEASE_DEFAULTS | settings)
        sides[f"defaults, {way}"] = partial(update_rate, settings)
        sides[f"defaults, terminating, {way}"] = partial(update_rate, settings, terminates=True)
    rates: dict[str, list[float]] = {name: [] for name in sides}
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(arguments.rounds):
            for name, measure in sides.items():
                rates[name].append(measure(cache=Path(cache)))
                note(f"{name}: {rates[name][-1]:,.0f} updates/s")
    show_header()
    released = statistics.median(rates.pop("the release"))
    for name, measured in rates.items():
        rate, target = statistics.median(measured), "1.4" if name == "same settings, compiled" else ""
        show(f"updates/s, {name}; the release", rate, released, rate / released, target)


if __name__ == "__main__":
    main()
