"""The agents of a PettingZoo environment: their behaviours, their teams, and their padded rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from actors.envs.interface import Affiliations, AgentView, End, Ends, Step
from actors.envs.latest_rows import LatestRows
from actors.envs.spaces import ActionFormat, ObservationFormat, Reading
from volley_core.arrays import Bools, Floats
from volley_core.choices import zero_actions
from volley_core.errors import InputError
from volley_core.spaces import Space
from volley_core.spec import ActionSpec, EnvSpec, Sensor, describe_sensors, vector_sensors


@dataclass(frozen=True)
class Agent:
    """One of the `possible_agents`."""

    name: Any
    observations: ObservationFormat
    actions: ActionFormat
    team: int = 0

    @property
    def spatial_sensors(self) -> tuple[Sensor, ...]:
        return tuple(sensor for sensor in self.observations.sensors if sensor.is_spatial)

    def read(self, observations: Any, infos: Any) -> Reading:
        """Its own part of a step's."""
        info = infos.get(self.name) if isinstance(infos, Mapping) else None
        try:
            return self.observations.read(observations[self.name], info)
        except InputError as error:
            raise type(error)(f"Agent {self.name}: {error}") from None


@dataclass(slots=True)
class Account:
    """What one agent has been paid and told since it last acted.

    A finished agent's episode stays open until its scene ends or it returns, since it may still be paid.
    """

    reward: float = 0.0
    is_seated: bool = False
    """It was in a game of turns from the start, so it has a result even if its turn never comes."""
    has_acted: bool = False
    has_finished: bool = False
    kind: End = End.CUT
    """How its episode would end now."""
    info: dict[Any, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_playing(self) -> bool:
        return self.has_acted and not self.has_finished

    @property
    def takes_part(self) -> bool:
        return self.has_acted or self.is_seated or self.reward != 0


def possible_agents(env: Any) -> list[Any]:
    """An environment for RLlib whose agents are fixed may list only `agents`."""
    return list(getattr(env, "possible_agents", None) or getattr(env, "agents", None) or ())


def describe_agents(env: Any, name: str, plain_observations: bool) -> list[Agent]:
    agents = []
    for agent in possible_agents(env):
        owner = f"Agent {agent} of {name}"
        actions = ActionFormat(_space(env, "action_space", agent), owner)
        observations = ObservationFormat(
            _space(env, "observation_space", agent), actions.space, owner, plain_observations
        )
        agents.append(Agent(agent, observations, actions))
    return agents


def into_teams(agents: Sequence[Agent], takes_turns: bool) -> list[Agent]:
    """Agents are in one team if their names differ only in the last number.

    A lone pair is two teams. So is each player of a game of turns its own, if the names give only one.
    """
    stems = [_stem(agent.name) for agent in agents]
    teams = list(dict.fromkeys(stems))
    if len(agents) == 2 or (takes_turns and len(teams) == 1):
        return [replace(agent, team=slot) for slot, agent in enumerate(agents)]
    return [replace(agent, team=teams.index(stem)) for agent, stem in zip(agents, stems, strict=True)]


def into_behaviours(agents: Sequence[Agent], name: str, split: bool | None) -> dict[str, Sequence[Agent]]:
    """`split` is the setting env.split_agents. A single behaviour has the environment's `name`."""
    alike: dict[tuple[Space, Space], list[Agent]] = {}
    for agent in agents:
        alike.setdefault((agent.observations.space, agent.actions.space), []).append(agent)
    if split is False or len(alike) == 1:
        return {name: agents}
    names = [_stem(members[0].name) for members in alike.values()]
    if len(set(names)) < len(names) or not all(names):
        names = [str(members[0].name) for members in alike.values()]
    return dict(zip(names, alike.values(), strict=True))


class AgentGroup:
    """One behaviour's agents, in every scene. Their rows are padded to the largest one's."""

    def __init__(self, name: str, agents: Sequence[Agent], scenes: int) -> None:
        self.agents = agents
        actions = [agent.actions for agent in agents]
        self.spec = spec = EnvSpec(
            name=name,
            kind="PettingZoo",
            sensors=_shared_sensors(agents, name),
            actions=_shared_actions(actions),
            scenes=scenes,
            scene_size=len(agents),
            teams=tuple(sorted({agent.team for agent in agents})),
            observation_space=_if_alike([agent.observations.space for agent in agents]),
            action_space=_if_alike([each.space for each in actions]),
        )
        self.rows = LatestRows(spec)
        self.acting: list[list[int]] = [[] for _ in range(scenes)]
        """For each scene, the slots of the agents that want an action. A slot is an index into `agents`."""
        self.accounts = [[Account() for _ in agents] for _ in range(scenes)]
        self._idle: list[int] = []
        self._given: list[Any] = [None] * spec.agents
        """Each agent's latest observation, as the environment gave it."""
        self._observation_size = spec.observation_size
        self._grid_size = sum(s.size for s in spec.sensors if s.is_spatial and s.dtype == "float32")
        self._columns = [_own_columns(each, spec.actions) for each in actions]
        self._own_choices = [_own_choices(each, spec.actions) for each in actions]
        self._teams = np.array([agent.team for agent in agents] * scenes, np.int64)

    def number(self, scene: int, slot: int) -> int:
        return scene * len(self.agents) + slot

    def action(self, slot: int, row: Floats) -> Any:
        """An agent's action as the environment takes it."""
        return self.agents[slot].actions.convert(row[None, self._columns[slot]])[0]

    def view(self, number: int, env: Any) -> AgentView:
        slot = number % len(self.agents)
        agent = self.agents[slot]
        return AgentView(self._given[number], agent.actions.space, agent.name, env, self._columns[slot])

    def zero_actions(self) -> Floats:
        step = self.step()
        return zero_actions(len(step.agents), self.spec.action_size, self.spec.actions.branches, step.masks)

    def ask(self, scene: int, present: set[Any], observations: Any, infos: Any) -> None:
        """Gives a row to each agent that acts next. What one earns before its first goes into its second."""
        self.acting[scene] = [slot for slot, agent in enumerate(self.agents) if agent.name in present]
        for slot in self.acting[scene]:
            account, reward = self.accounts[scene][slot], 0.0
            if account.has_acted:
                reward, account.reward = account.reward, 0.0
            account.has_acted, account.has_finished, account.kind = True, False, End.CUT
            account.info = {}
            self.observe(scene, slot, reward, observations, infos)

    def end(self, scene: int, slot: int) -> None:
        """Closes an agent's account, with a last row if it took part."""
        account, number = self.accounts[scene][slot], self.number(scene, slot)
        self.accounts[scene][slot] = Account()
        if account.takes_part:
            self.rows.rewards[number] = account.reward
            # A cut step is dropped. To keep its reward, the last observation stands for the final one.
            kind = End.TRUNCATED if account.kind is End.CUT and account.reward else account.kind
            self.rows.end(number, kind, account.metrics)
            if not account.has_acted:
                self._idle.append(number)

    def observe(self, scene: int, slot: int, reward: float, observations: Any, infos: Any) -> None:
        agent = self.agents[slot]
        values, frame, mask = agent.read(observations, infos)
        if missing := self._observation_size - len(values):
            grids = len(values) - self._grid_size
            values = np.concatenate([values[:grids], np.zeros(missing, np.float32), values[grids:]])
        if self.spec.actions.agent_branches:
            own_mask, mask = mask, self._own_choices[slot].copy()
            if own_mask is not None:
                # The agent's own branches come first, so its choices are the first ones that are allowed.
                mask[np.flatnonzero(mask)[: len(own_mask)]] = own_mask
        number = self.number(scene, slot)
        self._given[number] = observations[agent.name]
        self.rows.write(number, reward, (values, frame, mask))

    def take_ends(self) -> Ends | None:
        ends, idle, self._idle = self.rows.take_ends(), self._idle, []
        return replace(ends, idle=idle, teams=self._teams[ends.agents].tolist()) if ends and idle else ends

    def step(self, ends: Ends | None = None) -> Step:
        numbers = [self.number(scene, slot) for scene, slots in enumerate(self.acting) for slot in slots]
        agents, affiliations = np.array(numbers, np.int64), None
        if numbers and self.spec.teams != (0,):
            affiliations = Affiliations(self._teams[agents], np.zeros_like(agents))
        return self.rows.step(agents, ends, affiliations)


def _space(env: Any, attribute: str, agent: Any) -> Any:
    """PettingZoo has a method. RLlib has a dict by agent, under either of two names, or one space for all."""
    given = getattr(env, attribute, None)
    if callable(given):
        return given(agent)
    given = getattr(env, f"{attribute}s", None) or given
    return given[agent] if isinstance(given, Mapping) and agent in given.keys() else given  # noqa: SIM118


def _stem(agent: Any) -> str:
    """`red` for `red_0`."""
    return re.sub(r"[-_ ]?\d+$", "", str(agent))


def _shared_sensors(agents: Sequence[Agent], name: str) -> tuple[Sensor, ...]:
    """The longest vector, and the images and grids, which cannot be padded."""
    first = agents[0]
    for agent in agents:
        if agent.spatial_sensors != first.spatial_sensors:
            found = [
                " and ".join(f"{s.name} ({s.dtype} {describe_sensors([s])})" for s in each.spatial_sensors)
                or "none"
                for each in (first, agent)
            ]
            raise InputError(
                f"The agents of {name} must observe the same images and grids, but {first.name} has "
                f"{found[0]} and {agent.name} has {found[1]}. Wrap it so that their names and shapes match, "
                "or use --agents shared and env.split_agents=true."
            )
    sizes = [s.size for agent in agents for s in agent.observations.sensors if not s.is_spatial]
    return vector_sensors([(max(sizes),)] if sizes else []) + first.spatial_sensors


def _shared_actions(formats: Sequence[ActionFormat]) -> ActionSpec:
    """Pads continuous values with bounds of (0, 0), and gives a missing branch a single choice."""
    bounds = np.zeros((2, len(formats), max(each.continuous_size for each in formats)))
    for slot, each in enumerate(formats):
        bounds[:, slot, : each.continuous_size] = each.low, each.high
    if (bounds == bounds[:, :1]).all():
        bounds = bounds[:, :1]
    low, high = (tuple(map(tuple, side)) for side in bounds.tolist())
    count = max(len(each.branches) for each in formats)
    own = tuple(each.branches + (1,) * (count - len(each.branches)) for each in formats)
    alike = len({each.branches for each in formats}) == 1
    return ActionSpec(low, high, tuple(map(max, zip(*own, strict=True))), () if alike else own)


def _own_columns(own: ActionFormat, shared: ActionSpec) -> slice | list[int]:
    """Where an agent's own values lie in a padded row."""
    if not own.branches or own.continuous_size == shared.continuous_size:
        return slice(own.continuous_size + len(own.branches))
    choices = range(shared.continuous_size, shared.continuous_size + len(own.branches))
    return [*range(own.continuous_size), *choices]


def _own_choices(own: ActionFormat, shared: ActionSpec) -> Bools:
    """The mask that forbids only an agent's spare choices."""
    sizes = own.branches + (1,) * (len(shared.branches) - len(own.branches))
    pairs = zip(sizes, shared.branches, strict=True)
    return np.array([choice < size for size, largest in pairs for choice in range(largest)], np.bool_)


def _if_alike(spaces: Sequence[Space]) -> Space | None:
    return spaces[0] if len(set(spaces)) == 1 else None
