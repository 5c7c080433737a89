"""Judges a policy against an opponent: which agents that one plays, the sides, and the openings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from actors.bots import Bot
from actors.envs.interface import Environment
from actors.episodes import Episode
from actors.games import WINS, FixedOpponent, Opening, Pairing, result_metrics
from actors.self_play import SelfPlayEnv
from volley_core.errors import InputError
from volley_core.policy import policy_format
from volley_core.policy.policy import Policy
from volley_core.spec import EnvSpec

Opponent = Mapping[str, Policy] | Bot
"""Policies by their behaviours, or a bot for any."""


def cast(opponent: Opponent, behaviour: str, specs: Mapping[str, EnvSpec]) -> dict[str, bytes | Bot]:
    """Who plays which behaviours against this one. It is empty unless each of its teams has an opponent.

    A bot plays all that have agents in another team. So does a policy that names none, where it fits.
    """
    teams = specs.get(behaviour, next(iter(specs.values()))).teams
    others = [name for name, spec in specs.items() if len({*spec.teams, *teams}) > 1]
    players: dict[str, bytes | Bot]
    if isinstance(opponent, Bot):
        players = dict.fromkeys(others, opponent)
    else:
        if len(opponent) == 1 and opponent.keys().isdisjoint(specs):
            [policy] = opponent.values()
            opponent = dict.fromkeys(_fitting(policy, others, specs), policy)
        for name in opponent.keys() & specs:
            opponent[name].fitted_to(specs[name])
        players = {name: policy_format.encode(replace(p, environment=name)) for name, p in opponent.items()}
    opposed = {team for name in players.keys() & specs for team in specs[name].teams}
    return {} if any(opposed <= {team} for team in teams) else players


def no_team_to_play(opponent: str, behaviour: str) -> InputError:
    return InputError(
        f"The opponent {opponent} finds no team to play other than that of {behaviour}. It needs a game of "
        "two teams, and a policy must be one for the other team's behaviour. In Unity, give opponents "
        "different team ids. In PettingZoo, name them as in red_0 and blue_0."
    )


def opening_against(opponent: FixedOpponent, teams: Sequence[int], *, is_policy: bool) -> Opening | None:
    """Two policies that change sides both open at random, which is fair. Otherwise only the opponent does.

    `is_policy` says that the judged one is a policy, whose own moves are not wanted for a recording.
    """
    if not opponent.opening_moves:
        return None
    are_policies = is_policy and not any(isinstance(each, Bot) for each in opponent.players.values())
    return Opening(range(1, opponent.opening_moves + 1), for_all=are_policies and len(teams) == 2)


def sides(
    env: Environment, teams: Sequence[int], opponent: FixedOpponent, opening: Opening | None, seed: int
) -> list[SelfPlayEnv]:
    """The environment as each of these teams sees it. All get the same openings."""
    pairing = Pairing(0, None, opponent.players, fixed=True, opening=opening, seed=seed)
    return [SelfPlayEnv(env, replace(pairing, team=team)) for team in teams]


def joined(by_side: Sequence[Sequence[Episode]], opening: Opening | None) -> list[Episode]:
    """Two games with the same opening, of which each policy won one, count as drawn: the opening won."""
    played = [sorted(side, key=lambda each: each.order) for side in by_side]
    if opening is not None and opening.for_all and len(played) == 2:
        first, second = played
        twins = _by_opening(second)
        for key, one in _by_opening(first).items():
            if (other := twins.get(key)) is not None and result_of(first[one]) * result_of(second[other]) < 0:
                first[one], second[other] = with_result(first[one], 0), with_result(second[other], 0)
    return [episode for side in played for episode in side]


def result_of(episode: Episode) -> int:
    """1 for a win, -1 for a loss, and otherwise 0."""
    return (episode.game and episode.game.result) or 0


def with_result(episode: Episode, result: int) -> Episode:
    metrics = result_metrics(result)
    return replace(
        episode,
        game=episode.game and replace(episode.game, result=result),
        metrics={**episode.metrics, **metrics},
        agent_metrics=tuple({**each, **metrics} for each in episode.agent_metrics),
    )


def wins_metric(opponent: str) -> str:
    return f"{WINS}/{opponent}"


def naming(opponent: str, episodes: Sequence[Episode]) -> list[Episode]:
    """With a metric for the wins against that one of several opponents."""
    key = wins_metric(opponent)
    return [replace(each, metrics={**each.metrics, key: float(result_of(each) == 1)}) for each in episodes]


def _by_opening(episodes: Sequence[Episode]) -> dict[tuple[int, int], int]:
    """Each one's index, by its scene and the number of games before it there, which decide its opening."""
    by_scene = defaultdict(list)
    for index, episode in enumerate(episodes):
        by_scene[episode.scene].append(index)
    return {(scene, n): index for scene, indices in by_scene.items() for n, index in enumerate(indices)}


def _fitting(policy: Policy, behaviours: Sequence[str], specs: Mapping[str, EnvSpec]) -> list[str]:
    """Refuses a policy that fits none."""
    fitting, errors = [], []
    for name in behaviours:
        try:
            policy.fitted_to(specs[name])
            fitting.append(name)
        except InputError as error:
            errors.append(error)
    if errors and not fitting:
        raise InputError(f"The opponent does not fit. {errors[0]}")
    return fitting
