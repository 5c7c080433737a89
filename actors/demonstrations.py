"""Turns a recording, Unity's or Volley's, into the transitions that a worker would have made of it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from actors.adder import NStepAdder
from actors.envs.interface import End, Ends, Step
from actors.envs.unity.protocol.demo_file import DemoFile, EpisodeStarts, parse_demo
from actors.envs.unity.protocol.errors import ProtocolError
from actors.envs.unity.protocol.messages import AgentRows, Behaviour
from actors.envs.unity.sensor_decoder import SensorDecoder
from actors.recordings import file as recording_file
from actors.recordings.file import MOST_BYTES
from actors.recordings.transitions import check_fit, returns_of, transitions_of
from volley_core.arrays import Bools, Floats
from volley_core.errors import InputError
from volley_core.spec import ActionSpec, EnvSpec, describe_actions, describe_sensors, without_team
from volley_core.transitions import TransitionLayout, Transitions, float_columns

log = logging.getLogger("volley")


@dataclass(frozen=True)
class Demonstration:
    """What one recording holds."""

    rows: Transitions
    returns: list[float]
    """Of the episodes that ended in it."""


def is_volleys(name: str, data: bytes) -> bool:
    """Whether it is from `volley record`, and not a .demo file."""
    return data.startswith(recording_file.MAGIC) or name.endswith(recording_file.SUFFIX)


def read_recording(
    name: str,
    data: bytes,
    spec: EnvSpec,
    adder: Callable[[], NStepAdder],
    layout: TransitionLayout,
    room_bytes: int = MOST_BYTES,
) -> Demonstration:
    """Takes a file from `volley record`. Raises InputError if it is damaged or does not fit the spec."""
    check_fit(name, recording_file.read_header(name, data), spec)
    recording = recording_file.decode(name, data, room_bytes)
    with np.errstate(all="ignore"):
        return Demonstration(
            _finite(name, transitions_of(name, recording, layout, adder)), returns_of(recording)
        )


def read_demonstration(
    name: str,
    data: bytes,
    spec: EnvSpec,
    n_step: int,
    gamma: float,
    room_bytes: int = MOST_BYTES,
    starts: EpisodeStarts | None = None,
) -> Demonstration:
    """Takes a .demo file's contents. Raises InputError if they are damaged or do not fit the spec.

    `starts` are the `episode_starts` of all the recordings that it is used with.
    """
    layout, demo = TransitionLayout.of(spec, 1), _parse(name, data)
    with _blaming(name):
        behaviour = _fitting_behaviour(name, demo, spec)
        recording_file.check_room(name, len(demo.steps), layout, room_bytes)
        rows = SensorDecoder(behaviour).decode(demo.rows(behaviour))
        actions = demo.actions(behaviour, starts or demo.episode_starts())

    continuous = actions[:, : behaviour.continuous_actions]
    if outside := np.count_nonzero(np.abs(continuous) > 1):
        log.warning(
            "%s has %s action values outside [-1, 1]. They are clipped, since no policy acts beyond that.",
            *(name, f"{outside:,}"),
        )
        continuous.clip(-1, 1, out=continuous)
    strays = _has_stray_choice(name, actions, behaviour)
    adder = NStepAdder(layout, n_step, gamma)
    with np.errstate(all="ignore"):
        for index, step in enumerate(_steps(rows, demo.has_final_observations)):
            row = slice(index, index + 1)
            adder.note(step, actions[row], version=0, explored=strays[row])
        transitions = adder.assemble()
        transitions = transitions.compress(~_outside_branches(transitions["action"][:, 0], behaviour))
        return Demonstration(_finite(name, transitions), _returns(rows))


def episode_starts(recordings: Mapping[str, bytes]) -> EpisodeStarts:
    """The evidence by which a behaviour's .demo files are all read in the same way."""
    demos = (_parse(name, data) for name, data in recordings.items() if not is_volleys(name, data))
    return sum((demo.episode_starts() for demo in demos), EpisodeStarts())


def recorded_behaviour(name: str, data: bytes) -> str:
    """The name of the behaviour that a file was recorded for."""
    if is_volleys(name, data):
        return recording_file.read_header(name, data).name
    return without_team(_parse(name, data).behaviour.name)


def _parse(name: str, data: bytes) -> DemoFile:
    with _blaming(name, " Give a whole .demo file, or an .arrow file from `volley record`."):
        return parse_demo(data)


@contextmanager
def _blaming(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise InputError(f"{name} cannot be learnt from: it {error}.{advice}") from None


def _fitting_behaviour(name: str, demo: DemoFile, spec: EnvSpec) -> Behaviour:
    """The recording's behaviour, with the environment's sensors. Names and empty sensors do not count."""
    wanted = [sensor for sensor in spec.sensors if sensor.size]
    behaviours = demo.possible_behaviours(spec.sends_channels_first)
    actions = ActionSpec.unit(behaviours[0].continuous_actions, behaviours[0].discrete_branches)
    for behaviour in behaviours:
        formats = [form for form in behaviour.formats if form.sensor.size]
        if actions == spec.actions and [form.sensor.shape for form in formats] == [s.shape for s in wanted]:
            fitted = tuple(replace(form, sensor=s) for form, s in zip(formats, wanted, strict=True))
            if all(form.sensor.dtype == "uint8" for form in fitted if form.compressed):
                return replace(behaviour, formats=fitted)
    is_unit = spec.actions == ActionSpec.unit(spec.actions.continuous_size, spec.actions.branches)
    raise InputError(
        f"{name} does not fit {spec.name}.\n"
        f"  The recording, of {behaviours[0].name}: {describe_sensors(behaviours[0].sensors)}; "
        f"{describe_actions(actions)}\n"
        f"  The environment, {spec.name}: {describe_sensors(spec.sensors)}; "
        f"{describe_actions(spec.actions)}{'' if is_unit else ', not in [-1, 1] as those of Unity are'}\n"
        "Record again with this environment's sensors and actions."
    )


def _outside_branches(actions: Floats, behaviour: Behaviour) -> Bools:
    choices = actions[:, behaviour.continuous_actions :]
    known = (choices >= 0) & (choices < behaviour.discrete_branches) & (choices == np.rint(choices))
    return ~known.all(axis=1)


def _has_stray_choice(name: str, actions: Floats, behaviour: Behaviour) -> Bools:
    """For each step. Nothing checks what a heuristic chooses, but no policy could imitate such a step."""
    strays = _outside_branches(actions, behaviour)
    if strays.any():
        example = ", ".join(f"{choice:g}" for choice in actions[strays][0, behaviour.continuous_actions :])
        problem = (
            f"{name} has choices such as [{example}] in {strays.sum():,} of its steps, but its branches have "
            f"{list(behaviour.discrete_branches)} choices, counted from 0."
        )
        if strays.mean() > 0.5:
            raise InputError(f"{problem} Correct the agent's heuristic or its branches, and record again.")
        log.warning("%s Those steps are left out.", problem)
    return strays


def _steps(rows: AgentRows, has_final_observations: bool) -> Iterator[Step]:
    """A step for each row. The last row ends its episode, since the recording has no answer to it."""
    agent, rewards, running = np.zeros(1, np.int64), np.array(rows.rewards, np.float32), False
    for index, done in enumerate(rows.done):
        if 0 < index < len(rewards) - 1 and not running:
            # As in training, what comes before an episode's first decision joins that decision's reward.
            rewards[index + 1] += rewards[index]
        row, is_last = slice(index, index + 1), index == len(rewards) - 1
        observations = rows.observations[row]
        frames = None if rows.frames is None else rows.frames[row]
        masks = None if rows.masks is None else rows.masks[row]
        ends = None
        if running and (done or is_last):
            kinds = np.array([_end_kind(rows, index, has_final_observations)])
            ends = Ends(agent, observations, rewards[row], kinds, frames, masks)
        running = not (is_last or (done and has_final_observations))
        yield Step(agent if running else agent[:0], observations, rewards[row], ends, frames, masks)


def _end_kind(rows: AgentRows, index: int, has_final_observations: bool) -> End:
    if not rows.done[index]:
        return End.TRUNCATED
    if not rows.timed_out[index]:
        return End.TERMINATED
    # Some versions of ML-Agents repeat the previous observation in place of the final one.
    seen = [each for each in (rows.observations, rows.frames) if each is not None]
    is_repeated = all(np.array_equal(each[index - 1], each[index]) for each in seen)
    return End.TRUNCATED if has_final_observations and not is_repeated else End.CUT


def _finite(name: str, rows: Transitions) -> Transitions:
    # Unlike indexing, this copies the padding between the columns, and does not leave it uninitialised.
    kept = rows.compress(np.isfinite(float_columns(rows)).all(axis=1)) if len(rows) else rows
    if not len(kept):
        cause = "NaN or infinity in every step" if len(rows) else "no step that leads to another"
        raise InputError(f"{name} cannot be learnt from: it has {cause}. Record again.")
    if len(kept) < len(rows):
        log.warning(
            "%s has NaN or infinity in %d transitions, which are left out.", name, len(rows) - len(kept)
        )
    return kept


def _returns(rows: AgentRows) -> list[float]:
    episodes = np.split(rows.rewards, np.flatnonzero(rows.done) + 1)[:-1]
    return [float(rewards.sum()) for rewards in episodes if len(rewards) > 1]
