"""The evaluator: scores a policy as it is delivered, and finds out whether it should sample its choices."""

import math
import statistics
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace

import numpy as np
import psutil

from actors.controller import Controller
from actors.envs.curricula import Lessons
from actors.envs.interface import Environment
from actors.episodes import Episode
from actors.evaluate import Camera, metrics_of, play
from actors.games import FixedOpponent, Opening
from actors.openings import opening_moves
from actors.opponents import joined, naming, opening_against, result_of, sides, with_result
from actors.rollout import Rollout
from actors.scorer import Scorer
from volley_core.policy.policy import Policy
from volley_core.spec import EnvSpec
from volley_core.statistics import Statistic

ERRORS_TO_BEGIN, ERRORS_TO_GO_ON = 3.0, 1.0
"""The standard errors by which sampling must lead. It needs fewer to go on, or chance would end it."""
COMPARING_EPISODES, COMPARING_SECONDS = 2000, 1.0
"""While sampling may lead, both ways play on for so long, since it may have missed a rare disaster."""
THOROUGH_EPISODES = 150
"""With time to spare, each way plays so many. Ten often miss that one episode in eight gets stuck."""

Recorder = Callable[[int], AbstractContextManager[Camera]]


@dataclass(frozen=True)
class EvaluationRequest:
    """What to play."""

    policies: Mapping[str, bytes]
    """Each behaviour's."""
    episodes: int
    lessons: Lessons = field(default_factory=dict)
    compare: bool = False
    """Whether to try both ways of taking discrete choices."""
    spare_seconds: float = 0.0
    """For so long the comparison plays on, even if its first episodes seem to settle it."""
    scorer: Scorer = field(default_factory=Scorer)
    """By which the two ways are compared."""
    opponents: Sequence[FixedOpponent] = ()
    """Each side plays each of them equally often, for which `episodes` is rounded up."""
    rival: bytes | None = None
    """Another of the behaviour's policies. If it is given, the two play a match instead."""
    opening_moves: int | None = None
    """For that match, the setting evaluation.opening_moves."""


@dataclass(frozen=True)
class EvaluationResult:
    """The episodes that one version of the policy played."""

    version: int
    episodes: tuple[Episode, ...]
    cpu_seconds: float = 0.0
    """The processor time that they took, in the evaluator and its players."""
    metrics: Mapping[str, Statistic] = field(default_factory=dict)
    should_sample: bool | None = None
    """Given in place of episodes, if the policy should take its choices the other way."""
    rival: int | None = None
    """The version that it has played a match against."""


class Evaluator:
    """Scores one behaviour, while any others play along."""

    def __init__(
        self,
        behaviour: str,
        recorder: Recorder | None = None,
        seed: int = 0,
        cpu_seconds: Callable[[], float] | None = None,
    ) -> None:
        """`cpu_seconds` measures what the episodes cost, in place of the processor time and the clock."""
        self._cpu_seconds, self._clock = cpu_seconds or _cpu_seconds, cpu_seconds or time.monotonic
        self._behaviour, self._recorder, self._seeds = behaviour, recorder, np.random.default_rng(seed)
        self.rollout: Rollout | None = None
        """The one under way, or the last."""

    def steps(
        self, env: Environment, request: EvaluationRequest
    ) -> Generator[EvaluationResult | None, None, None]:
        """Yields None after each step of the environment, and at last the result."""
        if request.lessons != env.lessons:
            env.begin_lessons(request.lessons)
        policies = {name: Policy.decode(data) for name, data in request.policies.items()}
        policy, began = policies[self._behaviour], self._cpu_seconds()
        episodes: tuple[Episode, ...] = ()
        if request.rival is not None:
            episodes = yield from self._match(env, policies, request.rival, request)
            rival = Policy.decode(request.rival).version
            yield EvaluationResult(policy.version, episodes, self._cpu_seconds() - began, rival=rival)
            return
        lineups = len(request.opponents) * len(self._teams(env)) or 1
        request = replace(request, episodes=math.ceil(request.episodes / lineups) * lineups)
        if request.compare and policy.branches:
            should_sample, episodes = yield from self._compare(env, policies, request)
            if should_sample != policy.samples:
                yield EvaluationResult(policy.version, (), self._cpu_seconds() - began, {}, should_sample)
                return
        if self._recorder or len(episodes) != request.episodes:
            with self._recorder(policy.version) if self._recorder else nullcontext() as camera:
                episodes = yield from self._play(env, policies, request.opponents, request.episodes, camera)
        yield EvaluationResult(
            policy.version, episodes, self._cpu_seconds() - began, metrics_of(episodes, env)
        )

    def _compare(
        self, env: Environment, policies: Mapping[str, Policy], request: EvaluationRequest
    ) -> Generator[None, None, tuple[bool, tuple[Episode, ...]]]:
        """Returns whether sampling is clearly better, and a greedy policy's last episodes."""
        policy, deadline = policies[self._behaviour], self._cpu_seconds() + COMPARING_SECONDS
        spare_until = self._clock() + request.spare_seconds
        sampling, greedy = ({**policies, self._behaviour: policy.sampling(way)} for way in (True, False))
        episodes, scorer, opponents = max(2, request.episodes), request.scorer, request.opponents
        sampled: list[float] = []
        sampled_returns: list[float] = []
        best: list[float] = []
        while True:
            played = yield from self._play(env, sampling, opponents, episodes)
            sampled += scorer.scores(played)
            sampled_returns += Scorer().scores(played)
            to_beat = statistics.fmean(sampled_returns)
            played = yield from self._play(env, greedy, opponents, episodes, to_beat=to_beat)
            if len(played) < episodes:
                return True, ()
            best += scorer.scores(played)
            lead = statistics.fmean(sampled) - statistics.fmean(best)
            error = math.sqrt((statistics.variance(sampled) + statistics.variance(best)) / len(best))
            is_better = lead > error * (ERRORS_TO_GO_ON if policy.samples else ERRORS_TO_BEGIN)
            is_behind = lead <= (-error if policy.samples else 0)
            if self._clock() < spare_until:
                is_over = is_behind and len(best) >= THOROUGH_EPISODES
            else:
                is_over = is_behind or self._cpu_seconds() > deadline
            if is_over or len(best) >= COMPARING_EPISODES:
                return is_better, () if policy.samples else played
            episodes = len(best)

    def _match(
        self, env: Environment, policies: Mapping[str, Policy], rival: bytes, request: EvaluationRequest
    ) -> Generator[None, None, tuple[Episode, ...]]:
        """The two take each side in turn, and the rival's results count against the policy.

        So it also compares two policies of a behaviour that has one team, and plays only other behaviours.
        """
        name, teams, moves = self._behaviour, self._teams(env), request.opening_moves
        if moves is None:
            moves = yield from opening_moves(env, name, policies, {name: rival})
        opening = Opening(range(1, moves + 1), for_all=True) if moves else None
        teams = teams[:1] if len(teams) == 2 else teams
        games, seed = math.ceil(request.episodes / (2 * len(teams))), self._seed()
        swapped = {**policies, name: Policy.decode(rival)}
        own_sides, rivals_sides = (
            sides(env, teams, FixedOpponent("", {name: each}), opening, seed)
            for each in (rival, request.policies[name])
        )
        played: list[Episode] = []
        for own_side, rivals_side in zip(own_sides, rivals_sides, strict=True):
            own = yield from self._episodes(own_side, policies, games)
            others = yield from self._episodes(rivals_side, swapped, games)
            played += joined([own, [with_result(each, -result_of(each)) for each in others]], opening)
        return tuple(played)

    def _play(
        self,
        env: Environment,
        policies: Mapping[str, Policy],
        opponents: Sequence[FixedOpponent],
        episodes: int,
        camera: Camera | None = None,
        to_beat: float = -math.inf,
    ) -> Generator[None, None, tuple[Episode, ...]]:
        if not opponents:
            return (yield from self._episodes(env, policies, episodes, camera, to_beat))
        teams, played = self._teams(env), list[Episode]()
        games = math.ceil(episodes / (len(opponents) * len(teams)))
        for opponent in opponents:
            opening, by_side = opening_against(opponent, teams, is_policy=True), []
            for side in sides(env, teams, opponent, opening, self._seed()):
                by_side.append((yield from self._episodes(side, policies, games, camera, to_beat)))
                camera = None
            own = joined(by_side, opening)
            played += naming(opponent.name, own) if len(opponents) > 1 else own
        return tuple(played)

    def _episodes(
        self,
        env: Environment,
        policies: Mapping[str, Policy],
        episodes: int,
        camera: Camera | None = None,
        to_beat: float = -math.inf,
    ) -> Generator[None, None, tuple[Episode, ...]]:
        """It gives up on an episode that seems endless, and is still short of the return `to_beat`."""

        def controller_for(spec: EnvSpec) -> Controller | None:
            seed = self._seed()
            return Controller.of(spec, policies[spec.name], seed=seed) if spec.name in policies else None

        self.rollout = rollout = Rollout(env, controller_for)
        env.take_statistics()
        yield
        played: list[Episode] = []
        for finished in play(rollout, self._behaviour, episodes, camera):
            played += finished
            if rollout.is_stuck(self._behaviour, to_beat):
                break
            yield
        return tuple(played)

    def _teams(self, env: Environment) -> Sequence[int]:
        return env.specs.get(self._behaviour, env.spec).teams

    def _seed(self) -> int:
        return int(self._seeds.integers(2**31))


def _cpu_seconds() -> float:
    """The processor time that this process and its living descendants have used."""
    own, seconds = psutil.Process(), 0.0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            seconds += times.user + times.system
    return seconds
