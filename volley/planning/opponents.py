"""Finds each behaviour's fixed opponents, and tries them before anything starts."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

from actors.bots import Bot
from actors.envs.interface import Environment, Launch
from actors.evaluate import finish
from actors.games import FixedOpponent
from actors.openings import opening_moves
from actors.opponents import cast, no_team_to_play
from volley.config.flags import functions_in
from volley.config.overrides import Given, Overrides
from volley.config.schema import Config
from volley.planning.environment import EnvFacts, Specs, blaming_input
from volley.store.kept_opponents import full_name, load_opponent, short_names
from volley.store.run_store import ReopenedRun
from volley_core.global_generators import open_seeded, restoring_generators

Opponents = Mapping[str, FixedOpponent]
"""One behaviour's, by their full names."""

log = logging.getLogger("volley")


def find_opponents(
    env: EnvFacts, specs: Specs, stores: Mapping[str, ReopenedRun], overrides: Sequence[Overrides]
) -> dict[str, Opponents]:
    """For each of the behaviours that has any. `specs` include those that only opponents play."""
    bots = {full_name(name): replace(Bot.of(f), name=name) for name, f in functions_in(overrides).items()}
    found: dict[str, Opponents] = {}
    unused: dict[str, str] = {}
    for behaviour in env.specs:
        resumed, own = stores.get(behaviour), dict[str, FixedOpponent]()
        given = (Given.of(resumed.overrides) if resumed else env.given).for_behaviour(behaviour)
        names = list(dict.fromkeys(map(full_name, given.values.get("run.opponents", ()))))
        for name, short in zip(names, short_names(names), strict=True):
            run = resumed.store.folder if resumed and name in resumed.earlier.run.opponents else None
            opponent = bots.get(name) or load_opponent(name, run)
            if players := cast(opponent, behaviour, specs):
                own[name] = FixedOpponent(short, players)
            else:
                unused.setdefault(name, behaviour)
        if own:
            found[behaviour] = own
    for name, behaviour in unused.items():
        if not any(name in own for own in found.values()):
            raise no_team_to_play(name, behaviour)
    return _with_openings(found, env)


def only_opposing(opponents: Mapping[str, Opponents], env: EnvFacts, specs: Specs) -> set[str]:
    """The behaviours that opponents always play, which therefore have nothing to learn."""
    every = [each for own in opponents.values() for each in own.values()]
    learning_teams = {team for name in opponents for team in specs[name].teams}
    return {
        name
        for name, spec in specs.items()
        if every
        and all(name in each.players for each in every)
        and learning_teams.isdisjoint(spec.teams)
        and not (name in env.specs and env.config_for(spec).self_play.enabled)
    }


def _with_openings(found: Mapping[str, Opponents], env: EnvFacts) -> dict[str, Opponents]:
    """A Unity player takes long to start, so its games are taken to vary by themselves."""
    with restoring_generators(), ExitStack() as stack:

        @cache
        def opened() -> Environment:
            open_env = partial(env.source.with_scenes(1).open, Launch(seed=0))
            with blaming_input(env.source):
                return stack.enter_context(open_seeded(open_env, seed=0))

        def tried(opponent: FixedOpponent, behaviour: str, config: Config) -> FixedOpponent:
            moves = config.evaluation.opening_moves
            if moves is None and not env.spec.is_unity:
                moves = finish(opening_moves(opened(), behaviour, {}, opponent.players))
                if moves:
                    log.info(
                        "Games against %s would repeat themselves, so up to %d of its first moves are random "
                        "(evaluation.opening_moves).",
                        opponent.name,
                        moves,
                    )
            return replace(opponent, opening_moves=moves or 0)

        return {
            behaviour: {
                name: tried(each, behaviour, env.config_for(env.specs[behaviour]))
                for name, each in own.items()
            }
            for behaviour, own in found.items()
        }
