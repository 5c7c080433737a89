"""Reads Stable-Baselines3's VecNormalize, and finds the signs that an actor needs it, without unpickling.

Its statistics are saved apart from the actor, which acts wrongly on raw observations.
"""

import base64
import pickletools
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from volley.convert.pickled_data import Record, array_of, read_pickle
from volley.convert.pth_reading import Doubles
from volley.convert.sb3_spaces import bounded_boxes
from volley.store.policies import read_file
from volley_core.errors import InputError
from volley_core.spaces import Space

# RL Baselines3 Zoo keeps the statistics in a folder beside the model, and many scripts do the reverse.
_NEARBY = ("*", "*/*.pkl", "../*.pkl")
_PICKLE_START = b"\x80"
_PICKLED_NAME = re.compile(rb"VecNormalize|RunningMeanStd|obs_rms")
_BYTES_SEARCHED = 2**20
_IGNORE = "If the observations that you will give it need no normalising, add --normaliser ignore."


@dataclass(frozen=True)
class Statistics:
    """An observation becomes (x - mean) / deviation, clipped to ±`limit`."""

    mean: Doubles
    deviation: Doubles
    limit: float


def read_statistics(file: Path) -> dict[str, Statistics]:
    """By a Dict's keys, or under "" for a Box. Empty if only the rewards were normalised."""
    data = read_file(file)
    try:
        saved = read_pickle(data)
        if not (isinstance(saved, Record) and saved.maker.endswith(" VecNormalize")):
            raise ValueError("it holds something else")
        state = saved.state
        running = state["obs_rms"] if state["norm_obs"] else {}
        parts = running if isinstance(running, dict) else {"": running}
        return {key: _statistics(part.state, state) for key, part in parts.items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} is not a whole VecNormalize ({error}). Give the file that `env.save(path)` wrote."
        ) from None


def refuse_normalised_archive(file: Path, attributes: dict[str, Any], space: dict[str, Any]) -> None:
    """An archive has the last observation that its actor was given, and may have a raw one.

    On-policy algorithms keep a raw one only behind VecNormalize. The others always do: behind VecNormalize
    both are of the last step, and otherwise the raw one is of the step before.
    """
    given, raw = (_array_bytes(attributes.get(name)) for name in ("_last_obs", "_last_original_obs"))
    if given and given == raw:
        return  # At most the rewards were normalised.
    if (nearby := _nearby(file)) is not None:
        raise InputError(
            f"{nearby} suggests that {file} was trained with VecNormalize. If those are its statistics, add "
            f"--vec-normalize {nearby}. {_IGNORE}"
        )
    is_on_policy = "gae_lambda" in attributes
    if (is_on_policy and raw) or any(map(_was_normalised, given, raw, bounded_boxes(space))):
        raise InputError(
            f"{file} was trained with VecNormalize, as its last observation shows, but does not hold the "
            f"statistics. Give the file that `env.save(path)` wrote as --vec-normalize FILE. {_IGNORE}"
        )


def refuse_statistics_nearby(file: Path) -> None:
    """For a PyTorch file."""
    if (nearby := _nearby(file)) is not None:
        raise InputError(
            f"{nearby} suggests that {file} was trained with VecNormalize. Import the .zip that model.save "
            f"wrote, with --vec-normalize {nearby}. {_IGNORE}"
        )


def _nearby(file: Path) -> Path | None:
    paths = (path for pattern in _NEARBY for path in sorted(file.parent.glob(pattern)))
    return next(filter(_holds_statistics, paths), None)


def _statistics(running: dict[str, Any], state: dict[str, Any]) -> Statistics:
    mean, variance = array_of(running["mean"]), array_of(running["var"]) + float(state["epsilon"])
    if not (np.isfinite([mean, variance]).all() and (variance > 0).all()):
        raise ValueError("its statistics are not finite")
    return Statistics(mean, np.sqrt(variance), float(state["clip_obs"]))


def _holds_statistics(path: Path) -> bool:
    """The usual name counts too, since the file may be compressed, or be Git LFS's pointer."""
    if re.search(r"vec_?norm.*\.pkl", path.name.lower()):
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(1) == _PICKLE_START and bool(
                    _PICKLED_NAME.search(stream.read(_BYTES_SEARCHED))
                )
    return False


def _array_bytes(attribute: Any) -> list[bytes | bytearray]:
    """The values of each array in a pickled attribute. Empty if it is missing or damaged."""
    try:
        arguments = [each for _, each, _ in pickletools.genops(base64.b64decode(attribute[":serialized:"]))]
    except (KeyError, TypeError, ValueError):
        return []
    # Before protocol 5, NumPy also writes a type code of one byte.
    return [each for each in arguments if isinstance(each, bytes | bytearray) and len(each) > 1]


def _was_normalised(given: bytes | bytearray, raw: bytes | bytearray, box: Space) -> bool:
    # VecNormalize gives float32, whatever the environment does.
    return len(given) != len(raw) or (_is_outside(given, box) and not _is_outside(raw, box))


def _is_outside(values: bytes | bytearray, box: Space) -> bool:
    """Whether observations lie beyond the bounds. False where those are unknown."""
    if not (box.low and box.high):
        return False
    try:
        rows = np.frombuffer(values, box.dtype).reshape(-1, box.size)
        # The bounds are printed, and so rounded.
        return not np.allclose(rows, rows.clip(box.low, box.high), rtol=1e-3, atol=1e-3)
    except (TypeError, ValueError):
        return False
