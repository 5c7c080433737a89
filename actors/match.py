"""Plays the episodes of `volley eval` and `record`: one behaviour, with any partners and opponents."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from actors.bots import Bot
from actors.controller import Controller
from actors.envs.interface import Environment
from actors.episodes import LONG_EPISODE_STEPS, Episode
from actors.evaluate import Camera, finish, play
from actors.exploration import Explorer
from actors.games import FixedOpponent
from actors.openings import opening_moves
from actors.opponents import joined, naming, opening_against, sides
from actors.recordings.recorder import Recorder
from actors.rollout import Rollout
from actors.settings import ExplorationSettings
from volley_core.errors import InputError
from volley_core.policy.policy import Policy
from volley_core.spec import EnvSpec

ENDLESS_STEPS = 40 * LONG_EPISODE_STEPS
"""A behaviour is given so many steps to appear, and to end an episode if it never did in training."""

log = logging.getLogger("volley")


@dataclass(frozen=True)
class Match:
    """Plays the `policies` of all behaviours, and returns the episodes of the behaviour `name`."""

    name: str
    policies: Mapping[str, Policy | Bot]
    noise: float
    seed: int
    never_ended: bool
    """Whether the policy comes from a run in which no episode ended."""
    recorder: Recorder | None = None

    def play(self, env: Environment, episodes: int, camera: Camera | None) -> list[Episode]:
        rollout = Rollout(env, lambda spec: self._controller(spec, env))
        played: list[Episode] = []
        for steps, ended in enumerate(play(rollout, self.name, episodes, camera, self.recorder)):
            played += ended
            if steps == ENDLESS_STEPS and self.name not in rollout.steps:
                raise InputError(
                    f"No agent of {self.name} has appeared in {steps:,} steps. Give the build and the "
                    f"parameters in which it does, or score one of {', '.join(rollout.steps)}."
                )
            if self.never_ended and steps == ENDLESS_STEPS and not played:
                raise InputError(
                    f"No episode of {self.name} ended in training, nor now in {steps:,} steps. Add "
                    "--max-episode-steps N, to score that many steps of each."
                )
        return sorted(played, key=lambda episode: episode.order)

    def play_against(
        self,
        opponents: Sequence[FixedOpponent],
        env: Environment,
        episodes: int,
        camera: Camera | None,
        moves: int | None,
    ) -> list[Episode]:
        """Opponents and sides share the games evenly. `moves` is the setting evaluation.opening_moves."""
        teams, played = env.specs.get(self.name, env.spec).teams, list[Episode]()
        is_policy = isinstance(self.policies[self.name], Policy) and self.recorder is None
        for index, opponent in enumerate(opponents[:episodes]):
            match = replace(self, policies={**_decoded(opponent), **self.policies})
            opponent = replace(opponent, opening_moves=match._opening_moves(env, opponent, moves))
            if opening := opening_against(opponent, teams, is_policy=is_policy):
                whose = "both sides'" if opening.for_all else "the opponent's"
                log.info(
                    "To vary the games, up to %d of %s first moves are random (evaluation.opening_moves).",
                    opponent.opening_moves,
                    whose,
                )
            games, by_side = len(range(index, episodes, len(opponents))), []
            for number, side in enumerate(sides(env, teams[:games], opponent, opening, self.seed + 1)):
                by_side.append(match.play(side, len(range(number, games, len(teams))), camera))
                camera = None
            own = joined(by_side, opening)
            played += naming(opponent.name, own) if len(opponents) > 1 else own
        return played

    def _opening_moves(self, env: Environment, opponent: FixedOpponent, given: int | None) -> int:
        if given is not None or self.noise:
            return given or 0
        moves = finish(opening_moves(env, self.name, self.policies, opponent.players))
        env.take_statistics()
        return moves

    def _controller(self, spec: EnvSpec, env: Environment) -> Controller | None:
        if (policy := self.policies.get(spec.name)) is None:
            return None
        if self.recorder is not None and spec.name == self.name:
            self.recorder.begin(spec)
        noise = self.noise if spec.name == self.name else 0.0
        if noise and not spec.actions.continuous_size:
            raise InputError(f"noise is added to continuous actions, and {spec.name} has none. Leave it out.")
        exploration = ExplorationSettings(
            noise="gaussian" if noise else "off", scale=noise, lowest_scale=None
        )
        if isinstance(policy, Bot):
            return policy.controller(spec, env, exploration, self.seed)
        explorer = Explorer(exploration, spec.actions.continuous_size, self.seed)
        controller = Controller(spec, explorer, policy.fitted_to(spec))
        _report_other_bounds(policy, spec)
        return controller


def _decoded(opponent: FixedOpponent) -> dict[str, Policy | Bot]:
    """They also play any teammates that have no policy of their own."""
    return {name: p if isinstance(p, Bot) else Policy.decode(p) for name, p in opponent.players.items()}


def _report_other_bounds(policy: Policy, spec: EnvSpec) -> None:
    """A model's own library gives its actions as they are, so its user may not expect them to be scaled."""
    own, wanted = (np.array([each.low, each.high]) for each in (policy.actions, spec.actions))
    if not np.allclose(own, wanted, atol=1e-5):
        # A PyTorch file that records no bounds is imported with these, and expects others.
        is_open = not (policy.imported or policy.environment) and (own == [[[-1]], [[1]]]).all()
        log.log(
            logging.INFO if is_open else logging.WARNING,
            "The model's actions lie between %s and %s. They are scaled to the bounds of %s, %s and %s.",
            *own[:, 0].tolist(),
            spec.name,
            *wanted[:, 0].tolist(),
        )
