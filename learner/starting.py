"""Makes the update rule that a learner starts with: new, from a checkpoint, or from a policy."""

from dataclasses import dataclass, field, replace

import torch

from learner.assembly import build_rule
from learner.auxiliary.selection import auxiliaries
from learner.horizon import Horizon
from learner.hyperparameters import ActorShape, Hyperparameters
from learner.messages import LearnerTask
from learner.mlp_policies import load_mlp_networks, load_statistics, mlp_networks, mlp_shape
from learner.networks.user_encoder import UserEncoder
from learner.schedule import Schedule
from learner.settings import LearnerSettings
from learner.state import LearnerState, decode_state
from learner.update import NORMALISER_ROWS, UpdateRule
from volley_core.errors import InputError
from volley_core.policy.mlp_network import MlpNetwork
from volley_core.policy.policy import Policy
from volley_core.tensors import Tensors

_OF_REWARDS = (
    *("critic.online.trunk.", "critic.target.trunk.", "critic.adam.", "value_head."),
    *("policy.head.", "policy.choice_head.", "auxiliaries.curiosity.rewarded_updates"),
    *("auxiliaries.curiosity.return_size.", "auxiliaries.discriminator.return_size."),
)
"""The state that depends on the rewards: the critics, the temperatures, and the bonuses' sizes."""
_ASSUMED_UPDATES = 50_000
"""What a policy's statistics rest on, if it does not say."""


class OtherNetworkError(InputError):
    """A policy's weights do not fit the networks that the settings give."""


@dataclass(frozen=True)
class Start:
    """A rule that is ready to learn."""

    rule: UpdateRule
    schedule: Schedule = field(default_factory=Schedule)
    held_networks: tuple[MlpNetwork, ...] = ()
    """What the policy must go on computing while only the critic learns, as its normalisation moves."""
    reward_unit: float = 0.0
    horizon: Horizon = field(default_factory=Horizon)


def start(task: LearnerTask, device: torch.device) -> Start:
    if task.state is not None:
        return _from_state(task, task.state, device)
    if task.policy is not None:
        return _from_policy(task, Policy.decode(task.policy), device)
    return Start(_new_rule(task, device))


def hyperparameters(task: LearnerTask) -> Hyperparameters:
    """Those of a new learner."""
    settings = task.settings
    values = {name: settings.switch(name) for name in LearnerSettings.model_fields}
    values["twin_critics"] = settings.has_twins(task.spec.actions)
    values["batch_size"] = settings.batch_rows
    # Beside a given policy the critic learns alone at first, which must not change what that one reads.
    is_copy = task.fine_tune and task.teacher is None
    shares_encoder = task.has_encoders and settings.encoder is None and not is_copy
    return Hyperparameters(
        **values,
        actor=ActorShape(settings.actor_hidden, bool(settings.layer_norm)),
        critic_layer_norm=settings.layer_norm is not False,
        batches=settings.fetch_batches(task.layout),
        branches=task.spec.actions.branches,
        shares_encoder=shares_encoder or settings.memory,
        prioritised=task.prioritised,
    )


def hold_networks(rule: UpdateRule, networks: tuple[MlpNetwork, ...]) -> None:
    """Makes every copy of the actor network compute what `networks` do."""
    load_mlp_networks(rule.policy, networks)
    rule.restart_actor_from_policy()


def _from_state(task: LearnerTask, data: bytes, device: torch.device) -> Start:
    state = decode_state(data)
    if state.branches != task.spec.actions.branches:
        raise InputError(
            f"The checkpoint has branches of {list(state.branches)} choices, but {task.spec.name} has "
            f"{list(task.spec.actions.branches)}. Use the environment that the run began with."
        )
    teacher = state.tensors.get("auxiliaries.teacher.policy")
    rule = _new_rule(
        replace(task, teacher=None if teacher is None else teacher.tobytes()), device, state=state
    )
    tensors, unit, schedule = state.tensors, state.reward_unit, state.schedule
    if task.new_rewards:
        new = {name: t.cpu().numpy() for name, t in rule.state_dict().items() if name.startswith(_OF_REWARDS)}
        tensors, unit, settings = tensors | new, 0.0, task.settings
        # A critic that learnt alone would change the features that the actor network reads. One with
        # memory leaves them as they are.
        critic_only_updates = (
            0 if state.shares_encoder and not settings.memory else settings.init_critic_updates
        )
        schedule = Schedule(0, critic_only_updates, settings.init_actor_lr_scale)
    if not _load(rule, tensors):
        raise InputError(
            "The checkpoint's networks do not fit these learner settings. Keep the run's algorithm, "
            "layers and encoder, or start a new run from this one with --init."
        )
    held = () if rule.policy.needs_graph else mlp_networks(rule.policy, shared=state.mode == "shared")
    return Start(rule, schedule, held, unit, state.horizon)


def _from_policy(task: LearnerTask, policy: Policy, device: torch.device) -> Start:
    if policy.graph_networks:
        from learner.graph_policies import graph_shape, load_graph_networks

        shape = graph_shape(policy.graph_networks, hyperparameters(task).actor)
    else:
        shape = mlp_shape(policy.mlp_networks)
    rule = _new_rule(task, device, shape)
    if policy.mlp_networks and not rule.policy.needs_graph:
        load_statistics(rule.policy, policy.mlp_networks)
        load_mlp_networks(rule.policy, policy.mlp_networks)
    elif not (
        policy.graph_networks
        and rule.policy.needs_graph
        and load_graph_networks(rule.policy, policy.graph_networks)
    ):
        raise OtherNetworkError("The policy to start from has another network than these settings give.")
    else:
        updates = policy.updates or _ASSUMED_UPDATES
        for statistics in filter(None, (rule.policy.normaliser, rule.policy.changes)):
            statistics.continue_from(NORMALISER_ROWS * updates // rule.hyper.batches)
    rule.restart_actor_from_policy()
    critic_only_updates = task.settings.init_critic_updates
    if task.from_scratch:
        # The critics that were lost had no more updates than that.
        critic_only_updates = min(critic_only_updates, policy.updates)
    actor_share = task.settings.init_actor_lr_scale if task.fine_tune else 1.0
    return Start(rule, Schedule(0, critic_only_updates, actor_share), policy.mlp_networks)


def _new_rule(
    task: LearnerTask,
    device: torch.device,
    actor: ActorShape | None = None,
    state: LearnerState | None = None,
) -> UpdateRule:
    settings = task.settings
    changes: dict[str, object] = {"actor": actor} if actor else {}
    if state is not None:
        changes |= {"actor": state.actor, "shares_encoder": state.shares_encoder}
        if settings.switch("twin_critics") is None:
            changes["twin_critics"] = state.twin_critics
    if task.fine_tune and settings.algo != "sac":
        # Many trained networks live in tanh's tails, and the penalty would drag them out.
        changes["saturation_penalty"] = 0.0
    hyper = hyperparameters(task).model_copy(update=changes)
    name = task.locate_encoder() if task.locate_encoder else settings.encoder
    encoder = None if name is None else UserEncoder(name, device)
    rule = build_rule(hyper, task.sensors, task.layout, device, task.seed, encoder)
    rule.auxiliaries.update(auxiliaries(task, rule))
    return rule


def _load(rule: UpdateRule, stored: Tensors) -> bool:
    """Loads nothing and returns False if the state does not fit. Auxiliary modules may come and go."""
    wanted = rule.state_dict()
    tensors = {name: tensor for name, tensor in wanted.items() if name.startswith("auxiliaries.")}
    for name, array in stored.items():
        if name in tensors or not name.startswith("auxiliaries."):
            tensors[name] = torch.tensor(array)
    if {name: t.shape for name, t in wanted.items()} != {name: t.shape for name, t in tensors.items()}:
        return False
    rule.load_state_dict(tensors)
    return True
