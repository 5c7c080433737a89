"""Finds a run's recordings, and keeps a copy of each so that a resume learns from the same ones."""

import filecmp
import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from actors.adder import NStepAdder
from actors.demonstrations import (
    Demonstration,
    episode_starts,
    is_volleys,
    read_demonstration,
    read_recording,
)
from actors.recordings.file import MOST_BYTES, SUFFIX
from learner.settings import LearnerSettings
from volley.files import keep_copy
from volley.reports.formatting import count
from volley.store.layout import RunFolder
from volley.store.storage import storage_errors
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.spec import EnvSpec
from volley_core.transitions import TransitionLayout, Transitions, as_bytes, from_bytes

ADVICE = "Give --demos an .arrow file from `volley record`, a .demo file from Unity, or a folder of them."

log = logging.getLogger("volley")


def find_recordings(
    given: Sequence[str], earlier: Sequence[str] = (), folder: RunFolder | None = None
) -> dict[str, bytes]:
    """Each file's contents by its absolute path. A resume gives the run's `earlier` paths and its folder."""
    paths, recordings = dict.fromkeys(file for each in given for file in _files(each)), {}
    _check_size([path for path in paths if str(path) not in earlier])
    for path in paths:
        if folder is not None and str(path) in earlier:
            recordings[str(path)] = _read_again(path, _copy_of(str(path), folder))
        else:
            recordings[str(path)] = _read(path)
    if folder is not None and set(recordings) != set(earlier):
        before, now = (", ".join(paths) or "no recording" for paths in (earlier, recordings))
        log.warning("The run has learnt from %s, and now learns from %s.", before, now)
    return recordings


def recorded_anew(given: Sequence[str], earlier: Sequence[str], folder: RunFolder) -> dict[str, bytes]:
    """As `find_recordings`, for a resume with other rewards. The run's own copies hold the old ones."""

    def is_old(path: Path) -> bool:
        copy = _copy_of(str(path), folder)
        has_changed = path.is_file() and copy.is_file() and not filecmp.cmp(path, copy, shallow=False)
        return str(path) in earlier and not has_changed

    paths = [file for each in given for file in _files(each)]
    if old := [str(path) for path in paths if is_old(path)]:
        log.warning(
            "The run no longer learns from %s, whose rewards are the old ones. Record again, and give that "
            "with --set run.demos=FILE.",
            ", ".join(old),
        )
    return find_recordings([str(path) for path in paths if str(path) not in old])


def recorded_transitions(
    recordings: Mapping[str, bytes], spec: EnvSpec, settings: LearnerSettings
) -> Transitions | None:
    if not recordings:
        return None
    layout = TransitionLayout.in_mode(spec, settings.agents)
    n_step, gamma = settings.workers_n_step, settings.workers_gamma
    new_adder = partial(NStepAdder, layout, n_step, gamma, settings.terminating_gamma)
    parts: list[Demonstration] = []
    starts = episode_starts(recordings)
    for name, data in recordings.items():
        room_bytes = MOST_BYTES - sum(part.rows.nbytes for part in parts)
        if is_volleys(name, data):
            parts.append(read_recording(name, data, spec, new_adder, layout, room_bytes))
        elif layout.agents == 1:
            parts.append(read_demonstration(name, data, spec, n_step, gamma, room_bytes, starts))
        else:
            raise InputError(
                f"{name} needs --agents shared: a .demo file holds one agent, but with --agents "
                f"{settings.agents} a transition holds all {spec.scene_size} of a scene."
            )
    rows = from_bytes(np.concatenate([as_bytes(part.rows) for part in parts]), parts[0].rows.dtype)
    returns = [each for part in parts for each in part.returns]
    found = count(len(rows), "transition")
    if returns:
        found += f", and {count(len(returns), 'episode')} with a mean return of {fmean(returns):.3g}"
    log.info("Learning from %s too: %s.", count(len(parts), "recording"), found)
    return rows


def keep_recordings(recordings: Mapping[str, bytes], folder: RunFolder) -> None:
    with storage_errors(folder.path):
        for name, data in recordings.items():
            keep_copy(_copy_of(name, folder), data)


def _files(given: str) -> list[Path]:
    if not given:
        raise InputError(f"A recording has an empty path. {ADVICE}")
    path = user_path(given).resolve()
    if not path.is_dir():
        return [path]
    # macOS leaves a hidden file with the same suffix beside each file that it copies to another system.
    if not (files := sorted([*path.glob("[!.]*.demo"), *path.glob(f"[!.]*{SUFFIX}")])):
        raise InputError(
            f"{path} holds no .demo or {SUFFIX} file. Unity records into Assets/Demonstrations by default."
        )
    return [file.resolve() for file in files]


def _check_size(paths: Sequence[Path]) -> None:
    sizes = {path: path.stat().st_size for path in paths if path.is_file()}
    if (total := sum(sizes.values())) > MOST_BYTES:
        raise InputError(
            f"The recordings have {total / 2**30:,.2f} GiB, and the limit is {MOST_BYTES / 2**30:g} GiB. The "
            f"largest is {max(sizes, key=sizes.__getitem__)}. Give fewer or shorter ones, or record cameras "
            "with PNG compression."
        )


def _read(path: Path, advice: str = ADVICE) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"The recording {path} is not a file. {advice}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the recording {path}: {error.strerror}. {advice}") from None


def _read_again(original: Path, copy: Path) -> bytes:
    if not copy.is_file():
        advice = "The run's copy is gone too. Add --set run.demos=FILE, or --set run.demos=[] to do without."
        _check_size([original])
        data = _read(original, advice)
        log.warning("The run's copy of %s is gone, so it learns from that file as it is now.", original)
        return data
    data = _read(copy)
    if os.access(original, os.R_OK) and not filecmp.cmp(original, copy, shallow=False):
        log.warning(
            "%s has changed, and the run goes on with its copy of the old one. To learn from the new one, "
            "rename it and add --set run.demos=FILE.",
            original,
        )
    return data


def _copy_of(name: str, folder: RunFolder) -> Path:
    suffix = SUFFIX if name.endswith(SUFFIX) else ".demo"
    return folder.recordings / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}{suffix}"
