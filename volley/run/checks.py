"""What must hold before a run starts, and the settings that follow from the environment."""

from dataclasses import replace
from pathlib import Path

from actors.envs.interface import Launch
from actors.evaluate import frame_of
from protos import policy_format
from protos.errors import InputError
from protos.policy import Policy
from volley.config.schema import Config
from volley.files import user_path
from volley.planning import Plan, draw_seed
from volley.run import machine
from volley.run.joining import is_local
from volley.store.checkpoints import Checkpoint, load_learner_state
from volley.store.inheritance import NETWORK_SETTINGS
from volley.store.policies import load_policy
from volley.store.storage import is_uri


def settle(plan: Plan) -> Plan:
    """Checks a plan against its environment and this machine, and fixes what the config left open."""
    config, spec = plan.config, plan.spec
    if config.learner.agents != "shared" and spec.out_of_step:
        raise InputError(
            f"--agents {config.learner.agents} needs a scene whose agents are fixed and in step, "
            f"but {spec.out_of_step}"
        )
    if plan.source.kind == "editor":
        plan = plan.having("worker", workers=1).having("evaluation", episodes=0)
    elif config.evaluation.video or config.evaluation.watch:
        _try_showing(plan)
    if is_local(config.cluster):
        machine.check_local_memory(plan.shard_bytes * config.replay.shards)
        plan = plan.having(
            "worker", workers=plan.config.worker.workers or machine.local_workers(config.cluster)
        )
        machine.check_local_room(plan.config.worker.workers or 1)
    if (place := config.checkpoint.storage) is not None and not is_uri(place):
        plan = plan.having("checkpoint", storage=str(user_path(place).resolve()))
    return plan if config.run.seed is not None else plan.having("run", seed=draw_seed())


def initial_networks(plan: Plan, *, agents_chosen: bool) -> tuple[Plan, bytes | None, bytes | None]:
    """For --init: the plan, the policy fitted to the environment, and the state that holds its critics."""
    if plan.config.run.init is None:
        return plan, None, None
    path = user_path(plan.config.run.init)
    policy = load_policy(path).fitted_to(plan.spec)
    _check_trainable(policy, path)
    if not policy.shared and plan.config.learner.agents == "shared":
        if agents_chosen:
            raise InputError(
                f"{path} has a network for each agent, so they cannot share one. "
                "Use --agents independent or --agents maddpg."
            )
        plan = plan.having("learner", agents="independent")
    plan = plan.having("run", init=str(path.resolve()))
    critics = load_learner_state(path) if path.is_dir() else None
    return plan, policy_format.encode(replace(policy, updates=0)), critics


def check_continuation(plan: Plan, earlier: Config, checkpoint: Checkpoint) -> None:
    """Refuses changes that the checkpoint's networks or transitions could not survive."""
    was, now = earlier.learner, plan.config.learner
    for name in NETWORK_SETTINGS:
        if was.switch(name) != now.switch(name):
            raise InputError(
                f"learner.{name} is {was.switch(name)} in this run's checkpoint, and cannot become "
                f"{now.switch(name)}. Start a new run from this one with --init."
            )
    stored, layout = checkpoint.manifest.layout, plan.layout
    if stored != layout:
        raise InputError(
            f"The checkpoint has {stored.observation_size} observations and {stored.action_size} actions for "
            f"{stored.agents} agents, but {plan.spec.name} has {layout.observation_size} and "
            f"{layout.action_size} for {layout.agents}. Use the environment that the run began with."
        )


def _try_showing(plan: Plan) -> None:
    """Finds out now, and not at the first evaluation, whether the environment can be watched or recorded."""
    from volley.reports.video import VideoWriter

    settings = plan.config.evaluation
    if settings.video is not None:
        VideoWriter(Path(f"trial.{settings.video}"), None)
    with plan.source.for_episodes(1).open(Launch(0, settings.watch, settings.video is not None)) as env:
        env.reset()
        if settings.video is not None:
            frame_of(env)


def _check_trainable(policy: Policy, path: Path) -> None:
    """The learner stacks its actor networks, so they must be of one kind, though their widths may differ."""
    networks = policy.networks
    kinds = {
        (each.activation, each.negative_slope, each.layer_norm) for n in networks for each in n.layers[:-1]
    }
    depths = {len(network.layers) for network in networks}
    widths = {tuple(len(layer.bias) for layer in network.layers) for network in networks}
    views = {None if n.observes == (n.drives,) else n.observes for n in networks}
    alike = len(kinds) == len(depths) == 1 and views in ({None}, {tuple(range(len(networks)))})
    activation, slope, layer_norm = next(iter(kinds), ("tanh", 0.0, False))
    if not alike or activation == "tanh" or slope < 0 or (layer_norm and len(widths) > 1):
        raise InputError(
            f"{path} can act, but cannot be trained on: that needs the same number of hidden layers in every "
            "network, all with ReLU or all with the same leaky ReLU."
        )
