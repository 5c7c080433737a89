"""From an ENV and layers of settings to a config that suits the environment."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from actors.envs.interface import Environment, Launch
from actors.envs.source import EnvArgument, EnvSource, identify
from actors.envs.tasks import task_spec
from protos.errors import EnvError, InputError, VolleyError
from protos.spec import EnvSpec
from protos.transitions import TransitionLayout
from volley.config.layers import Layer, resolve, values_layer
from volley.config.presets import PRESETS
from volley.config.schema import Config

PRIORITY_BYTES = 16
"""A row's share of the sum tree."""


@dataclass(frozen=True)
class Plan:
    config: Config
    source: EnvSource
    spec: EnvSpec

    @property
    def layout(self) -> TransitionLayout:
        agents = 1 if self.config.learner.agents == "shared" else self.spec.scene_size
        return TransitionLayout(agents, self.spec.observation_size, self.spec.action_size)

    @property
    def fetch_rows(self) -> int:
        return self.config.learner.fetch_batches * self.config.learner.batch_size

    @property
    def shard_bytes(self) -> int:
        replay = self.config.replay
        return replay.shard_capacity * (self.layout.row_bytes + PRIORITY_BYTES * replay.prioritised)

    def having(self, section: str, **values: object) -> "Plan":
        """With settings filled in that are already known to be valid."""
        changed = getattr(self.config, section).model_copy(update=values)
        return replace(self, config=self.config.model_copy(update={section: changed}))


def probe(source: EnvSource) -> EnvSpec:
    """Opens the environment once, so that one which cannot work is refused before anything starts."""
    if source.kind == "task":
        return task_spec(source.name, source.env)
    with _blaming_input(source), source.open(Launch(seed=0)) as env:
        env.reset()
        return env.spec


@contextmanager
def _blaming_input(source: EnvSource) -> Iterator[None]:
    """An environment that fails before it has taken a step is bad input, whatever it raises."""
    try:
        yield
    except EnvError as error:
        raise InputError(str(error)) from None
    except VolleyError:
        raise
    except Exception as error:
        raise InputError(f"{source.name} failed to start: {type(error).__name__}: {error}") from error


def make_plan(
    env: EnvArgument, layers: Sequence[Layer], look: Callable[[EnvSource], EnvSpec] = probe
) -> Plan:
    """The preset goes under `layers`, but is known only once `look` has seen the environment."""
    draft = resolve(layers)
    source = identify(env, draft.env, draft.unity)
    spec = look(source)
    known = source.kind == "task" or "Unity" in spec.kind or "unityagents" in spec.kind
    preset = PRESETS.get(spec.name, {}) if known else {}
    if source.kind != "task":
        preset = {key: value for key, value in preset.items() if not key.startswith("env.")}
    config = resolve([values_layer(preset, f"the preset for {spec.name}"), *layers])
    if source.kind == "task":
        spec = task_spec(source.name, config.env)
    return Plan(config, replace(source, env=config.env), spec).having("env", name=source.name)


@contextmanager
def open_here(
    env: EnvArgument, layers: Sequence[Layer], launch: Launch, episodes: int | None = None
) -> Iterator[tuple[Config, Environment]]:
    """The environment in this process, opened once. `episodes` chooses the number of scenes."""
    with ExitStack() as stack:
        opened: list[Environment] = []

        def look(source: EnvSource) -> EnvSpec:
            with _blaming_input(source):
                opened.append(
                    stack.enter_context((source.for_episodes(episodes) if episodes else source).open(launch))
                )
            return opened[0].spec

        yield make_plan(env, layers, look).config, opened[0]


def draw_seed() -> int:
    return secrets.randbelow(2**31)


def describe(spec: EnvSpec) -> str:
    """One line: the environment, its agents and their sizes."""
    if spec.scene_size == 1:
        agents = f"{spec.scenes} agent{'s that finish on their own' if spec.scenes > 1 else ''}"
    else:
        agents = f"{spec.scenes} scene{'s' * (spec.scenes > 1)} of {spec.scene_size} agents"
    sizes = f"{spec.observation_size} observations, {spec.action_size} action{'s' * (spec.action_size > 1)}"
    return f"{spec.name} ({spec.kind}): {agents}, {sizes}"
