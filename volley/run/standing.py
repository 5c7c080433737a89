"""Where a run stands: its clock, its scores and whether it is solved, as records for everyone else."""

import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from actors.rollout import Episode
from volley.config.schema import Config
from volley.run.crew import Crew
from volley.run.pace import PaceMeter
from volley.run.supervision import Member
from volley.scoring import ScoreWindow, verdict
from volley.store.checkpoints import Progress
from volley.store.history import HistoryMark
from volley.store.records import Counts, EpisodeRecord, MetricsRecord, State, Status


class Standing:
    def __init__(self, config: Config, crew: Crew, start: Progress) -> None:
        self._rules, self._crew = config.stop, crew
        self._window = ScoreWindow(config.score, start.window)
        self._meter = PaceMeter(config.replay.min_samples_per_insert)
        self.episodes = start.counts.episodes
        self.solved_at = start.solved_at if start.solved_target == config.stop.target else None
        self._seconds = self._last_finish = start.counts.seconds
        self._clock_zero: float | None = None

    def run_clock(self, running: bool) -> None:
        self._seconds = self.seconds
        self._clock_zero = time.monotonic() - self._seconds if running else None

    @property
    def seconds(self) -> float:
        return self._seconds if self._clock_zero is None else time.monotonic() - self._clock_zero

    def counts(self) -> Counts:
        tally = self._crew.tally
        return Counts(self.episodes, tally.transitions, tally.updates, self.seconds, self._window.mean)

    def verdict(self) -> tuple[State, str] | None:
        return verdict(self._rules, self.counts(), self.solved_at is not None)

    def score(self, finished: Iterable[tuple[int, Episode]]) -> list[EpisodeRecord]:
        """Counts episodes in the order they finished, up to the one that ends the run."""
        rules, now, records = self._rules, time.monotonic(), []
        seconds = self.seconds
        for worker, episode in sorted(finished, key=lambda pair: pair[1].finished_at):
            if self.episodes == rules.max_episodes or (self.solved_at and not rules.past_target):
                break
            self.episodes += 1
            self._last_finish = min(seconds, max(self._last_finish, seconds - (now - episode.finished_at)))
            score, mean = self._window.add(episode.returns), self._window.mean
            assert mean is not None
            records.append(
                EpisodeRecord(
                    episode=self.episodes,
                    score=score,
                    returns=episode.returns,
                    length=episode.length,
                    duration_seconds=episode.duration_seconds,
                    noise_scale=episode.noise_scale,
                    policy_version=episode.policy_version,
                    worker=worker,
                    transitions=self._crew.tally.transitions,
                    seconds=self._last_finish,
                    mean_score=mean,
                )
            )
            if self.solved_at is None and self._window.reaches(rules.target):
                self.solved_at = replace(self.counts(), seconds=self._last_finish)
        return records

    def progress(self, history: HistoryMark, restarts: int) -> Progress:
        window, dropped = tuple(self._window.returns), self._crew.tally.dropped
        return Progress(self.counts(), window, self.solved_at, self._rules.target, history, restarts, dropped)

    def status(self, known: Status, members: Sequence[Member]) -> Status:
        """`known` with everything that changes as the run trains brought up to date."""
        crew, scores, agents = self._crew, self._window.scores, self._window.agent_means()
        tally, learner = crew.tally, crew.tally.learner
        pace = self._meter.measure(tally)
        versions = [report.policy_version for report in tally.workers.values() if report.policy_version]
        return replace(
            known,
            **asdict(self.counts()),
            **asdict(pace),
            solved_at=self.solved_at,
            endpoint=crew.endpoint,
            weights_version=crew.version,
            workers=sum(worker.started for worker in crew.workers),
            workers_wanted=crew.workers_wanted,
            replay_size=learner.flow.size if learner else known.replay_size,
            more_workers_help=pace.bottleneck == "workers",
            dropped_transitions=tally.dropped,
            policy_lag=max(0.0, learner.version - statistics.fmean(versions))
            if learner and versions
            else None,
            critic_loss=learner.critic_loss if learner else None,
            actor_loss=learner.actor_loss if learner else None,
            last_score=scores[-1] if scores else None,
            std_score=statistics.pstdev(scores, self._window.mean) if scores else None,
            best_score=max(scores, default=None),
            lowest_agent_mean=min(agents, default=None),
            highest_agent_mean=max(agents, default=None),
            processes=tuple(process for member in members for process in member.processes()),
        )

    def metrics(self, status: Status) -> MetricsRecord:
        tally = self._crew.tally
        reported = {name: statistic.value for name, statistic in tally.statistics.items()}
        tally.statistics = {}
        shared = MetricsRecord.__dataclass_fields__.keys() - {"statistics"}
        return MetricsRecord(**{name: getattr(status, name) for name in shared}, statistics=reported)
