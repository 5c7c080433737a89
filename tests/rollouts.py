"""Random play, for tests of environments."""

from actors.controller import Controller
from actors.rollout import Rollout
from actors.settings import ExplorationSettings


def random_rollout(env):
    return Rollout(env, lambda spec: Controller.of(spec, None, ExplorationSettings()))
