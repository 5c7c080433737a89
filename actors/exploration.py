"""Exploration noise, independent for each agent."""

import numpy as np

from actors.settings import ExplorationSettings
from protos.arrays import Floats, Ints


class Explorer:
    def __init__(self, settings: ExplorationSettings, action_size: int, seed: int) -> None:
        self._settings = settings
        self._random = np.random.default_rng(seed)
        self._decay = 1.0
        self._drawn = np.zeros((0, 1), np.float32)
        self._scales = self._drawn
        self._state = np.zeros((0, action_size), np.float32)

    def set_progress(self, transitions: int, episodes: int) -> None:
        """Takes the whole run's counts."""
        by_transitions, by_episodes = self._settings.half_life_transitions, self._settings.half_life_episodes
        self._decay = 0.5 ** (transitions / (by_transitions or np.inf) + episodes / (by_episodes or np.inf))
        self._apply_decay()

    def begin(self, agents: Ints) -> None:
        """These agents start an episode."""
        settings = self._settings
        if (missing := agents[-1] + 1 - len(self._drawn)) > 0:
            self._drawn, self._state = (np.pad(a, ((0, missing), (0, 0))) for a in (self._drawn, self._state))
        scale = 0.0 if settings.noise == "off" else settings.scale
        lowest = min(settings.lowest_scale or scale, scale)
        mix = self._random.random((len(agents), 1))
        self._drawn[agents] = lowest**mix * scale ** (1 - mix)
        self._state[agents] = settings.ou_mean
        self._apply_decay()

    def scale_of(self, agents: slice) -> float:
        """The mean scale of these agents."""
        scales = self._scales[agents]
        return float(scales.sum()) / len(scales)

    def perturb(self, agents: Ints, actions: Floats) -> Floats:
        """Adds noise to [rows, act] in place, and keeps the result in [-1, 1]."""
        settings = self._settings
        if settings.noise == "off":
            return actions
        noise = self._random.standard_normal(actions.shape, np.float32)
        noise *= self._scales.take(agents, axis=0)
        if settings.noise == "ou":
            # x ← x + θ (μ - x) + σ ε
            state = self._state[agents]
            noise += state + settings.ou_theta * (settings.ou_mean - state)
            self._state[agents] = noise
        actions += noise
        return np.minimum(np.maximum(actions, -1, out=actions), 1, out=actions)

    def random_actions(self, rows: int) -> Floats:
        return self._random.random((rows, self._state.shape[1]), np.float32) * 2 - 1

    def _apply_decay(self) -> None:
        floor = np.minimum(self._drawn, self._settings.floor)
        self._scales = np.maximum(self._drawn * np.float32(self._decay), floor)
