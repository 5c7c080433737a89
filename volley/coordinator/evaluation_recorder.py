"""What follows from an evaluation: the history, the best policy, and a run that is solved."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from actors.games import WINS
from actors.opponents import wins_metric
from volley.coordinator.behaviour_stats import BehaviourStats
from volley.coordinator.evaluation.schedule import Evaluation, EvaluationSchedule
from volley.coordinator.roles.behaviour_roles import BehaviourRoles
from volley.coordinator.run_writer import RunWriter
from volley.store.records import EvaluationRecord, Status
from volley.weights.ray_actor import PublishedPolicy
from volley_core.errors import VolleyError

log = logging.getLogger("volley")


class EvaluationRecorder:
    """Has the run's policies evaluated, records the results, and publishes the best and the confirmed one."""

    def __init__(
        self,
        evaluations: EvaluationSchedule,
        roles: BehaviourRoles,
        stats: BehaviourStats,
        writer: RunWriter,
        *,
        in_self_play: bool = False,
        opponents: Sequence[str] = (),
    ) -> None:
        """`opponents` are the names of the fixed ones. In self-play, only scores against those count."""
        self._evaluations, self._in_self_play, self._opponents = evaluations, in_self_play, opponents
        self.last_policy: PublishedPolicy | None = None
        """The one that was evaluated last."""
        self._roles, self._stats, self._writer = roles, stats, writer
        self._last: EvaluationRecord | None = None

    @property
    def newest_policy_score(self) -> float | None:
        """None unless the newest policy is the one that was evaluated last."""
        last = self._last_in_lesson()
        return last.mean_score if last and last.policy_version == self._roles.version else None

    def update(self, status: Status) -> Status:
        last = self._last_in_lesson()
        keys = {name: wins_metric(name) if len(self._opponents) > 1 else WINS for name in self._opponents}
        wins = {name: last.metrics[key] for name, key in keys.items() if last and key in last.metrics}
        return replace(status, last_evaluation=last.mean_score if last else None, wins=wins)

    def poll(self) -> None:
        if self._stats.solved_at is not None:
            self._evaluations.target = None
        if (evaluation := self._evaluations.poll(self._roles.policy, self._stats.counts())) is None:
            return
        if evaluation.confirmed and self._stats.rules.past_target:
            version = evaluation.policy.version
            log.info("Solved by version %d, which is kept as a snapshot. Training goes on.", version)
        elif evaluation.confirmed:
            # The run ends with the confirmed policy, although the learner has moved on.
            newest = self._roles.policy
            evaluation = replace(evaluation, policy=self._roles.publish_last(evaluation.policy))
            self._writer.keep_policy(newest, beyond="the confirmed one")
            self._writer.save_policy(evaluation.policy)
        self._record(evaluation)

    def evaluate_last_policy(self, give_up: Callable[[], bool], *, may_solve: bool) -> None:
        """Waits for the result. With `may_solve`, a policy that reaches the target gets its confirmation."""
        counts = self._stats.counts()
        if not counts.updates:
            log.warning(
                "The run ended before its first update, so the policy for %s has learnt nothing.",
                self._roles.name,
            )
        if self.newest_policy_score is not None and not (may_solve and self._evaluations.is_confirming):
            return
        if not may_solve:
            self._evaluations.target = None
        try:
            for evaluation in self._evaluations.final(
                self._roles.policy, counts, give_up, self._roles.publish_last
            ):
                self._record(evaluation)
        except VolleyError as error:
            log.warning("The last evaluation failed: %s", error)

    def _last_in_lesson(self) -> EvaluationRecord | None:
        """The last evaluation, unless the lesson that it played in is over."""
        return self._last if self._last and self._last.lessons == self._stats.lessons.current else None

    def _record(self, evaluation: Evaluation) -> None:
        self._last = record = evaluation.record
        self.last_policy, counts = evaluation.policy, bool(self._opponents) or not self._in_self_play
        is_best = self._writer.add_evaluation(evaluation, counts=counts, may_be_best=not self._in_self_play)
        self._roles.publish_catalogue(evaluation.policy)
        if is_best:
            self._roles.publish_best(evaluation.policy)
        if evaluation.confirmed:
            self._stats.solve_by_evaluation(evaluation.counts, record.mean_score)
            self._writer.save_snapshot_if_due(evaluation.policy, self._stats.counts(), just_solved=True)
