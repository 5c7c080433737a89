"""Exploration noise, independent for each agent."""

import numpy as np
from numpy.typing import ArrayLike

from actors.settings import ExplorationSettings
from volley_core.arrays import Bools, Floats, Ints
from volley_core.policy.policy import Policy

LONGEST_HOLD = 16
WARMUP_HOLD_FACTOR = 4
RANDOM_CHOICE_SHARE = 0.02
"""So many of the discrete choices ignore the policy, which would never try again what once went badly."""
OVERRULING_SCALE = 1e6
"""Beside noise of this size, logits do not count."""


class RewardProbe:
    """Finds out from the first steps, whose noise is white, whether the rewards are dense.

    A reward that depends on where the agent is resembles the one before it. A constant, a cost of acting,
    and a prize that is never won do not.
    """

    PAIRS = 600
    LEAST_COVARIANCE = 0.15
    """Chance gives 0 ± 0.04, and the tasks that pay for running give 0.25 or more."""

    def __init__(self) -> None:
        self._last: dict[int, float] = {}
        self._pairs: list[tuple[float, float]] = []

    def rewards_are_dense(self, agents: Ints, rewards: Floats) -> bool | None:
        """Takes one step's rewards, and answers once it has had enough."""
        now = dict(zip(agents.tolist(), np.nan_to_num(rewards).tolist(), strict=True))
        self._pairs += [(self._last[agent], reward) for agent, reward in now.items() if agent in self._last]
        self._last |= now
        if len(self._pairs) < self.PAIRS:
            return None
        # Only its side of the median counts, so neither units nor outliers matter.
        sides = np.sign(self._pairs - np.median(self._pairs, axis=0))
        return bool(np.cov(sides.T)[0, 1] >= self.LEAST_COVARIANCE)


class HeldNoise:
    """Standard normal noise that each agent keeps for n steps, with a probability in proportion to n⁻ᵖ.

    White noise cancels out before it moves a heavy body far. These holds last on every time scale.
    """

    def __init__(self, size: int, power: float, random: np.random.Generator) -> None:
        self._power, self._random, self._cumulative = power, random, np.zeros(0)
        self._values = np.zeros((0, size), np.float32)
        self._steps_left = np.zeros(0, np.int64)

    def hold_for(self, longest: int) -> None:
        weights = np.arange(1.0, longest + 1) ** -self._power
        self._cumulative = np.cumsum(weights / weights.sum())[:-1]

    def begin(self, agents: Ints) -> None:
        if (missing := agents[-1] + 1 - len(self._values)) > 0:
            self._values = np.pad(self._values, ((0, missing), (0, 0)))
            self._steps_left = np.pad(self._steps_left, (0, missing))
        self._steps_left[agents] = 0

    def draw(self, agents: Ints) -> Floats:
        steps_left = self._steps_left[agents] - 1
        self._steps_left[agents] = steps_left
        if count := len(due := agents[steps_left < 0]):
            self._values[due] = self._new_values(count, self._values.shape[1])
            self._steps_left[due] = self._cumulative.searchsorted(self._random.random(count))
        return self._values.take(agents, axis=0)

    def _new_values(self, rows: int, size: int) -> ArrayLike:
        return self._random.standard_normal((rows, size), np.float32)


class HeldChoiceNoise(HeldNoise):
    """Gumbel noise. Added to logits, it makes the highest a sample of their softmax.

    A few draws are so large that the logits do not count.
    """

    def _new_values(self, rows: int, size: int) -> ArrayLike:
        scales = np.where(self._random.random((rows, 1)) < RANDOM_CHOICE_SHARE, OVERRULING_SCALE, 1)
        return scales * self._random.gumbel(size=(rows, size))


class RandomOpenings:
    """Says which agents are in the random opening of their episode.

    A policy that plays only itself settles into a few lines of play. It then meets no other position, and
    learns neither to punish a blunder nor that its own are blunders.
    """

    POLICY_TURNS = 2
    """An opening leaves so many, going by the agent's last episode. So a short hand of cards has none, since
    random bets would teach the others to expect them."""

    def __init__(self, most: int, random: np.random.Generator) -> None:
        self._most, self._random = most, random
        self._turns, self._lengths = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def begin(self, agents: Ints) -> None:
        if (missing := agents[-1] + 1 - len(self._turns)) > 0:
            self._turns, self._lengths = (np.pad(a, (0, missing)) for a in (self._turns, self._lengths))
        longest = np.clip(self._turns[agents] - self.POLICY_TURNS, 0, self._most)
        self._turns[agents], self._lengths[agents] = 0, self._random.integers(longest + 1)

    def take_turn(self, agents: Ints) -> Bools:
        self._turns[agents] += 1
        return self._turns[agents] <= self._lengths[agents]


class Explorer:
    """Gives each agent its noise, which starts afresh with each episode.

    `action_size` counts the continuous actions, and `choices` the discrete choices of all branches.
    """

    def __init__(self, settings: ExplorationSettings, action_size: int, seed: int, choices: int = 0) -> None:
        self._settings = settings
        self.random = np.random.default_rng(seed)
        self._decay = 1.0
        self._drawn = np.zeros((0, 1), np.float32)
        self._scales = self._drawn
        self._stray_chances = np.zeros(0)
        self._state = np.zeros((0, action_size), np.float32)
        self._noise = HeldNoise(action_size, 2.0, self.random)
        self._random_play = HeldNoise(action_size, 1.5, self.random)
        self._choice_noise = HeldChoiceNoise(choices, 2.0, self.random)
        most = settings.random_opening
        self._openings = RandomOpenings(most, self.random) if most else None
        self.explores_choices = choices > 0 and settings.noise != "off"
        self._hold_for(settings.longest_hold or 1)
        self._probe = None if settings.longest_hold else RewardProbe()
        self.chosen_hold: int | None = None
        """The longest hold, once it has chosen one because the settings have none."""

    def see_rewards(self, agents: Ints, rewards: Floats) -> None:
        if self._probe is None or (dense := self._probe.rewards_are_dense(agents, rewards)) is None:
            return
        self._probe, self.chosen_hold = None, 1 if dense else LONGEST_HOLD
        self._hold_for(self.chosen_hold)

    def samples(self, policy: Policy) -> bool:
        """Whether actions are sampled from the policy, with `draw`, and not given to `perturb`."""
        return self._settings.noise == "policy" and policy.networks[0].stochastic

    def draw(self, agents: Ints) -> Floats:
        return self._noise.draw(agents)

    def choice_noise(self, agents: Ints) -> Floats:
        """To add to the logits."""
        noise = self._choice_noise.draw(agents)
        if self._openings is not None:
            noise[self._openings.take_turn(agents)] *= OVERRULING_SCALE
        return noise

    def strays(self, agents: Ints) -> Bools:
        """Which agents act at random in this step. Each draws its chance of that for a whole episode."""
        return self.random.random(len(agents)) < self._stray_chances[agents]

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
            self._stray_chances = np.pad(self._stray_chances, (0, missing))
        scale = 0.0 if settings.noise == "off" else settings.scale
        lowest = min(settings.lowest_scale or scale, scale)
        mix = self.random.random((len(agents), 1))
        self._drawn[agents] = lowest**mix * scale ** (1 - mix)
        self._stray_chances[agents] = mix[:, 0]
        self._state[agents] = settings.ou_mean
        self._noise.begin(agents)
        self._random_play.begin(agents)
        self._choice_noise.begin(agents)
        if self._openings is not None:
            self._openings.begin(agents)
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
        noise = self.draw(agents)
        noise *= self._scales.take(agents, axis=0)
        if settings.noise == "ou":
            # x ← x + θ (μ - x) + σ ε
            state = self._state[agents]
            noise += state + settings.ou_theta * (settings.ou_mean - state)
            self._state[agents] = noise
        actions += noise
        return np.minimum(np.maximum(actions, -1, out=actions), 1, out=actions)

    def random_actions(self, agents: Ints) -> Floats:
        """Uniform without holds. Held ones lean towards the bounds, which go furthest."""
        if self._holds:
            return np.tanh(1.5 * self._random_play.draw(agents))
        return self.random.random((len(agents), self._state.shape[1]), np.float32) * 2 - 1

    def _hold_for(self, longest: int) -> None:
        self._holds = longest > 1
        self._noise.hold_for(1 if self._settings.noise == "ou" else longest)
        self._random_play.hold_for(WARMUP_HOLD_FACTOR * longest)
        # Choices last as long as the movement that they go with. Held by themselves, they turn in circles.
        self._choice_noise.hold_for(longest if self._state.shape[1] else 1)

    def _apply_decay(self) -> None:
        floor = np.minimum(self._drawn, self._settings.floor)
        self._scales = np.maximum(self._drawn * np.float32(self._decay), floor)
