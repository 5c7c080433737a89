"""Translates one behaviour's entry in a trainer file."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from volley.config.defaults import Situation, derive
from volley.config.trainer_file.decisions import Caution, Decision, Left, Taken, left_of, taken_if_usable
from volley.config.trainer_file.models import model_of
from volley.config.trainer_file.reading import Place
from volley.config.trainer_file.schema import Behaviour, Memory, RewardSignal, SelfPlay
from volley_core.files import user_path

_SELF_PLAY = {
    "window": "self_play.pool_size",
    "save_steps": "self_play.snapshot_transitions",
    "swap_steps": "self_play.swap_transitions",
    "play_against_latest_model_ratio": "self_play.newest_share",
    "initial_elo": "self_play.initial_elo",
}
_LEARNT_REWARDS = {"curiosity": "curiosity", "rnd": "curiosity", "gail": "imitation"}
"""The section of Volley's that does the job of each reward signal."""


def translate_behaviour(
    entry: Behaviour, place: Place, others: Mapping[str, Any], file: Path | None
) -> Iterator[Decision]:
    """`others` has the settings from every other source."""
    default = "" if "max_steps" in entry.model_fields_set else ", ML-Agents' default"
    yield Taken((*place, "max_steps"), {"stop.max_transitions": entry.max_steps}, f"agent steps{default}")
    if entry.network_settings.memory is not None:
        yield from _memory(entry.network_settings.memory, (*place, "network_settings", "memory"))
    yield from _reward_signals(entry, (*place, "reward_signals"), others)
    yield from _demonstrations(entry, place, file)
    if entry.self_play is not None:
        yield from _self_play(entry.self_play, (*place, "self_play"))
    yield from left_of(entry)


def translate_init_path(
    given: str, place: Place, earlier: Path | None, file: Path | None
) -> Iterator[Decision]:
    """A bare name is looked for in `earlier`: the behaviour's folder in the run of `initialize_from`."""
    path = user_path(given.replace("\\", "/"))
    if earlier is not None and len(path.parts) == 1:
        path = earlier / path
    if model := next(filter(None, map(model_of, _candidates(path, file))), None):
        yield Taken((*place, "init_path"), {"run.init": str(model.resolve())}, "the checkpoint's model")
    else:
        yield Left("init_path", "no .onnx lies beside it; see the warning")
        yield Caution(
            f"The run does not start from that checkpoint, since no .onnx model of {given} lies beside it. "
            "Put it there, or give it as --init."
        )


def _memory(given: Memory, place: Place) -> Iterator[Decision]:
    yield Taken(place, {"learner.memory": True})
    if "memory_size" in given.model_fields_set:
        width = {"learner.memory_size": given.memory_size // 2}
        yield Taken((*place, "memory_size"), width, "half, since ML-Agents counts an LSTM's two states")
    if "sequence_length" in given.model_fields_set:
        yield Taken((*place, "sequence_length"), {"learner.sequence_length": given.sequence_length})


def _reward_signals(entry: Behaviour, place: Place, others: Mapping[str, Any]) -> Iterator[Decision]:
    signals = entry.reward_signals
    if signals.extrinsic is not None and signals.extrinsic.strength > 0:
        yield from _task_rewards(signals.extrinsic, (*place, "extrinsic"), others)
    elif entry.behavioral_cloning or (signals.gail and signals.gail.strength > 0):
        alone = {"imitation.enabled": True, "imitation.task_rewards": False}
        yield Taken(place, alone, "with no extrinsic reward, it learns from the recordings alone")
    else:
        yield Caution(
            "The file gives the environment's rewards no positive strength, and has no recordings to imitate "
            "instead. So Volley learns from those rewards all the same."
        )
    for name, section in _LEARNT_REWARDS.items():
        if (signal := getattr(signals, name)) is not None:
            yield from _learnt_reward(signal, (*place, name), section)


def _task_rewards(signal: RewardSignal, place: Place, others: Mapping[str, Any]) -> Iterator[Decision]:
    if signal.gamma is not None:
        yield Taken((*place, "gamma"), {"learner.gamma": signal.gamma})
    learner = {**derive(others, Situation()), **others}
    if signal.strength != 1 and not learner.get("learner.normalise_rewards", True):
        yield Taken((*place, "strength"), {"learner.reward_scale": signal.strength})
    elif "strength" in signal.model_fields_set:
        normalised = "rewards are normalised, so their scale does not matter"
        yield Left("strength", "1 changes nothing" if signal.strength == 1 else normalised)


def _learnt_reward(signal: RewardSignal, place: Place, section: str) -> Iterator[Decision]:
    """Its strength is in units of the game's rewards and of ML-Agents' own losses, which no file shows."""
    name = place[-1]
    if signal.strength <= 0:
        yield Left(f"{name}", f"its strength is {signal.strength:g}")
        return
    yield Taken(place, {f"{section}.enabled": True})
    if "strength" in signal.model_fields_set:
        yield Left(f"{name}: strength", f"it is in the game's units; {section}.strength needs none")
    if signal.gamma is not None:
        yield Left(f"{name}: gamma", "learner.gamma discounts all rewards")
    yield from (replace(each, label=f"{name}: {each.label}") for each in left_of(signal))


def _self_play(given: SelfPlay, place: Place) -> Iterator[Decision]:
    yield Taken(place, {"self_play.enabled": True})
    for key, setting in _SELF_PLAY.items():
        if key in given.model_fields_set:
            yield taken_if_usable((*place, key), {setting: getattr(given, key)})
    yield from left_of(given)


def _demonstrations(entry: Behaviour, place: Place, file: Path | None) -> Iterator[Decision]:
    users = (entry.behavioral_cloning, entry.reward_signals.gail)
    if paths := tuple(dict.fromkeys(_locate(each.demo_path, file) for each in users if each)):
        note = "" if all(map(os.path.exists, paths)) else "not found: give --demos"
        yield Taken((*place, "demo_path"), {"run.demos": paths}, note)
    if entry.behavioral_cloning:
        yield from left_of(entry.behavioral_cloning)


def _locate(given: str, file: Path | None) -> str:
    path = user_path(given.replace("\\", "/"))
    return str(next(filter(os.path.exists, _candidates(path, file)), path))


def _candidates(path: Path, file: Path | None) -> list[Path]:
    """ML-Agents looks in the current folder, which is usually the file's own or one above it."""
    return [path, *(folder / path for folder in (file.resolve().parents if file else ()))]
