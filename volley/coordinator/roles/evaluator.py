"""The coordinator's side of the evaluator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from actors.envs.curricula import Lessons
from actors.evaluator import EvaluationRequest, EvaluationResult
from actors.games import FixedOpponent
from actors.scorer import Scorer
from volley.coordinator.roles.behaviour_factory import BehaviourRoleFactory, EvaluatorHandle
from volley.coordinator.roles.poller import Poll, Poller
from volley.store.records import Process
from volley_core.errors import RunError, VolleyError
from volley_core.loop import StatusRequest

BUSY_PERIOD_SECONDS = 0.05
IDLE_PERIOD_SECONDS = 1.0


class RemoteEvaluator:
    """Starts the evaluator's process when it is first needed, and restarts it if it fails.

    It scores one behaviour. Any others play along, with the policies that `newest_policies` gives.
    """

    _request: EvaluationRequest

    def __init__(
        self,
        factory: BehaviourRoleFactory,
        poller: Poller,
        newest_policies: Callable[[], Mapping[str, bytes]],
    ) -> None:
        self._newest_policies = newest_policies
        self.gives_way = True
        """A process that starts while this is set gives way to the other roles."""
        self.lessons: Lessons = {}
        """Those that the next evaluation plays in."""
        self.scorer = Scorer()
        self.opponents: Sequence[FixedOpponent] = ()
        self.opening_moves: int | None = None
        """These three are as in `EvaluationRequest`."""
        self.endless = False
        """Whether an episode that it is playing seems endless."""
        self._factory, self._poller = factory, poller
        self._handle: EvaluatorHandle | None = None

    @property
    def starting_seconds(self) -> float:
        """How long its process has been held up in starting, or 0."""
        handle = self._handle
        return handle.state.stalled_seconds if handle and handle.state.is_starting else 0.0

    def evaluate(self, policy: bytes, episodes: int, compare: bool, spare_seconds: float) -> None:
        """Abandons any evaluation under way."""
        request = EvaluationRequest({}, episodes, compare=compare, spare_seconds=spare_seconds)
        self._send(policy, replace(request, scorer=self.scorer, opponents=self.opponents))

    def play_match(self, policy: bytes, rival: bytes, games: int) -> None:
        """Likewise."""
        self._send(policy, EvaluationRequest({}, games, rival=rival, opening_moves=self.opening_moves))

    def poll(self, awaited: bytes | None) -> EvaluationResult | None:
        """`awaited` is the policy whose result is still wanted. A replacement starts over with it.

        Raises a VolleyError, and ends the process, if the evaluator cannot start or keeps failing.
        """
        if (handle := self._handle) is None:
            return None
        handle.state.period_seconds = IDLE_PERIOD_SECONDS if awaited is None else BUSY_PERIOD_SECONDS
        if self._poller.supervisor.workers_cannot_start:
            self.close()
            raise RunError("It gave way to a worker that could not open the environment beside it.")
        try:
            self._poller.poll([Poll(handle, StatusRequest())])
        except VolleyError:
            self.close()
            raise
        if handle.lost:
            self._handle = None
            if awaited is not None:
                self._send(awaited, self._request)
        if handle.report is None:
            return None
        handle.state.players, self.endless = handle.report.players, handle.report.endless
        return handle.report.result

    def processes(self) -> list[Process]:
        return self._handle.state.processes() if self._handle else []

    def close(self) -> None:
        if self._handle is not None:
            self._poller.stop(self._handle)
            self._handle = None

    def _send(self, policy: bytes, request: EvaluationRequest) -> None:
        self._handle = self._handle or self._factory.evaluator(self.lessons, low_priority=self.gives_way)
        policies = {**self._newest_policies(), self._factory.behaviour: policy}
        self._request = replace(request, policies=policies, lessons=self.lessons)
        self._handle.actor.evaluate.remote(self._request)
