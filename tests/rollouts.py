"""Random play, for tests of environments."""

from actors.controller import Controller
from actors.rollout import Rollout
from actors.settings import ExplorationSettings


def random_rollout(env):
    return Rollout(env, lambda spec: Controller.of(spec, None, ExplorationSettings()))


def random_episodes(env, steps):
    rollout = random_rollout(env)
    return [episode for _ in range(steps) for episode in rollout.advance(rollout.choose())]
