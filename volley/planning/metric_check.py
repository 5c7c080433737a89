"""Refuses a score.metric that the environment does not give, before the run starts."""

import time
from collections.abc import Collection, Sequence

from actors.controller import Controller
from actors.envs.interface import Launch
from actors.envs.source import EnvSource
from actors.rollout import Rollout
from actors.settings import ExplorationSettings
from volley.planning.environment import blaming_input
from volley.planning.plans import Plan
from volley.scoring import MetricSearch, is_vouched_for, scores_games
from volley_core.errors import InputError

MOST_SECONDS = 10.0
"""If random play has not settled it by then, the run starts, and warns if the metric stays away."""


def check_metrics(source: EnvSource, plans: Sequence[Plan], known: Collection[str] = ()) -> None:
    """Plays at random until each behaviour has shown its metric. Those that are `known` need not show."""
    searches = {
        plan.spec.name: MetricSearch(metric, plan.spec.name)
        for plan in plans
        if (metric := plan.config.score.metric) is not None
        and not (metric in known or is_vouched_for(plan.config) or scores_games(plan.config))
    }
    if not searches:
        return
    launch = Launch(seed=0, lessons=dict.fromkeys(source.curricula, 1))
    with blaming_input(source), source.open(launch) as env:
        rollout = Rollout(env, lambda spec: Controller.of(spec, None, ExplorationSettings(), seed=0))
        deadline = time.monotonic() + MOST_SECONDS
        while not all(each.is_found for each in searches.values()) and time.monotonic() < deadline:
            for episode in rollout.advance(rollout.choose()):
                if (search := searches.get(episode.behaviour)) is not None:
                    search.see(episode)
            if missing := next((each for each in searches.values() if each.is_missing), None):
                raise InputError(missing.complaint(env.take_statistics(), of_several=len(plans) > 1))
