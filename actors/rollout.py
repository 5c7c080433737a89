"""Steps an environment with a policy, and keeps the score of its episodes."""

import logging
import time
from dataclasses import dataclass, field, replace

import numpy as np

from actors.envs.curricula import Lessons
from actors.envs.interface import Ends, Environment, Step
from actors.exploration import Explorer
from protos.arrays import Floats, Ints
from protos.choices import choose, closed_branches, own_choices
from protos.errors import InputError
from protos.policy import Policy

log = logging.getLogger("volley.worker")

NOISE_MEMORY_STEPS = 200


@dataclass(frozen=True, slots=True)
class Episode:
    """One scene's finished episode."""

    returns: tuple[float, ...]
    length: int
    duration_seconds: float
    finished_at: float
    """By `time.monotonic`, in the process that played it."""
    noise_scale: float
    policy_version: int
    scene: int
    order: int
    """How many episodes of this rollout began before it."""
    lessons: Lessons = field(default_factory=dict)
    """Those that it began in."""


class Rollout:
    """Call `choose`, then `advance`. Without a policy, actions are random."""

    def __init__(self, env: Environment, explorer: Explorer, policy: Policy | None = None) -> None:
        self.env, self.explorer, self.policy = env, explorer, policy
        self._size = env.spec.scene_size
        self._continuous_size, self._branches = env.spec.actions.continuous_size, env.spec.actions.branches
        self._warned_about_mask = False
        self._returns = np.zeros(0)
        self._lengths = np.zeros(0, np.int64)
        self._playing = np.zeros(0, bool)
        self._starts: dict[int, tuple[int, float]] = {}
        self._lessons: dict[int, Lessons] = {}
        """Those of each scene's episode. It begins as the one before ends, which may be before it acts."""
        self._begun = 0
        self._measured_policy: Policy | None = None
        self._policy_noise: float | None = None
        """How far one deviation moves a sampled action, measured once for each policy. With only discrete
        actions, it is the share of recent choices that were not the policy's best."""
        self.step = self._with_a_choice_left(env.reset())
        self._count_step()

    @property
    def version(self) -> int:
        return self.policy.version if self.policy else 0

    def choose(self) -> Floats:
        """The actions for `step`."""
        agents, policy, explorer, size = self.step.agents, self.policy, self.explorer, self._continuous_size
        if policy is None or not len(agents):
            values, logits = explorer.random_actions(agents), None
        else:
            outputs = self._sample(policy) if explorer.samples(policy) else self._act(policy)
            values, logits = outputs[:, :size], outputs[:, size:]
            if size and not explorer.samples(policy):
                explorer.perturb(agents, values)
        return np.concatenate([values, self._choices(logits)], 1) if self._branches else values

    def advance(self, actions: Floats) -> list[Episode]:
        """Takes a step, and returns the episodes that it ended."""
        self.step = self._with_a_choice_left(self.env.step(actions))
        finished = [] if self.step.ends is None else self._finish(self.step.ends)
        self._count_step()
        return finished

    def _sample(self, policy: Policy) -> Floats:
        noise = self.explorer.draw(self.step.agents)
        if policy is not self._measured_policy:
            ones, self._measured_policy = np.ones_like(noise), policy
            spread = self._act(policy, ones) - self._act(policy, -ones)
            self._policy_noise = float(np.mean(spread[:, : self._continuous_size])) / 2
        return self._act(policy, noise)

    def _choices(self, logits: Floats | None) -> Floats:
        """Random without logits."""
        agents, masks, branches = self.step.agents, self.step.masks, self._branches
        if logits is None:
            return choose(self.explorer.choice_noise(agents), branches, masks)
        best = choose(logits, branches, masks)
        if not self.explorer.explores_choices:
            return best
        choices = choose(logits + self.explorer.choice_noise(agents), branches, masks)
        if not self._continuous_size:
            share, before = np.count_nonzero(choices != best) / choices.size, self._policy_noise or 0.0
            self._policy_noise = before + (share - before) / NOISE_MEMORY_STEPS
        return choices

    def _with_a_choice_left(self, step: Step) -> Step:
        """The agent has to do something, so a branch whose choices are all forbidden has all of them."""
        if step.masks is None or not (closed := closed_branches(step.masks, self._branches)).any():
            return step
        if not self._warned_about_mask:
            self._warned_about_mask = True
            log.warning(
                "A mask of %s forbids every choice of branch %d, so such masks are ignored for that branch. "
                "Always leave one choice allowed, such as doing nothing.",
                self.env.spec.name,
                closed.any(0).argmax(),
            )
        own = own_choices(self.env.spec.actions)
        return replace(
            step, masks=step.masks | closed.repeat(self._branches, 1) & own[step.agents % len(own)]
        )

    def _act(self, policy: Policy, noise: Floats | None = None) -> Floats:
        agents, observations, frames = self.step.agents, self.step.observations, self.step.frames
        if policy.shared:
            actions = policy.unit_actions(observations, frames, noise)
        elif len(agents) % self._size:
            raise InputError(
                f"The policy has a network for each of {self._size} agents, but only {len(agents)} asked to "
                "act. If they finish on their own, add --set env.end_together=true."
            )
        else:
            by_scene = (len(agents) // self._size, self._size, -1)
            frames = None if frames is None else frames.reshape(by_scene)
            noise = None if noise is None else noise.reshape(by_scene)
            actions = policy.unit_actions(observations.reshape(by_scene), frames, noise).reshape(
                len(agents), -1
            )
        # Observations that are not finite must not come back to the environment as actions.
        actions[np.isnan(actions)] = 0
        return actions

    def _count_step(self) -> None:
        agents = self.step.agents
        if not len(agents):
            return
        if agents[-1] >= len(self._playing):
            missing = (0, (agents[-1] // self._size + 1) * self._size - len(self._playing))
            self._returns, self._lengths = np.pad(self._returns, missing), np.pad(self._lengths, missing)
            self._playing = np.pad(self._playing, missing)
        self._returns[agents] += _finite(self.step.rewards)
        self._lengths[agents] += 1
        playing = self._playing[agents]
        if not playing.all():
            self._begin(agents[~playing])

    def _begin(self, agents: Ints) -> None:
        self._playing[agents] = True
        self.explorer.begin(agents)
        for scene in (agents // self._size).tolist():
            if scene not in self._starts:
                self._starts[scene] = (self._begun, time.monotonic())
                self._lessons.setdefault(scene, self.env.lessons)
                self._begun += 1

    def _finish(self, ends: Ends) -> list[Episode]:
        self._returns[ends.agents] += _finite(ends.rewards)
        if ends.later_rewards:
            self._returns[ends.agents] += _finite(np.array([sum(each) for each in ends.later_rewards]))
        self._playing[ends.agents] = False
        now, finished = time.monotonic(), []
        for scene in dict.fromkeys((ends.agents // self._size).tolist()):
            agents = slice(scene * self._size, (scene + 1) * self._size)
            if scene in self._starts and not self._playing[agents].any():
                order, began = self._starts.pop(scene)
                returns, length = tuple(self._returns[agents].tolist()), int(self._lengths[agents].max())
                noise = self.explorer.scale_of(agents) if self._policy_noise is None else self._policy_noise
                lessons, self._lessons[scene] = self._lessons[scene], self.env.lessons
                finished.append(
                    Episode(returns, length, now - began, now, noise, self.version, scene, order, lessons)
                )
                self._returns[agents] = self._lengths[agents] = 0
        return finished


def _finite(rewards: Floats) -> Floats:
    return np.where(np.isfinite(rewards), rewards, np.float32(0))
