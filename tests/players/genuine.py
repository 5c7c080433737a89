"""Drives a build with Unity's own client. It runs in the side environment: `genuine.py JOB RESULT`.

A job is JSON with `protocol` and `executable`, and then either of:

- `seed`, `parameters` and `actions` [steps, rows, act]. The result lists what the client saw after the reset
  and after each step. A step uses as many of its rows as the player asks for.
- `timed_steps`. The result is the wall and processor seconds that each step took.
"""

import json
import socket
import sys
import time
from pathlib import Path

import grpc
import numpy as np


def listen_on_loopback_only():
    """The clients ask for every interface."""
    make_server = grpc.server

    def server(*arguments, **options):
        made = make_server(*arguments, **options)
        add_port = made.add_insecure_port
        made.add_insecure_port = lambda address: add_port(address.replace("[::]", "127.0.0.1"))
        return made

    grpc.server = server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class OldClient:
    def __init__(self, job):
        from unityagents import UnityEnvironment

        self._api2 = job["protocol"] == "API-2"
        options = {} if self._api2 else {"seed": job.get("seed", 0), "no_graphics": True}
        self.env = UnityEnvironment(job["executable"], base_port=free_port(), **options)
        self._name = self.env.external_brain_names[0]
        brain = self.env.brains[self._name]
        self.action_size = brain.action_space_size if self._api2 else brain.vector_action_space_size
        parameters = job.get("parameters", {})
        if parameters and not self._api2:
            self.env.reset(train_mode=True, config=parameters)
        self._info = self.env.reset(train_mode=True, config=parameters)[self._name]

    def rows(self):
        return len(self._info.agents)

    def step(self, actions):
        self._info = self.env.step(actions)[self._name]

    def seen(self):
        info = self._info
        return {
            "ids": info.agents,
            "observations": (info.states if self._api2 else info.vector_observations).tolist(),
            "rewards": info.rewards,
            "done": info.local_done,
            "timed_out": [False] * self.rows() if self._api2 else info.max_reached,
            "global_done": self.env.global_done,
        }


class CurrentClient:
    def __init__(self, job):
        from mlagents_envs.environment import UnityEnvironment
        from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
        from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
        from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

        engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
        self._statistics = StatsSideChannel()
        engine.set_configuration_parameters(time_scale=20, target_frame_rate=-1, capture_frame_rate=60)
        for name, value in job["parameters"].items():
            parameters.set_float_parameter(name, value)
        channels = [engine, parameters, self._statistics]
        self.env = UnityEnvironment(
            job["executable"],
            base_port=free_port(),
            seed=job["seed"],
            no_graphics=True,
            side_channels=[*channels],
        )
        # The client also describes itself to Unity's analytics, which Volley does not.
        for channel in self.env._side_channel_manager._side_channels_dict.values():
            if channel not in channels:
                channel.message_queue.clear()
        self.env.reset()

    def _teams(self):
        return [(team, *self.env.get_steps(team)) for team in sorted(self.env.behavior_specs)]

    def rows(self):
        return sum(len(deciding) for _, deciding, _ in self._teams())

    def step(self, actions):
        from mlagents_envs.base_env import ActionTuple

        for team, deciding, _ in self._teams():
            if len(deciding):
                self.env.set_actions(team, ActionTuple(continuous=actions[: len(deciding)]))
                actions = actions[len(deciding) :]
        self.env.step()

    def seen(self):
        seen = {
            "ids": [],
            "observations": [],
            "rewards": [],
            "done": [],
            "timed_out": [],
            "global_done": False,
        }
        for _, deciding, ended in self._teams():
            for steps, timed_out in (
                (ended, ended.interrupted.tolist()),
                (deciding, [False] * len(deciding)),
            ):
                seen["ids"] += steps.agent_id.tolist()
                seen["observations"] += np.concatenate(steps.obs, axis=1).tolist()
                seen["rewards"] += (steps.reward + steps.group_reward).tolist()
                seen["done"] += [steps is ended] * len(steps)
                seen["timed_out"] += timed_out
        statistics = self._statistics.get_and_reset_stats()
        return seen | {"statistics": {name: values[-1][0] for name, values in statistics.items()}}


def replay(client, all_actions):
    seen = [client.seen()]
    for actions in all_actions:
        client.step(np.array(actions, np.float32)[: client.rows()])
        seen.append(client.seen())
    return seen


def time_steps(client, steps):
    all_actions = np.random.default_rng(0).uniform(-1, 1, (steps, client.rows(), client.action_size))
    wall, processor = time.perf_counter(), time.process_time()
    for actions in all_actions:
        client.step(actions)
    return [(time.perf_counter() - wall) / steps, (time.process_time() - processor) / steps]


def main(job_file, result_file):
    job = json.loads(Path(job_file).read_text(encoding="utf-8"))
    listen_on_loopback_only()
    client = CurrentClient(job) if job["protocol"] == "1.x" else OldClient(job)
    try:
        result = (
            time_steps(client, job["timed_steps"]) if "timed_steps" in job else replay(client, job["actions"])
        )
        Path(result_file).write_text(json.dumps(result), encoding="utf-8")
    finally:
        client.env.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
