"""Noise-free evaluation beside training: when it runs, and on which policy."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from actors.envs.curricula import Lessons, last_lessons
from actors.evaluator import EvaluationResult
from volley.config.schema import Config
from volley.coordinator.evaluation.confirmation import Confirmation
from volley.coordinator.roles.clock import awake_seconds
from volley.scoring import scorer_for, trusted_mean
from volley.store.records import Counts, EvaluationRecord
from volley.weights.ray_actor import PublishedPolicy
from volley_core.errors import VolleyError
from volley_core.policy.policy import Policy
from volley_core.statistics import Statistic, deviation_of_scores, mean_of_scores, merge_statistics, values_of

RETRY_SECONDS = 600.0
"""The pause after the evaluator could not start, or kept failing."""
MACHINE_SHARE, MACHINE_SHARE_WITH_TARGET = 0.05, 0.15
"""The most that periodic evaluations take of the machine's processor time."""
SHORTEST_PAUSE_SECONDS, PAUSE_SHARE_OF_RUN = 0.5, 0.05
"""With a target, the pause grows with the run's age, so that a short run is not kept waiting."""
COMPARING_SHARE_OF_RUN, COMPARING_SHARE_OF_TIMEOUT = 0.03, 1 / 6
"""The last comparison decides how the delivered policy chooses, so it has the lesser of these to spare."""

log = logging.getLogger("volley")


class Evaluator(Protocol):
    """Plays policies somewhere else. `volley.coordinator.roles.evaluator` does so in a Ray actor."""

    @property
    def starting_seconds(self) -> float: ...

    def evaluate(self, policy: bytes, episodes: int, compare: bool, spare_seconds: float) -> None: ...

    def poll(self, awaited: bytes | None) -> EvaluationResult | None: ...


@dataclass(frozen=True)
class Evaluation:
    """A finished evaluation or confirmation, with the policy that it measured."""

    policy: PublishedPolicy
    counts: Counts
    """The run's, when the policy was taken."""
    scores: tuple[float, ...]
    confirmed: bool = False
    """It is a confirmation, and the policy has passed."""
    lessons: Lessons = field(default_factory=dict)
    """Those that it played in."""
    in_last_lessons: bool = True
    """Otherwise its scores can neither solve the run nor make its policy the best."""
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def has_glitch(self) -> bool:
        return trusted_mean(self.scores) < mean_of_scores(self.scores)

    @property
    def record(self) -> EvaluationRecord:
        return EvaluationRecord(
            episodes=self.counts.episodes,
            transitions=self.counts.transitions,
            updates=self.counts.updates,
            seconds=self.counts.seconds,
            policy_version=self.policy.version,
            mean_score=mean_of_scores(self.scores),
            std_score=deviation_of_scores(self.scores),
            scores=self.scores,
            lessons=self.lessons,
            metrics=self.metrics,
        )


@dataclass
class _Pending:
    """An evaluation or a confirmation that is under way."""

    policy: PublishedPolicy
    counts: Counts
    is_compared: bool = False
    """Both ways of taking its discrete choices have been tried, or are being."""
    confirmation: Confirmation | None = None
    scores: tuple[float, ...] = ()
    metrics: dict[str, Statistic] = field(default_factory=dict)
    """Both are those of the rounds so far."""
    cpu_seconds: float = 0.0
    """What this policy has cost so far, from its evaluation on."""
    confirming_seconds: float = 0.0

    def __post_init__(self) -> None:
        # The learner is polled apart from the hub, so its last report may be older or newer than the policy.
        self.counts = replace(self.counts, updates=Policy.decode(self.policy.data, check=False).updates)


class EvaluationSchedule:
    """Runs one evaluation at a time. The pause runs from the end of the previous one.

    A policy that reaches `target` plays again at once, in rounds that grow, until it has
    confirmed its score or failed to. The evaluator's environment is seeded once, so each episode is fresh.
    No failure of the evaluator gets past this class, so none can end training.
    `cpus` are those that the evaluator shares with training. `recent_scores` gives those of training.
    `on_sampling` is told when policies should take their choices the other way, which is then scored.
    `age_seconds` gives the run's age in place of its counts.
    """

    def __init__(
        self,
        config: Config,
        evaluator: Evaluator,
        clock: Callable[[], float] = awake_seconds,
        cpus: float = math.inf,
        recent_scores: Callable[[], Sequence[float]] = tuple,
        on_sampling: Callable[[bool], None] = lambda _: None,
        age_seconds: Callable[[], float] | None = None,
    ) -> None:
        self._age_seconds = age_seconds
        self._recent_scores, self._on_sampling = recent_scores, on_sampling
        self._attempts, self._failed_scores = 0, tuple[float, ...]()
        self._new_sampling: bool | None = None
        self.target = config.stop.target_evaluation
        """The score to confirm. Its owner sets it to None once no confirmation is wanted."""
        self._settings, self._scorer = config.evaluation, scorer_for(config.score)
        self._evaluator, self._clock, self._cpus = evaluator, clock, cpus
        is_seen = self._settings.watch or self._settings.video is not None
        self._is_wanted = config.is_scored or (is_seen and self._settings.episodes > 0)
        self._last_lessons = last_lessons(config.curricula)
        self._interval_seconds = self._settings.interval_seconds or math.inf
        # A policy from --init is measured at once, so that a worse one cannot become the run's best.
        at_once = config.run.init is not None and self._settings.interval_seconds is not None
        self._due_at = clock() + (0 if at_once else self._pause_seconds(0, 0))
        self._pending: _Pending | None = None
        self._first_transitions: int | None = None
        self._failing = False

    def poll(self, policy: PublishedPolicy | None, counts: Counts) -> Evaluation | None:
        """Starts an evaluation of this policy if one is due. Returns any that has finished."""
        if self._first_transitions is None:
            self._first_transitions = counts.transitions
        # Where an environment allows only one instance, a worker must have it before the evaluator tries.
        collecting = counts.transitions > self._first_transitions
        if self._pending is None and policy is not None and collecting and self._clock() >= self._due_at:
            self._begin(_Pending(policy, counts))
        return self._collect()

    def final(
        self,
        policy: PublishedPolicy | None,
        counts: Counts,
        give_up: Callable[[], bool],
        republish: Callable[[PublishedPolicy, bool], PublishedPolicy],
    ) -> list[Evaluation]:
        """Evaluates the run's last policy in place of any other, and waits for that and any confirmation.

        `republish` makes that policy sample its choices, or take the best ones.
        """
        timeout_seconds = self._settings.final_timeout_seconds
        if policy is None or self._failing or not timeout_seconds:
            return []
        # An evaluator that has been stuck in its start for long is not waited for all over again.
        deadline = self._clock() + timeout_seconds - self._evaluator.starting_seconds
        spare = min(COMPARING_SHARE_OF_RUN * self._age(counts), COMPARING_SHARE_OF_TIMEOUT * timeout_seconds)
        self._new_sampling = None
        self._begin(_Pending(policy, counts), spare)
        finished: list[Evaluation] = []
        while self._pending is not None and not give_up():
            if (evaluation := self._collect()) is not None:
                finished.append(evaluation)
            elif self._new_sampling is not None:
                self._begin(_Pending(republish(policy, self._new_sampling), counts, is_compared=True))
            elif self._clock() > deadline:
                log.warning(
                    "The last %s was left out: it needs over evaluation.final_timeout_seconds.",
                    "confirmation" if finished else "evaluation",
                )
                break
            else:
                time.sleep(0.02)
        return finished

    @property
    def is_under_way(self) -> bool:
        return self._pending is not None

    @property
    def is_confirming(self) -> bool:
        return self._pending is not None and self._pending.confirmation is not None

    def restart(self) -> None:
        """Forgets any evaluation under way, because the evaluator has been closed."""
        self._pending = None

    def _begin(self, pending: _Pending, spare_seconds: float = 0.0) -> None:
        if self._is_wanted:
            episodes = max(self._settings.episodes, len(pending.scores) // 2)
            # Just after a change of way comes a score, or a close call could go to and fro without one.
            compare = not pending.is_compared and self._new_sampling is None
            pending.is_compared |= compare
            self._evaluator.evaluate(pending.policy.data, episodes, compare, spare_seconds)
            self._pending, self._new_sampling = pending, None

    def _collect(self) -> Evaluation | None:
        pending = self._pending
        try:
            result = self._evaluator.poll(pending.policy.data if pending else None)
        except VolleyError as error:
            self._postpone(error)
            return None
        if (
            result is None
            or pending is None
            or (result.version, result.rival) != (pending.policy.version, None)
        ):
            return None
        self._pending, self._failing = None, False
        pending.cpu_seconds += result.cpu_seconds
        self._due_at = self._clock() + self._pause_seconds(self._age(pending.counts), pending.cpu_seconds)
        if result.should_sample is not None:
            self._on_sampling(result.should_sample)
            self._new_sampling, self._due_at = result.should_sample, self._clock() + SHORTEST_PAUSE_SECONDS
            return None
        pending.scores += tuple(self._scorer.scores(result.episodes))
        merge_statistics(pending.metrics, {**result.metrics, **self._scorer.statistics(result.episodes)})
        lessons = result.episodes[0].lessons
        is_last = lessons == self._last_lessons
        evaluation = Evaluation(
            pending.policy,
            pending.counts,
            pending.scores,
            lessons=lessons,
            in_last_lessons=is_last,
            metrics=values_of(pending.metrics),
        )
        if self.target is None or not is_last or any(episode.overrated for episode in result.episodes):
            return evaluation
        if pending.confirmation is None:
            if trusted_mean(pending.scores) >= self.target:
                attempt = self._next_attempt(self.target) if pending.is_compared else None
                self._begin(replace(pending, confirmation=attempt, scores=(), metrics={}))
            return evaluation
        pending.confirming_seconds += result.cpu_seconds
        verdict = pending.confirmation.judge(pending.scores, pending.confirming_seconds)
        if verdict == "undecided":
            self._begin(pending)
            return None
        self._failed_scores = pending.scores
        return replace(evaluation, confirmed=verdict == "passed")

    def _age(self, counts: Counts) -> float:
        return self._age_seconds() if self._age_seconds else counts.seconds

    def _next_attempt(self, target: float) -> Confirmation:
        self._attempts += 1
        recent = (*self._recent_scores(), *self._failed_scores)
        least, by_metric = self._settings.confirmation_episodes, self._scorer.metric is not None
        return Confirmation(target, least, self._attempts, recent, by_metric)

    def _pause_seconds(self, run_seconds: float, cpu_seconds: float) -> float:
        """The pause after an evaluation that began at that age of the run, and took that processor time."""
        pause, share = self._interval_seconds, MACHINE_SHARE
        if self.target is not None:
            pause = min(pause, max(SHORTEST_PAUSE_SECONDS, PAUSE_SHARE_OF_RUN * run_seconds))
            share = MACHINE_SHARE_WITH_TARGET
        return max(pause, cpu_seconds / (share * self._cpus) - cpu_seconds)

    def _postpone(self, error: VolleyError) -> None:
        if not self._failing:
            log.warning(
                "The evaluator failed, so the run goes on without evaluations or a new best policy until it "
                "works. %s %s",
                "Set evaluation.episodes=0 to leave it out."
                if self.target is None
                else "Until then, stop.target_evaluation cannot end the run.",
                error,
            )
        self._pending, self._failing = None, True
        self._due_at = self._clock() + max(self._interval_seconds, RETRY_SECONDS)
