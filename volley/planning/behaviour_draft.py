"""Plans the training of one behaviour: its settings, and what its learner starts from."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from actors.demonstrations import recorded_behaviour
from actors.games import FixedOpponent
from volley.config.conflicts import check_action_settings, check_memory, ignored_settings
from volley.config.defaults import DERIVED_AGAIN, Hardware
from volley.config.names import given_for
from volley.config.overrides import Given
from volley.config.schema import Config
from volley.planning import initial_policy, preflight
from volley.planning.environment import EnvFacts, describe
from volley.planning.plans import BehaviourPlan, LearnerStart, Plan, learner_task
from volley.planning.recordings import find_recordings, recorded_anew, recorded_transitions
from volley.reports.formatting import count
from volley.store.behaviour_folders import behaviour_folder, behaviour_folders
from volley.store.policies import load_policy, stored_policy
from volley.store.run_store import ReopenedRun
from volley_core import user_code
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.spec import EnvSpec

log = logging.getLogger("volley")


@dataclass(frozen=True)
class _InitialNetworks:
    """What the learner starts from, and the settings that follow from that."""

    start: LearnerStart
    agents: str
    init: str | None
    has_encoders: bool = False
    """The checkpoint was trained with some."""
    is_plain: bool = False
    """They are known to be plain layers, which read an entity list as a vector."""


class BehaviourDraft:
    """A behaviour that has passed every check that needs no machine. `finish` makes its plan.

    `resumed` is its store, if it has one already. `shared` has what was decided for the whole run, and
    `alone` says that the run has no other behaviour.
    """

    def __init__(
        self,
        env: EnvFacts,
        spec: EnvSpec,
        resumed: ReopenedRun | None,
        shared: Mapping[str, Any],
        opponents: Mapping[str, FixedOpponent],
        *,
        alone: bool,
    ) -> None:
        self._env, self.spec, self.opponents = env, spec, opponents
        by_user = (Given.of(resumed.overrides) if resumed else env.given).for_behaviour(spec.name)
        self._given = _with_initial_policy(by_user, spec.name, resumed, alone)
        asked = self.plan_on(Hardware()).config
        self.recordings = _recordings(asked, spec.name, resumed, alone)
        if asked.imitation.enabled and not self.recordings:
            raise InputError(_lacks_demonstrations(spec.name, alone))
        check_action_settings(asked, spec)
        check_memory(asked)
        self._networks = networks = _initial_networks(asked, spec, by_user, resumed)
        for name, cause in ignored_settings(asked).items():
            log.warning("%s has no effect with %s.", name, cause)
        preflight.check_agents(networks.agents, spec)
        decided: dict[str, Any] = {
            "env.name": env.source.name,
            "run.init": networks.init,
            "run.demos": tuple(self.recordings),
            "run.opponents": tuple(opponents),
            "learner.agents": networks.agents,
            "learner.encoder": _encoder(asked.learner.encoder),
        }
        has_entities = any(sensor.kind == "entities" for sensor in spec.sensors)
        if has_entities and networks.is_plain and asked.learner.attention is None:
            decided["learner.attention"] = False
        self.decide({**shared, **decided})
        task = learner_task(self.plan.config, spec, networks.start)
        self._demonstrations = recorded_transitions(self.recordings, spec, task.settings)
        if task.has_encoders or networks.has_encoders:
            preflight.check_encoders(task)

    def decide(self, values: Mapping[str, Any]) -> None:
        self._given = self._given.with_values(values)
        self.plan = self.plan_on(Hardware())

    def plan_on(self, hardware: Hardware) -> Plan:
        return Plan(
            self._given.resolve(self._env.situation(self.spec, hardware)), self._env.source, self.spec
        )

    @property
    def introduction(self) -> str:
        config, goal = self.plan.config, "no target"
        if config.stop.target is not None:
            goal = f"target {config.stop.target:g} over {count(config.score.window, 'episode')}"
        elif config.stop.target_evaluation is not None:
            goal = f"target {config.stop.target_evaluation:g} without noise"
        learning = f"{config.learner.algo}, {config.learner.agents} agents"
        features = {
            "memory": config.learner.memory,
            "curiosity": config.curiosity.enabled,
            "imitation": config.imitation.enabled,
        }
        learning += "".join(f", {feature}" for feature, is_on in features.items() if is_on)
        if config.imitation.enabled and not config.imitation.task_rewards:
            learning += " without the task's rewards"
        if config.self_play.enabled:
            learning += ", by self-play"
        if self.opponents:
            learning += f", against {' and '.join(each.name for each in self.opponents.values())}"
        return f"{describe(self.spec)}; {goal}. Learning with {learning}."

    def finish(self, config: Config, learner_gpus: float) -> BehaviourPlan:
        """Takes its settings on the hardware that it gets."""
        # Ray does not hide a GPU from an actor that it did not grant one.
        for_now: dict[str, Any] = {} if learner_gpus else {"learner.device": "cpu"}
        plan = BehaviourPlan(
            config=config.with_values(for_now),
            stored_config=_to_store(config, self.spec.name),
            derived=derived_values(config, self._given),
            source=self._env.source,
            spec=self.spec,
            learner_gpus=learner_gpus,
            learner_start=self._networks.start,
            recordings=self.recordings,
            demonstrations=self._demonstrations,
            opponents=self.opponents,
        )
        if self.spec.has_cameras and not learner_gpus:
            preflight.report_pixel_rate(learner_task(plan.config, self.spec, plan.learner_start))
        return plan


def derived_values(config: Config, given: Given) -> dict[str, Any]:
    """Those that a resume should derive again."""
    return {name: config.value(name) for name in DERIVED_AGAIN if name not in given.values}


def _to_store(config: Config, name: str) -> Config:
    """Keeps what was given for behaviours that may yet appear. This one's entry gets its final values."""
    if own := {key: config.value(key) for key in given_for(config, name)}:
        config = config.model_copy(update={"behaviours": config.behaviours | {name: own}})
    return config.with_values({"run.dir": None})


def _with_initial_policy(given: Given, name: str, resumed: ReopenedRun | None, alone: bool) -> Given:
    """Finds the behaviour's part of --init, if it has one. A run folder brings some of its settings."""
    init = given.values.get("run.init")
    if init is None or (resumed and init == resumed.earlier.run.init):
        return given
    if resumed and (resumed.store.checkpoint or resumed.store.resume_point.policy):
        # --resume-if-exists gives the whole run's --init again, which may not have been this one's.
        return given if alone else given.with_values({"run.init": resumed.earlier.run.init})
    path = user_path(init)
    is_shared = not alone and f"behaviours.{name}.run.init" not in given.assignments
    models = initial_policy.models_in(path)
    if is_shared and name not in (behaviour_folders(path) or models or [load_policy(path).environment]):
        log.warning("%s has no policy for %s, which therefore starts untrained.", path, name)
        return given.with_values({"run.init": None})
    path = initial_policy.model_for(name, models) if models else behaviour_folder(path, name)
    inherited = Given.of([initial_policy.inherited_overrides(path, given.values.get("learner.algo"))])
    given = Given({**inherited.assignments, **given.assignments})
    return given if path == user_path(init) else given.with_values({"run.init": path})


def _recordings(asked: Config, name: str, resumed: ReopenedRun | None, alone: bool) -> dict[str, bytes]:
    """Of those that were given for a whole run with several behaviours, each takes the ones made for it."""
    earlier = resumed.earlier.run.demos if resumed else ()
    if resumed and resumed.store.resume_point.changes_rewards and not asked.imitation.enabled:
        recordings = recorded_anew(asked.run.demos, earlier, resumed.store.folder)
    else:
        recordings = find_recordings(asked.run.demos, earlier, resumed.store.folder if resumed else None)
    if alone or "run.demos" in asked.behaviours.get(name, {}):
        return recordings
    return {
        path: data
        for path, data in recordings.items()
        if path in earlier or recorded_behaviour(path, data) == name
    }


def _lacks_demonstrations(name: str, alone: bool) -> str:
    setting = "imitation.enabled" if alone else f"behaviours.{name}.imitation.enabled"
    return (
        f"--imitate needs demonstrations, and {name} has none. Make some with `volley record` and give them "
        f"as --demos FILE, or add --set {setting}=false."
    )


def _initial_networks(
    asked: Config, spec: EnvSpec, by_user: Given, resumed: ReopenedRun | None
) -> _InitialNetworks:
    """The learner starts from the run's checkpoint, its own policy, --init or nothing, in that order."""
    agents, init, own_policy = asked.learner.agents, asked.run.init, None
    if resumed is not None:
        newest = stored_policy(resumed.store.folder.policy)
        if newest is not None and newest.may_have_misread and spec.once_misread:
            change = f"Volley's reading of {', '.join(spec.once_misread)}"
            resumed.store.resume_point = resumed.store.resume_point.after(change)
        own_policy = resumed.store.resume_point.policy
        if (checkpoint := resumed.store.checkpoint) is not None:
            preflight.check_resumable(asked, spec, resumed.earlier, checkpoint)
            episodes = checkpoint.manifest.progress.counts.episodes
            log.info("Resuming from %s, at episode %s.", checkpoint.folder, f"{episodes:,}")
            start = LearnerStart(
                state=checkpoint.learner_state(),
                new_rewards=resumed.store.resume_point.has_old_rewards,
                samples=newest is not None and newest.samples,
            )
            has_encoders = resumed.earlier.learner.encoder is not None
            return _InitialNetworks(start, agents, init, has_encoders, bool(newest and newest.mlp_networks))
        if own_policy is None:
            log.warning("The run has no checkpoint yet, so it starts from its beginning.")
        else:
            log.warning("The run has no checkpoint yet, so it goes on from its policy, with new critics.")
    path = own_policy or (None if init is None else user_path(init))
    if path is None:
        return _InitialNetworks(LearnerStart(), agents, None)
    policy = load_policy(path).fitted_to(spec)
    if not policy.shared and agents == "shared":
        if "learner.agents" in by_user.values:
            raise InputError(
                f"{path} has a network for each agent, so they cannot share one. "
                "Use --agents independent or --agents maddpg."
            )
        agents = "independent"
    config = asked.with_values({"learner.agents": agents, "learner.encoder": _encoder(asked.learner.encoder)})
    start = initial_policy.learner_start(policy, path, config, spec)
    if own_policy is not None and init is not None and start.teacher is None:
        start = replace(start, teacher=initial_policy.teacher_of(user_path(init), config, spec))
    is_plain = start.policy is not None and bool(policy.mlp_networks)
    return _InitialNetworks(start, agents, init and absolute(init), is_plain=is_plain)


def _encoder(name: str | None) -> str | None:
    """A file's name is made absolute, as `absolute` explains."""
    if name is not None and not user_code.names_callable(name):
        raise InputError(
            f"learner.encoder cannot be {name!r}. Name a class or a function in a file or a module, as in "
            "net.py:MyNet."
        )
    if name is not None and name.startswith("__main__:"):
        raise InputError(
            f"learner.encoder cannot be {name!r}, because the learner runs in a process of its own. Put the "
            "class in a file, and name it as in net.py:MyNet."
        )
    return name and user_code.anchored(name)


def absolute(path: str) -> str:
    """A stored path has to mean the same when the run is resumed from another folder."""
    return str(user_path(path).resolve())
