"""A real Ray cluster of three nodes that share no files. The last test cuts one of them off."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import volley as api
from tests.cluster.hosts import RAY, Host, Network, can_make_hosts
from tests.faults.evidence import UNHURRIED, assert_whole_history, waiting
from tests.live import ENVIRONMENTS
from tests.players import real_player, stand_in
from tests.support import VOLLEY, require, wait_for
from volley.config.defaults import HURRIED_GPU_BATCH_SIZE

pytestmark = pytest.mark.long

METRICS_PORT = 8080
SCRAPE = """
import os, sys, urllib.request as http
token = {"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}
print(http.urlopen(http.Request(sys.argv[1], headers=token)).read().decode())
"""
SHIP = """
import pathlib, sys, ray
from volley.cluster.file_sync import bundle_for_callable
ray.init("auto", log_to_driver=False)
file, node = pathlib.Path(sys.argv[1]), sys.argv[2]
file.parent.mkdir()
file.write_text("# New")
bundle = bundle_for_callable(f"{file}:Env", ray.get_runtime_context().get_node_id())
# Its process ends at once, like a worker that waits for its replacement.
ray.get(ray.remote(max_calls=1, resources={f"node:{node}": 0.01})(lambda: bundle.sync()).remote())
print("shipped", flush=True)
sys.stdin.read()
"""
PLAY = """
import sys, types, ray
from actors.bots import Bot
from actors.games import FixedOpponent
from volley.coordinator.roles.portable_bot import portable
ray.init("auto", log_to_driver=False)
cluster = types.SimpleNamespace(embedded=False, home_node=ray.get_runtime_context().get_node_id())
bot = portable(FixedOpponent("", {"game": Bot.of(sys.argv[1])}), cluster).players["game"]
print(ray.get(ray.remote(resources={f"node:{sys.argv[2]}": 0.01})(lambda: bot._load()(None)).remote()))
"""


@dataclass
class Cluster:
    network: Network
    head: Host
    plain: Host
    gpu: Host
    outsider: Host

    @property
    def address(self):
        return f"{self.head.address}:6379"


@pytest.fixture(scope="module")
def cluster():
    """The head offers no CPU, so no worker sees its files. The GPU is only declared."""
    require(can_make_hosts(), "making namespaces needs root on Linux, with iproute2 and util-linux")
    with ExitStack() as cleanup:
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        network = Network(root, [real_player().parent], cleanup)
        made = Cluster(network, *map(network.add, ("head", "plain", "gpu", "outsider")))
        for host, flags in (
            (made.head, ("--head", "--num-cpus=0", "--dashboard-host=0.0.0.0")),
            (made.plain, ("--address", made.address, "--num-cpus=2")),
            (made.gpu, ("--address", made.address, "--num-cpus=3", "--num-gpus=1")),
        ):
            sizes = ("--object-store-memory=200000000", f"--metrics-export-port={METRICS_PORT}")
            host.start_ray(*sizes, *flags)
        yield made


class Training:
    """A command that trains, with its run folder on the head."""

    def __init__(self, cluster, name):
        self.path, self.folder = cluster.head.home / name, cluster.head.disk / name
        self._output = cluster.head.disk / f"{name}.output"

    @contextmanager
    def through(self, host, *command):
        with self._output.open("w") as output:
            self.process = host.start(*command, "--run-dir", self.path, stdout=output, stderr=output)
        try:
            yield self
        finally:
            if self.process.poll() is None:
                for process in psutil.Process(self.process.pid).children():
                    process.kill()
                self.process.wait()
            print(self.output)

    @property
    def output(self):
        return self._output.read_text()

    def until(self, condition):
        def met():
            assert self.process.poll() is None
            with suppress(FileNotFoundError):
                status = json.loads((self.folder / "status.json").read_text())
                return condition(status) and status

        return wait_for(met, 240)


def nodes(status, role):
    return sorted(process["node"] for process in status["processes"] if process["role"] == role)


def test_a_request_that_cannot_be_met_is_refused_with_the_numbers(cluster):
    head = cluster.head
    train = (VOLLEY, "train", "tennis", "--address", cluster.address, "--run-dir", head.home / "refused")
    assert "need 10 CPUs, but the cluster has 5" in head.run(*train, "--workers", 9, status=2)
    assert "Replay needs" in head.run(*train, "--set", "replay.capacity=1e11", status=2)
    assert not (head.disk / "refused").exists()


def test_a_run_that_may_wait_for_nodes_says_that_it_does(cluster):
    train = (VOLLEY, "train", "tennis", "--address", cluster.address, "--workers", 1, *UNHURRIED)
    flags = ("--set", "cluster.cpus_per_worker=8", "--set", "cluster.wait_for_nodes=true")
    with Training(cluster, "waiting").through(cluster.head, *train, *flags) as run:
        run.until(lambda status: "find room for worker 0" in run.output)
        assert "0 (1 wanted)" in cluster.head.run(VOLLEY, "status", run.path)
        cluster.head.run(VOLLEY, "stop", run.path)
        assert run.process.wait(120) == 0


def test_roles_spread_and_the_files_of_an_environment_and_an_encoder_follow_them(cluster):
    head, both = cluster.head, sorted((cluster.plain.address, cluster.gpu.address))
    shutil.copy(ENVIRONMENTS, head.disk / "beside.py")
    (head.disk / "mine.py").write_text("from beside import Echo\n")
    (head.disk / "nets").mkdir()
    shutil.copy(ENVIRONMENTS.with_name("encoders.py"), head.disk / "nets" / "layers.py")
    (head.disk / "nets" / "net.py").write_text("from layers import Convolution\n")
    (head.disk / "wraps").mkdir()
    (head.disk / "wraps" / "wrap.py").write_text("from gymnasium.wrappers import RecordEpisodeStatistics\n")
    train = (VOLLEY, "train", f"{head.home}/mine.py:Echo", "--address", cluster.address)
    flags = ("--workers", 2, "--shards", 3, *waiting(0.005), "--set", "evaluation.episodes=0")
    flags += ("--set", "replay.warmup=500", "--set", "learner.batches_per_fetch=2")
    flags += ("--set", "replay.max_samples_per_insert=2", "--set", "replay.min_samples_per_insert=1")
    flags += ("--set", f"learner.encoder={head.home}/nets/net.py:Convolution")
    flags += ("--set", f"env.wrappers={head.home}/wraps/wrap.py:RecordEpisodeStatistics")
    with Training(cluster, "spread").through(head, *train, *flags) as run:
        status = run.until(lambda status: status["workers"] == 2 and status["updates"])
        assert nodes(status, "learner") == [cluster.gpu.address]
        assert nodes(status, "hub") == [head.address]
        assert nodes(status, "worker") == both
        assert len(set(nodes(status, "shard"))) > 1
        assert cluster.plain.holds("volley-environments-*/*/beside.py")
        assert cluster.plain.holds("volley-environments-*/*/wrap.py")
        assert cluster.gpu.holds("volley-environments-*/*/layers.py")
        assert not cluster.plain.holds("layers.py")

        assert "need 6 CPUs, but the cluster has 5" in head.run(VOLLEY, "scale", run.path, 5, status=2)

        def gauge():
            page = cluster.outsider.run(
                sys.executable, "-c", SCRAPE, f"http://{head.address}:{METRICS_PORT}/metrics"
            )
            lines = [line for line in page.splitlines() if line.startswith("ray_volley_episodes{")]
            return [line for line in lines if status["run_id"] in line and float(line.split()[-1]) > 0]

        wait_for(gauge, 120)
        head.run(VOLLEY, "stop", run.path)
        assert run.process.wait(120) == 0
    assert api.load_run(run.folder).state == "stopped"
    assert api.load_run(run.folder).config.learner.batch_size == HURRIED_GPU_BATCH_SIZE
    assert api.load_policy(run.folder).graph_networks
    assert "torch cannot use one" in run.output or "learner is on a GPU" in run.output


def test_a_sweep_spreads_its_trials_and_keeps_their_folders_on_the_head(cluster):
    head = cluster.head
    shutil.copy(ENVIRONMENTS, head.disk / "swept.py")
    sweep = (VOLLEY, "sweep", f"{head.home}/swept.py:Echo", "--address", cluster.address, "--seeds", 2)
    flags = ("--device", "cpu", "--max-seconds", 600, *UNHURRIED, *waiting(0.005))
    refusal = head.run(*sweep, *flags, "--vary", "workers=1,9", "--run-dir", head.home / "sweep", status=2)
    assert "With workers=9: 9 workers at 1 CPU each" in refusal
    with Training(cluster, "sweep").through(head, *sweep, *flags) as run:
        trials = [Training(cluster, f"sweep/trial-seed{seed}") for seed in (0, 1)]
        for trial in trials:
            trial.process = run.process
            status = trial.until(lambda status: status["updates"])
            assert nodes(status, "hub") == [head.address]
            assert head.address not in nodes(status, "learner") + nodes(status, "worker")
        for trial in trials:
            head.run(VOLLEY, "stop", trial.path)
        assert run.process.wait(120) == 1
    runs = [api.load_run(trial.folder) for trial in trials]
    assert [(run.state, run.config.run.seed) for run in runs] == [("stopped", 0), ("stopped", 1)]
    assert not [file for host in (head, cluster.plain, cluster.gpu) for file in host.holds("ray_results")]


def test_an_id_of_the_script_reaches_other_nodes_and_its_traceback_comes_back(cluster):
    head = cluster.head
    shutil.copy(ENVIRONMENTS, head.disk / "registered.py")
    (head.disk / "script.py").write_text(
        "import gymnasium, volley\n"
        "gymnasium.register('Own-v0', entry_point='registered:Echo', kwargs={'crash_at': 5})\n"
        f"volley.train('Own-v0', address='{cluster.address}', run_dir='{head.home}/own', workers=1, "
        "max_restarts=0, device='cpu')\n"
    )
    output = head.run(sys.executable, head.home / "script.py", status=1)
    assert re.search(r'volley-environments-.*registered.py", line \d+, in step\n +raise RuntimeError', output)


def test_a_bot_that_only_the_head_has_is_found_on_another_node(cluster):
    head = cluster.head
    (head.disk / "rival").mkdir()
    (head.disk / "rival" / "rival.py").write_text("def act(observation):\n    return __file__\n")
    output = head.run(sys.executable, "-c", PLAY, head.home / "rival/rival.py:act", cluster.plain.address)
    assert re.search("volley-environments-.*rival.py", output)


def test_a_build_that_only_the_head_has_reaches_workers_executable(cluster):
    head = cluster.head
    build = stand_in(head.disk / "build", "API-4", "tennis")
    # More than one piece.
    (build.parent / "Tennis_Data" / "level0").write_bytes(bytes(range(256)) * 80_000)
    train = (VOLLEY, "train", head.home / "build", "--address", "auto", "--run-dir", head.home / "shipped")
    head.run(*train, "--workers", 1, "--max-episodes", 5, *UNHURRIED)
    assert api.load_run(head.disk / "shipped").summary.episodes == 5
    [copy] = [file for host in (cluster.plain, cluster.gpu) for file in host.holds("level0")]
    assert copy.read_bytes() == (build.parent / "Tennis_Data" / "level0").read_bytes()


def test_a_new_copy_removes_those_of_runs_that_have_ended(cluster):
    head, plain, runs = cluster.head, cluster.plain, {}

    def ship(day):
        command = (sys.executable, "-c", SHIP, head.home / day / f"{day}.py", plain.address)
        runs[day] = head.start(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert runs[day].stdout.readline() == "shipped\n"
        return sorted(file.stem for file in plain.holds("volley-environments-*/*/*day.py"))

    def is_locked():
        locks = plain.holds("volley-environments-*/*.users/*")
        return any(subprocess.run(["flock", "--nonblock", lock, "true"]).returncode for lock in locks)

    assert ship("monday") == ["monday"]
    assert ship("tuesday") == ["monday", "tuesday"]
    runs["tuesday"].communicate(timeout=60)
    wait_for(lambda: not is_locked())
    assert ship("wednesday") == ["monday", "wednesday"]
    for day in ("monday", "wednesday"):
        runs[day].communicate(timeout=60)


def test_a_submitted_job_is_solved_in_real_players_though_a_node_is_cut_off(cluster):
    head, outsider, lost = cluster.head, cluster.outsider, cluster.plain
    shutil.copytree(real_player().parent, outsider.disk / "job" / "ball")
    submit = (RAY, "job", "submit", "--address", f"http://{head.address}:8265")
    train = ("--working-dir", outsider.home / "job", "--", "volley", "train", "./ball", "--target", 10)
    flags = ("--workers", 2, "--shards", 3, "--serve", "0.0.0.0:50051", "--set", "evaluation.episodes=0")
    flags += ("--set", "stop.past_target=true", "--set", "report.picture=false")
    # The sizes for a GPU would take minutes, since this one is only declared.
    for size in ("actor_hidden=[64,64]", "critic_hidden=[64,64]", "batch_size=128"):
        flags += ("--set", f"learner.{size}")
    with Training(cluster, "job").through(outsider, *submit, *train, *flags) as run:
        status = run.until(lambda status: len(nodes(status, "player")) == 2 and status["updates"])
        assert lost.address in nodes(status, "player")
        cluster.network.cut_off(lost)
        assert not lost.holds("run.json")

        pulled = outsider.home / "pulled.safetensors"
        outsider.run(VOLLEY, "pull", f"{head.address}:50051", "-o", pulled)
        assert api.load_policy(outsider.disk / pulled.name).run_id == status["run_id"]

        run.until(lambda status: status["restarts"] and nodes(status, "player") == [cluster.gpu.address] * 2)
        solved = run.until(lambda status: status["solved_at"])["solved_at"]
        assert solved["episodes"] > status["episodes"]
        head.run(VOLLEY, "stop", run.path)
        assert run.process.wait(120) == 0
    assert api.load_run(run.folder).solved
    assert_whole_history(run.folder)
