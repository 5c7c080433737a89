"""Finds out whether games against an opponent would repeat themselves, and how to open them if so."""

import statistics
from collections import defaultdict
from collections.abc import Generator, Mapping
from dataclasses import replace
from functools import partial

from actors.bots import Bot
from actors.controller import Controller
from actors.envs.interface import Ends, Environment, Step
from actors.games import Pairing, Player
from actors.rollout import Rollout
from actors.self_play import SelfPlayEnv
from volley_core.policy.policy import Policy
from volley_core.spec import EnvSpec

TRIAL_GAMES, TRIAL_STEPS = 8, 20
MOST_ALIKE = 2
"""A game repeats itself if its trials go in no more ways than this. Either side may be the one to begin."""
MOST_MOVES, MOVES_SHARE = 3, 1 / 3
"""The longest opening, and the most that it takes of the moves that an agent makes in random play."""
RANDOM_STEPS = 100


def opening_moves(
    env: Environment, behaviour: str, policies: Mapping[str, Policy | Bot], opponents: Mapping[str, Player]
) -> Generator[None, None, int]:
    """Returns the most random moves that a game needs, which is 0 if it varies by itself.

    It yields after each step. A behaviour that has no policy gets zero actions.
    """
    for team in env.specs.get(behaviour, env.spec).teams:
        pairing, games = Pairing(0, team, opponents, fixed=True), list[bytes]()
        for trial in range(TRIAL_GAMES):
            against = SelfPlayEnv(env, replace(pairing, seed=trial))
            rollout = Rollout(against, partial(_controller, policies, env, TRIAL_GAMES + trial))
            games += yield from _first_games(rollout, behaviour)
            if not 0 < len(set(games)) <= MOST_ALIKE:
                return 0
            if len(games) >= TRIAL_GAMES:
                break
    rollout, lengths = Rollout(env, lambda spec: Controller.of(spec, None)), list[int]()
    for _ in range(RANDOM_STEPS):
        lengths += [each.length for each in rollout.advance(rollout.choose()) if each.behaviour == behaviour]
        if len(lengths) >= TRIAL_GAMES:
            break
        yield
    return min(MOST_MOVES, int(MOVES_SHARE * statistics.fmean(lengths or [RANDOM_STEPS])))


def _controller(
    policies: Mapping[str, Policy | Bot], env: Environment, seed: int, spec: EnvSpec
) -> Controller | None:
    if isinstance(policy := policies.get(spec.name), Bot):
        return policy.controller(spec, env, seed=seed)
    return None if policy is None else Controller.of(spec, policy.fitted_to(spec), seed=seed)


def _first_games(rollout: Rollout, behaviour: str) -> Generator[None, None, list[bytes]]:
    """Returns all that the behaviour saw in the first steps of each scene's first game."""
    seen: dict[int, bytes] = defaultdict(bytes)
    over: set[int] = set()

    def note(rows: Step | Ends) -> list[int]:
        scenes: list[int] = (rows.agents // rollout.env.specs[behaviour].scene_size).tolist()
        for row, scene in enumerate(scenes):
            if scene not in over:
                frame = b"" if rows.frames is None else rows.frames[row].tobytes()
                seen[scene] += rows.observations[row].tobytes() + rows.rewards[row].tobytes() + frame
        return scenes

    for _ in range(TRIAL_STEPS):
        if (step := rollout.steps.get(behaviour)) is not None:
            over.update(note(step.ends) if step.ends else ())
            note(step)
        if over and len(over) == len(seen):
            break
        rollout.advance(rollout.choose())
        yield
    return list(seen.values())
