"""The interface that each protocol implements, and what all of them do alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from actors.envs.samplers import Parameter
from actors.envs.unity.protocol.messages import Actions, AgentRows, Behaviour, PlayerState
from actors.envs.unity.protocol.side_channels import Receiver
from volley_core.choices import zero_actions
from volley_core.statistics import Statistic


class Communicator(ABC):
    """Sends commands to one player and decodes its answers. The constructor completes the handshake."""

    protocol: str
    academy: str
    behaviours: dict[str, Behaviour]
    """The behaviours that the player has described so far, by name."""
    parameters: dict[str, float] | None = None
    """The reset parameters and their defaults, or None if the player takes any name."""
    sends_final_observations = False
    """Whether a done row holds the last observation of its episode, and takes no action.

    Otherwise it holds the first observation of the next episode, and takes that episode's first action.
    """
    sends_channels_first = False
    """See `EnvSpec.sends_channels_first`."""
    flags_time_limits = True
    """Whether `AgentRows.timed_out` can be relied on."""
    first_state_is_complete = False
    """Whether the first state after a reset is known to list every behaviour and agent."""
    _last_state = PlayerState({})

    def reset(self, fast: bool, parameters: Mapping[str, float]) -> PlayerState:
        """Restarts all agents, at training speed if `fast` is true and otherwise in real time."""
        state = self._reset(fast, parameters)
        keeps_flags = self.sends_final_observations
        self._last_state = PlayerState(
            {name: rows.without_stale_results(keeps_flags) for name, rows in state.rows.items()}
        )
        return self._last_state

    def step(self, actions: Mapping[str, Actions]) -> PlayerState:
        """Sends the actions for the last state. External behaviours that are left out get zero actions."""
        complete = {
            name: actions.get(name) or self._zero_actions(behaviour)
            for name, behaviour in self.behaviours.items()
            if behaviour.external
        }
        self._last_state = self._step(complete)
        return self._last_state

    def last_rows(self, behaviour: Behaviour) -> AgentRows:
        return self._last_state.rows.get(behaviour.name) or AgentRows.empty(behaviour.float_count)

    @abstractmethod
    def _reset(self, fast: bool, parameters: Mapping[str, float]) -> PlayerState: ...

    @abstractmethod
    def _step(self, actions: Mapping[str, Actions]) -> PlayerState:
        """`actions` has every external behaviour."""

    @abstractmethod
    def close(self) -> None:
        """Asks the player to quit, and wakes any thread that waits for it."""

    def queue_parameters(self, parameters: Mapping[str, Parameter]) -> bool:
        """Sends them with the next command. False if the player takes only numbers, and only in a reset."""
        return False

    def take_statistics(self) -> dict[str, Statistic]:
        """Returns the statistics that the player has reported since the last call."""
        return {}

    def divert_statistics(self, receivers: Mapping[str, Receiver]) -> None:  # noqa: B027  Only 1.x has any.
        """From now on, each report under one of these names goes to its receiver."""

    def _zero_actions(self, behaviour: Behaviour) -> Actions:
        rows = self.last_rows(behaviour)
        values = zero_actions(len(rows.ids), behaviour.action_size, behaviour.discrete_branches, rows.masks)
        return Actions(values.take(rows.deciding(self.sends_final_observations), axis=0))
