"""Gymnasium environments. Each copy is a scene of one agent."""

from typing import Any

import gymnasium

from actors.envs.gymnasium_scenes import GymnasiumScenes, ask_for_mask
from actors.envs.interface import Step
from actors.envs.results import first_results
from actors.envs.wrappers import action_space_of, mask_method_of
from volley_core.arrays import Floats, Ints
from volley_core.spec import EnvSpec


class GymnasiumEnv(GymnasiumScenes):
    """Steps its copies in turn. Every scene has a row in every step."""

    def _describe(self, first: gymnasium.Env[Any, Any], name: str | None) -> EnvSpec:
        observations, actions = getattr(first, "observation_space", None), action_space_of(first)
        return self._prepare(first, name, "Gymnasium", observations, actions, self._settings.scenes)

    def reset(self) -> Step:
        self._metrics.forget()
        has_choices = bool(self.spec.actions.branches)
        self._mask_methods = [mask_method_of(copy) if has_choices else None for copy in self._copies]
        self._restart(self._agents)
        return self._rows.step(self._agents)

    def step(self, actions: Floats) -> Step:
        converted, rows = self._actions.convert(actions), self._rows
        try:
            for scene, copy in enumerate(self._copies):
                observation, reward, terminated, truncated, info = copy.step(converted[scene])
                method = self._mask_methods[scene]
                mask = None if method is None else ask_for_mask(method, is_over=terminated or truncated)
                self._record_step(scene, observation, reward, terminated, truncated, info, mask)
        except Exception as error:
            raise self._failure("step", error) from error
        if ends := rows.take_ends():
            self._restart(ends.agents)
        return rows.step(self._agents, ends)

    def _restart(self, scenes: Ints) -> None:
        with self._blaming("reset"):
            for scene in scenes.tolist():
                observation, info = first_results(self._reset_scene(scene))
                method = self._mask_methods[scene]
                self._record_start(scene, observation, info, None if method is None else method())
