"""One behaviour's clock, its scores and whether it is solved."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, fields, replace
from operator import attrgetter

from actors.envs.curricula import Criterion, Lessons
from actors.episodes import Episode
from actors.scorer import RETURN
from volley.config.schema import Config
from volley.coordinator.diagnosis import Diagnosis, RandomPlay
from volley.coordinator.lessons import LessonSchedule
from volley.coordinator.roles.clock import awake_seconds
from volley.coordinator.roles.counters import Counters, FinishedEpisode
from volley.coordinator.throughput import ThroughputMeter
from volley.scoring import (
    MetricSearch,
    Outcome,
    ScoreWindow,
    apply_stop_rules,
    is_vouched_for,
    scorer_for,
    scores_games,
    share_of_limit,
)
from volley.store.checkpoints import Progress
from volley.store.history import HistoryMark
from volley.store.records import Counts, EpisodeRecord, MetricsRecord, Status
from volley_core.statistics import Statistic, deviation_of_scores, means_of, merge_statistics, values_of

log = logging.getLogger("volley")


class BehaviourStats:
    """Scores episodes, applies the stop rules, and makes the records that describe a behaviour."""

    def __init__(
        self,
        config: Config,
        start: Progress,
        clock: Callable[[], float] = awake_seconds,
        judges: Callable[[Criterion], bool] = lambda _: True,
        name: str = "the environment",
        idle_cores: Callable[[], float] | None = None,
    ) -> None:
        """`judges` is as in `LessonSchedule`, and `idle_cores` as in `ThroughputMeter`."""
        self.counters = Counters(
            transitions=start.counts.transitions,
            dropped=start.dropped_transitions,
            updates=start.counts.updates,
            chosen_hold=start.chosen_hold,
            rewarded=any(map(any, start.window)),
        )
        self.episodes = start.counts.episodes
        self.solved_at = start.solved_at if _has_same_target(start, config) else None
        self.solved_evaluation = start.solved_evaluation if self.solved_at else None
        """The mean score of the confirmation that solved the run, if one did."""
        self.rules, self._clock = config.stop, clock
        self._scorer, self._window = scorer_for(config.score), ScoreWindow(config.score, start.window)
        metric = config.score.metric
        is_known = is_vouched_for(config) or scores_games(config) or any(self._window.scores)
        self._search = None if metric is None or is_known else MetricSearch(metric, name)
        self._has_unscored_games = scores_games(config) and config.self_play.enabled
        self._metrics: deque[Mapping[str, float]] = deque(maxlen=config.score.window)
        """Those of the window's episodes. A resume does not restore them."""
        self._random_play = RandomPlay(start.random_score)
        self._diagnosis = Diagnosis(name, self.counters, config)
        if config.self_play.enabled:
            # Its opponents improve, so no later score can be held against warm-up's.
            self._random_play.forget()
        self._solvable_from = 0
        """The first episode whose window holds none that is overrated."""
        self.lessons = LessonSchedule(config, start, judges)
        self._last_mean = self._window.mean
        """The window's mean, or the one that it had before a new lesson emptied it."""
        self._meter = ThroughputMeter(config.replay.min_samples_per_insert, clock, idle_cores)
        self._seconds = self._last_finish = start.counts.seconds
        self._clock_zero: float | None = None
        self.share_of_run: float | None = None
        """How far several behaviours together are towards the run's limit."""

    @property
    def seconds(self) -> float:
        """The time spent training, which leaves out start-up and shut-down."""
        return self._seconds if self._clock_zero is None else self._clock() - self._clock_zero

    def start_clock(self) -> None:
        """Does nothing if the clock is already running."""
        if self._clock_zero is None:
            self._clock_zero = self._clock() - self._seconds

    def stop_clock(self) -> None:
        self._seconds, self._clock_zero = self.seconds, None

    def counts(self) -> Counts:
        return Counts(
            episodes=self.episodes,
            transitions=self.counters.transitions,
            updates=self.counters.updates,
            seconds=self.seconds,
            mean_score=self._window.mean,
        )

    def recent_scores(self) -> tuple[float, ...]:
        return tuple(self._window.scores)

    def outcome(self) -> Outcome | None:
        """None until a stop rule is met."""
        solved, by_evaluation = self.solved_at is not None, self.solved_evaluation is not None
        return apply_stop_rules(self.rules, self.counts(), solved, by_evaluation=by_evaluation)

    def share_of_limit(self, counts: Counts) -> float | None:
        """How far it is towards the nearest limit, its own or the run's. None if there is none."""
        shares = (share_of_limit(self.rules, counts), self.share_of_run)
        return max((share for share in shares if share is not None), default=None)

    def follow_lessons(self, lessons: Lessons) -> None:
        if self.lessons.follow(lessons, self.counts()):
            self._forget_scores()

    def solve_by_evaluation(self, counts: Counts, mean_score: float) -> None:
        """Takes a confirmation that has passed. `counts` are the run's when its policy was taken."""
        self.solved_at, self.solved_evaluation = counts, mean_score

    def forget_confirmation(self) -> None:
        if self.solved_evaluation is not None:
            self.solved_at = self.solved_evaluation = None

    def score(self, finished: Iterable[FinishedEpisode]) -> list[EpisodeRecord]:
        """Counts episodes in the order they finished, up to the one that ends the run, and ends lessons.

        An episode that began in an earlier lesson is recorded, but is in no mean score. Nor is a game
        against a snapshot, where the score is the result against fixed opponents.
        """
        rules, now, seconds, records = self.rules, self._clock(), self.seconds, []
        for each in sorted(finished, key=attrgetter("finished_at")):
            if self.episodes == rules.max_episodes or (self.solved_at and not rules.past_target):
                break
            self.episodes += 1
            self._last_finish = min(seconds, max(self._last_finish, seconds - (now - each.finished_at)))
            is_unscored = self._has_unscored_games and self._scorer.metric not in each.episode.metrics
            episode = each.episode if is_unscored else self._with_scored_metrics(each.episode)
            if episode.ended_in == self.lessons.current and not self.lessons.in_last_lessons:
                self.lessons.add_returns(episode.own_returns or episode.returns)
            if is_unscored:
                score = math.nan
            elif episode.lessons == self.lessons.current:
                score = self._add_to_window(episode, each.worker)
            else:
                score = self._scorer.score(episode)
            records.append(
                EpisodeRecord(
                    episode=self.episodes,
                    score=score,
                    returns=episode.returns,
                    length=episode.length,
                    duration_seconds=episode.duration_seconds,
                    noise_scale=episode.noise_scale,
                    policy_version=episode.policy_version,
                    worker=each.worker,
                    transitions=self.counters.transitions,
                    seconds=self._last_finish,
                    mean_score=score if self._last_mean is None else self._last_mean,
                    lessons=episode.lessons,
                    metrics=episode.metrics,
                )
            )
            if not self.lessons.in_last_lessons:
                self._end_lessons(self._last_finish)
            elif self.solved_at is None and self._reaches_target():
                self.solved_at = replace(self.counts(), seconds=self._last_finish)
        self._end_lessons(seconds)
        return records

    def _with_scored_metrics(self, episode: Episode) -> Episode:
        if not (added := self._scorer.metrics(episode)):
            return episode
        if (search := self._search) is not None:
            search.see(episode)
            if search.is_missing:
                log.warning("%s", search.complaint(self.counters.latest_statistics.keys() - {RETURN}))
            if search.is_missing or search.is_found:
                self._search = None
        # The counters have taken the episode's own already.
        new = {name: Statistic(value) for name, value in added.items() if name not in episode.metrics}
        merge_statistics(self.counters.statistics, new)
        return replace(episode, metrics={**episode.metrics, **added})

    def _add_to_window(self, episode: Episode, worker: int) -> float:
        """Returns the episode's score."""
        self.lessons.add(score := self._window.add(self._scorer.agent_scores(episode)))
        self._last_mean = self._window.mean
        self._metrics.append(episode.metrics)
        self._random_play.add(worker, episode, score)
        self._diagnosis.add(episode, score, self._random_play.score)
        if episode.overrated:
            if self.rules.target is not None and not self._solvable_from:
                log.warning(
                    "An episode's score is too uncertain to solve the run, because a reward was minus "
                    "infinity or most were NaN. Give finite rewards."
                )
            self._solvable_from = self.episodes + (self._window.scores.maxlen or 0)
        return score

    def _reaches_target(self) -> bool:
        return self.episodes >= self._solvable_from and self._window.reaches(self.rules.target)

    def _end_lessons(self, seconds: float) -> None:
        """A run that has reached its limit stays in the lessons that it has trained in."""
        counts = replace(self.counts(), seconds=seconds)
        progress = self.share_of_limit(counts)
        if progress != 1 and self.lessons.advance(counts, progress):
            self._forget_scores()

    def _forget_scores(self) -> None:
        self._window.clear()
        self._metrics.clear()
        self._random_play.forget()

    def progress(self, history: HistoryMark, restarts: int) -> Progress:
        """What a checkpoint needs to restore these statistics."""
        return Progress(
            counts=self.counts(),
            window=tuple(self._window.agent_scores),
            solved_at=self.solved_at,
            solved_target=self.rules.target,
            solved_window=self._window.scores.maxlen,
            solved_evaluation=self.solved_evaluation,
            solved_target_evaluation=self.rules.target_evaluation,
            history=history,
            restarts=restarts,
            dropped_transitions=self.counters.dropped,
            chosen_hold=self.counters.chosen_hold,
            curricula=self.lessons.status(),
            lesson_scores=self.lessons.scores,
            random_score=self._random_play.score,
        )

    def update(self, status: Status) -> Status:
        """Returns the status with its counts, rates and scores brought up to date."""
        counters, scores, agents = self.counters, self._window.scores, self._window.agent_means()
        learner, throughput = counters.learner, self._meter.measure(counters)
        versions = [report.policy_version for report in counters.workers.values() if report.policy_version]
        lag = max(0.0, learner.version - statistics.fmean(versions)) if learner and versions else None
        return replace(
            status,
            **asdict(self.counts()),
            **asdict(throughput),
            solved_at=self.solved_at,
            solved_evaluation=self.solved_evaluation,
            curricula=self.lessons.status(),
            replay_size=learner.flow.size if learner else status.replay_size,
            dropped_transitions=counters.dropped,
            policy_lag=lag,
            gamma=learner.gamma if learner else status.gamma,
            critic_loss=learner.critic_loss if learner else None,
            actor_loss=learner.actor_loss if learner else None,
            last_score=scores[-1] if scores else None,
            std_score=deviation_of_scores(scores) if scores else None,
            best_score=max(scores, default=None),
            lowest_agent_mean=min(agents, default=None),
            highest_agent_mean=max(agents, default=None),
            random_score=self._random_play.score,
            metrics=self._mean_metrics(),
        )

    def _mean_metrics(self) -> dict[str, float]:
        """Unity's statistics belong to no episode, apart from one that is the score."""
        means = values_of(means_of(self._metrics))
        return (
            means if means.keys() - {RETURN, self._scorer.metric} else self.counters.latest_statistics | means
        )

    def take_metrics(self, status: Status) -> MetricsRecord:
        """A row for the history, with what the environments have reported since the previous row."""
        names = [field.name for field in fields(MetricsRecord) if field.name != "statistics"]
        shared = {name: getattr(status, name) for name in names}
        return MetricsRecord(**shared, statistics=self.counters.take_statistics())


def _has_same_target(start: Progress, config: Config) -> bool:
    """Whether the target that solved the run before a resume still holds."""
    if start.solved_evaluation is not None:
        return start.solved_target_evaluation == config.stop.target_evaluation
    return (start.solved_target, start.solved_window) == (config.stop.target, config.score.window)
