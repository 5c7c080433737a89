"""Turns what the user asked for into the finished plan of a run."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from actors.envs.source import EnvArgument, EnvSource
from volley.config import names
from volley.config.defaults import Hardware, Situation
from volley.config.overrides import Given, Overrides, assigned_values, resolve
from volley.config.schema import Config
from volley.planning import preflight
from volley.planning.allocation import Platform, allocate, allocate_late
from volley.planning.behaviour_draft import BehaviourDraft, absolute, derived_values
from volley.planning.curriculum_checks import check_curricula
from volley.planning.environment import EnvFacts, Specs, examine_environment, probe
from volley.planning.metric_check import check_metrics
from volley.planning.opponents import find_opponents, only_opposing
from volley.planning.plans import BehaviourPlan, RunPlan, draw_seed
from volley.planning.recordings import find_recordings
from volley.scoring import scored_metrics, scores_games
from volley.store import inheritance
from volley.store.policies import stored_policy
from volley.store.run_store import ReopenedRun
from volley.store.storage import is_uri
from volley_core.errors import InputError, unknown_behaviour
from volley_core.files import user_path
from volley_core.spec import EnvSpec

log = logging.getLogger("volley")


@dataclass(frozen=True)
class RunRequest:
    """What the user asked for. On a resume, the overrides begin with the run's stored settings."""

    env: EnvArgument
    overrides: Sequence[Overrides]
    resumed: ReopenedRun | None = None
    resumed_behaviours: Mapping[str, ReopenedRun] = field(default_factory=dict)
    """Those that have folders of their own in it."""


def plan_run(request: RunRequest, platform: Platform) -> RunPlan:
    """Gathers the facts, refuses what cannot work, and then builds the configs.

    Everything that can be checked without Ray is checked before `platform.connect`, because starting Ray
    takes seconds. Only the editor needs Ray earlier.
    """
    resumed, overrides = request.resumed, [*_inherited_overrides(request), *request.overrides]
    asked = resolve(overrides)
    folder = resumed.store.folder.path if resumed else asked.run.dir or "runs"
    preflight.check_outlasts_job(asked.checkpoint.storage or folder)
    recordings = {} if resumed else find_recordings(asked.run.demos)
    env = examine_environment(request.env, overrides, lambda source: _describe(source, asked, platform))
    shared = _shared_decisions(asked, env.source)
    whole_run = env.given.with_values(shared)
    shown = env.specs
    env, owner = _with_stored_behaviours(env, resumed)
    stores = dict(request.resumed_behaviours)
    if resumed is not None:
        env = replace(env, given=_as_first_given(env, resumed, owner))
        stores |= {} if owner is None else {owner: resumed}
    _check_named_behaviours(env, asked, resumed)
    specs = {**shown, **env.specs}
    opponents = find_opponents(env, specs, stores, request.overrides)
    if opposing := frozenset(only_opposing(opponents, env, specs) - stores.keys()):
        log.info("Only opponents play %s.", " and ".join(sorted(opposing)))
        env = replace(env, specs={name: spec for name, spec in env.specs.items() if name not in opposing})
        if len(env.specs) == 1 and not stores:
            owner = env.spec.name
    drafts = [
        BehaviourDraft(
            env, spec, stores.get(name), shared, opponents.get(name, {}), alone=len(env.specs) == 1
        )
        for name, spec in env.specs.items()
    ]
    _check_recordings_are_used(recordings, drafts)
    _check_self_play(drafts, request.overrides)
    check_curricula(env, [draft.plan for draft in drafts], owner)
    if env.source.kind != "editor":
        for draft in drafts:
            preflight.check_rendering(env.source, draft.plan.config.evaluation)
        known = scored_metrics(resumed.earlier) if resumed else ()
        check_metrics(env.source, [draft.plan for draft in drafts], known)

    plans = allocate(drafts, platform)
    if (own := next((plan for plan in plans if plan.spec.name == owner), None)) is not None:
        return RunPlan(own.config, own.stored_config, own.derived, plans, owner, env, opposing)
    config = whole_run.resolve(Situation(hardware=Hardware(workers=plans[0].config.worker.workers)))
    stored = config.with_values({"run.dir": None})
    return RunPlan(config, stored, derived_values(config, whole_run), plans, None, env, opposing)


def plan_late_behaviour(run: RunPlan, spec: EnvSpec, platform: Platform, behaviours: int) -> BehaviourPlan:
    """For one that has appeared in a live run. `behaviours` includes it."""
    draft = BehaviourDraft(run.env, spec, None, _shared_decisions(run.config, run.source), {}, alone=False)
    if draft.plan.config.self_play.enabled:
        log.warning(
            "%s was not there at the start, so it learns without self-play until a resume with --self-play.",
            spec.name,
        )
        draft.decide({"self_play.enabled": False})
    log.info("A new behaviour has appeared. %s", draft.introduction)
    return allocate_late(draft, platform, run.config.worker.workers, behaviours)


def _inherited_overrides(request: RunRequest) -> list[Overrides]:
    """A new run that is given a run folder as --init takes that run's settings for the environment."""
    if request.resumed is not None or (init := Given.of(request.overrides).values.get("run.init")) is None:
        return []
    path = user_path(init)
    if (run := inheritance.settings_of(path)) is None:
        return []
    if scores_games(run) and not Given.of(request.overrides).values.get("run.opponents"):
        # Its opponents do not come along, and without any there are no wins to count.
        run = run.with_values({"score.metric": None})
    return [inheritance.environment_overrides(run, request.env, path)]


def _describe(source: EnvSource, asked: Config, platform: Platform) -> Specs:
    if source.kind != "editor":
        return probe(source)
    if (asked.worker.workers or 1) > 1:
        raise InputError("The editor can serve only one worker. Give --workers 1, or train a build.")
    platform.connect(asked, 1)
    # A missing GPU is refused before the user is asked to press Play.
    platform.resources().learner_gpus(asked.learner.device)
    return platform.describe_editor(source, asked)


def _with_stored_behaviours(env: EnvFacts, resumed: ReopenedRun | None) -> tuple[EnvFacts, str | None]:
    """The facts with every behaviour of the run, whether it has shown or not, and the run folder's owner."""
    if resumed is not None and (stored := resumed.store.metadata.behaviours):
        if len(stored) == 1 and stored.keys().isdisjoint(env.specs) and env.source.unity.behaviour:
            # `unity.behaviour` hands a run of one behaviour to another that is alike.
            return env, env.spec.name
        if (env.source.unity.behaviour and len(stored) > 1) or stored.keys().isdisjoint(env.specs):
            raise InputError(
                f"The run trains {', '.join(stored)}, but would now have {', '.join(env.specs)}. Use the "
                "environment and the settings that it began with, or start a new run from it with --init."
            )
        specs = {name: _in_build(each.spec(name), env.spec) for name, each in stored.items()}
        return replace(env, specs=specs | dict(env.specs)), resumed.store.metadata.owner
    if resumed is None or not (resumed.store.checkpoint or resumed.store.resume_point.policy):
        return env, env.spec.name if len(env.specs) == 1 else None
    # The run can have only one behaviour, as every run of version 0.1.
    policy = stored_policy(resumed.store.folder.policy)
    name = env.spec.name if policy is None or len(env.specs) == 1 else policy.environment
    if name not in env.specs:
        raise unknown_behaviour(env.source.name, name, list(env.specs))
    unity = env.source.unity.model_copy(update={"behaviour": env.source.unity.behaviour or name})
    return replace(env, specs={name: env.specs[name]}, source=replace(env.source, unity=unity)), name


def _in_build(stored: EnvSpec, shown: EnvSpec) -> EnvSpec:
    """For a behaviour that has yet to appear. How it sends its pictures is unknown, so assume the worst."""
    kinds = ("image", "grid") if shown.sends_channels_first else ("grid",)
    pictures = tuple(sensor.name for sensor in stored.sensors if sensor.kind in kinds)
    return replace(
        stored,
        is_unity=shown.is_unity,
        sends_channels_first=shown.sends_channels_first,
        once_misread=pictures,
    )


def _as_first_given(env: EnvFacts, resumed: ReopenedRun, owner: str | None) -> Given:
    """A stored config spells out every default. Those must not hide the defaults of a new behaviour."""
    algo = Given().with_values({"learner.algo": resumed.earlier.learner.algo})
    usual = algo.resolve(None if owner is None else env.situation(env.specs[owner], Hardware()))
    owners = set() if owner is None else names.given_for(resumed.earlier, owner)
    hiding = [
        one
        for one in resumed.stored.assignments
        if not (one.setting.is_shared or one.behaviour or one.key == "learner.algo")
        and (one.key in owners or one.value == usual.value(one.key))
    ]
    return Given({key: one for key, one in env.given.assignments.items() if one not in hiding})


def _check_named_behaviours(env: EnvFacts, asked: Config, resumed: ReopenedRun | None) -> None:
    """Only in Unity can one that has settings of its own still appear."""
    if env.source.unity.behaviour:
        return
    known = {scope for name in env.specs for scope in names.scopes_of(name)}
    known.update(resumed.earlier.behaviours if resumed else ())
    for name in asked.behaviours.keys() - known:
        if not env.spec.is_unity:
            raise unknown_behaviour(env.source.name, name, list(env.specs))
        log.warning(
            "Warning: There are settings for the behaviour %s, but so far the build has only %s. It is "
            "trained if it appears.",
            name,
            ", ".join(env.specs),
        )


def _check_recordings_are_used(recordings: Collection[str], drafts: Sequence[BehaviourDraft]) -> None:
    for path in recordings:
        if len(drafts) > 1 and not any(path in draft.recordings for draft in drafts):
            behaviours = [draft.spec.name for draft in drafts]
            raise InputError(
                f"{path} was recorded for none of {', '.join(behaviours)}. Give it to one of them, as in "
                f"--set behaviours.{behaviours[0]}.demos=FILE."
            )


def _check_self_play(drafts: Sequence[BehaviourDraft], given: Sequence[Overrides]) -> None:
    """ML-Agents takes `self_play` for a build with one team, so its trainer file is not refused for that."""
    playing = [draft for draft in drafts if draft.plan.config.self_play.enabled]
    for draft in drafts:
        if (agents := draft.plan.config.learner.agents) != "shared" and (draft in playing or draft.opponents):
            asked = "Self-play" if draft in playing else "An opponent"
            raise InputError(f"{asked} needs --agents shared, since teams change sides, and not {agents}.")
    if len({team for draft in playing for team in draft.spec.teams}) != 1:
        return
    problem = (
        f"Self-play needs two teams, but the agents of {' and '.join(draft.spec.name for draft in playing)} "
        "are all in one. In Unity, give opponents different team ids. In PettingZoo, name them as in red_0 "
        "and blue_0."
    )
    if any(value for key, value in assigned_values(given).items() if key.endswith("self_play.enabled")):
        raise InputError(problem)
    log.warning("Warning: %s The run goes on without it.", problem)
    for draft in playing:
        draft.decide({"self_play.enabled": False})


def _shared_decisions(asked: Config, source: EnvSource) -> dict[str, Any]:
    """Takes the whole run's settings, since a resumed behaviour's own have a storage within the run's."""
    storage = asked.checkpoint.storage
    return {
        "run.seed": draw_seed() if asked.run.seed is None else asked.run.seed,
        "checkpoint.storage": storage if storage is None or is_uri(storage) else absolute(storage),
        **({"evaluation.episodes": 0} if source.kind == "editor" else {}),
    }
