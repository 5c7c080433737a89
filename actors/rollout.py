"""Steps an environment with a controller for each behaviour."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from actors.controller import Controller
from actors.envs.interface import Environment
from actors.episodes import Episode, EpisodeScorer
from protos.arrays import Floats
from protos.spec import EnvSpec

ControllerFor = Callable[[EnvSpec], Controller | None]
"""For as long as it gives None for a behaviour, that one's agents have zero actions, and no episodes."""


class Rollout:
    """Call `choose`, then `advance`. `steps` has each behaviour's agents that want an action."""

    def __init__(self, env: Environment, controller_for: ControllerFor) -> None:
        self.env, self._controller_for = env, controller_for
        self._controllers: dict[str, Controller] = {}
        self._scorers: dict[str, EpisodeScorer] = {}
        self.steps = env.reset_all()
        self._add_controllers()

    def choose(self) -> dict[str, Floats]:
        if len(self._controllers) < len(self.steps):
            self._add_controllers()
        return {name: controller.choose(self.steps[name]) for name, controller in self._controllers.items()}

    def advance(self, actions: Mapping[str, Floats]) -> list[Episode]:
        """Takes a step, and returns the episodes that it ended."""
        self.steps = self.env.step_all(actions)
        finished: list[Episode] = []
        for name in self._controllers:
            finished += self._see(name)
        return finished

    def _add_controllers(self) -> None:
        for name, spec in self.env.specs.items():
            if name not in self._controllers and (controller := self._controller_for(spec)) is not None:
                self._controllers[name], self._scorers[name] = controller, EpisodeScorer(controller)
                self.steps[name] = replace(self.steps[name], ends=None)
                self._see(name)

    def _see(self, name: str) -> list[Episode]:
        step = self.steps[name] = self._controllers[name].with_a_choice_left(self.steps[name])
        return self._scorers[name].see(step, self.env.lessons)
