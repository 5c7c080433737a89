"""Runs Volley and its peers in turn on the same work, and prints the ratios. See docs/performance.md."""

import argparse

from benchmarks import running, shard, solving, updates
from benchmarks.harness import OUT, install_peers

BENCHMARKS = {
    "start-up": solving.start_up,
    "updates": updates.against_sb3,
    "learner": running.learner,
    "shard": shard.throughput,
    "memory": shard.memory,
    "scaling": running.scaling,
    "player": running.player,
    "pendulum": solving.pendulum,
    "reacher": solving.reacher,
    "noise-free": solving.noise_free,
    "classic": solving.classic,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all"
)
parser.add_argument("--install", action="store_true", help="only install the peers, which needs a network")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"no benchmark is called {', '.join(unknown)}")
install_peers()
if not arguments.install:
    OUT.mkdir(parents=True, exist_ok=True)
    print(f"{'measure; peer or limit':<58} {'Volley':>12} {'peer':>12} {'ratio':>8}  target")
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name]()
