"""Choosing a run folder, and making sure that one process owns it and no other files are lost."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from volley.config.schema import Config
from volley.store import segments
from volley.store.behaviour_folders import whole_run
from volley.store.layout import RunFolder, marks_run
from volley.store.mirror import mirror_for
from volley.store.storage import Storage, storage_errors
from volley_core.errors import InputError
from volley_core.files import user_path

_OWN_NAMES = {
    "episodes": r"part-\d+\.parquet",
    "evaluations": r"part-\d+\.parquet",
    "metrics": r"part-\d+\.parquet",
    "snapshots": r"policy-\d+\.safetensors",
    "evaluated": r"version-\d+\.safetensors",
    "recordings": r"[0-9a-f]{16}\.(demo|arrow)",
    "opponents": r"[0-9a-f]{16}-\d+\.safetensors",
    "checkpoints": r"\d{6,}",
    segments.FOLDER: segments.NAME,
    "logs": r"volley\.log(\.\d)?|(worker|evaluator|ray)-[\w-]+\.(log|out|err)",
    "tensorboard": r"events\.out\.tfevents\..*",
    "videos": r"version-\d+\.(gif|webp|mp4)",
}


def new_folder(name: str) -> RunFolder:
    """Makes one under runs/."""
    stem = f"{safe_name(name) or 'run'}-{time.strftime('%Y%m%d-%H%M%S')}"
    try:
        return RunFolder(make_numbered(Path("runs"), stem))
    except OSError as error:
        raise InputError(f"Cannot make a folder in runs/: {error.strerror}. Give --run-dir.") from None


def make_numbered(parent: Path, stem: str) -> Path:
    """Makes a new folder, which no process that asks at the same moment can also get."""
    parent.mkdir(parents=True, exist_ok=True)
    for name in numbered(stem):
        with suppress(FileExistsError):
            (parent / name).mkdir()
            break
    return parent / name


def numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def safe_name(name: str) -> str:
    """What any file system takes of the name, which may be nothing."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60]


def own_files(folder: RunFolder) -> list[Path]:
    """What a run would have made here. run.json comes last, so that it marks whatever a crash leaves."""
    behaviours = (RunFolder(path) for path in folder.behaviours.glob("*"))
    paths = [path for each in behaviours if each.holds_run() for path in own_files(each)]
    paths += [
        path
        for name, pattern in _OWN_NAMES.items()
        for path in (folder.path / name).glob("*")
        if re.fullmatch(pattern, path.name)
    ]
    files = (folder.policy, folder.best, folder.summary, folder.status, folder.picture, folder.admin_token)
    paths += folder.kept_policies()
    return paths + [file for file in (*files, folder.config, folder.identity) if file.exists()]


def check_free(folder: RunFolder, *, overwrite: bool) -> None:
    """Refuses a folder in which a new run would replace something that the user has not given up."""
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"{folder.path} is a file. Give a folder as --run-dir.")
    if folder.holds_run():
        if (whole := whole_run(folder.path)) != folder.path:
            raise InputError(
                f"{folder.path} holds one behaviour of the run in {whole}, which needs it. Resume or replace "
                "that run as a whole, or choose another --run-dir."
            )
        with locked(folder):
            pass
        if not overwrite:
            raise InputError(
                f"{folder.path} already holds a run. Continue it with `volley resume`, replace it with "
                "--overwrite, or choose another --run-dir."
            )
    elif in_the_way := own_files(folder):
        raise InputError(
            f"{folder.path} holds no run, but a run would replace {in_the_way[0]}. Move that file, or "
            "choose another --run-dir."
        )


def check_unused(config: Config, *, overwrite: bool) -> None:
    """Refuses, before anything is written, places in which a new run would replace something."""
    folder = RunFolder(user_path(config.run.dir or "runs/new"))
    if config.run.dir is not None:
        with storage_errors(folder.path):
            check_free(folder, overwrite=overwrite)
    if (mirror := mirror_for(folder, config.checkpoint.storage)) is not None:
        place = mirror.storage.place
        with storage_errors(place):
            if not marks_run(mirror.stored_metadata() or b""):
                mirror.check_empty()
            elif not overwrite:
                raise InputError(
                    f"{place} already holds a run. Continue it with --resume-if-exists, replace it with "
                    "--overwrite, or choose another checkpoint.storage."
                )


def holds_run(place: str) -> bool:
    """Whether a folder or a storage holds a run that can be resumed."""
    storage = Storage(place)
    with storage_errors(place):
        if not (storage.exists("run.json") and marks_run(storage.read("run.json"))):
            return False
        configured = storage.exists("config.yaml")
        if not configured and _has_results(storage):
            raise InputError(
                f"{place} holds what a run has learnt, but no config.yaml. Put that back, or start a new run "
                "from this one with --init."
            )
        return configured


def _has_results(storage: Storage) -> bool:
    behaviours = (f"behaviours/{name}/run.json" for name in storage.names("behaviours"))
    return bool(storage.names("checkpoints")) or any(map(storage.exists, ("policy.safetensors", *behaviours)))


def clear(folder: RunFolder) -> None:
    for path in own_files(folder):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def is_running(folder: RunFolder) -> bool:
    try:
        with FileLock(folder.lock, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


@contextmanager
def locked(folder: RunFolder) -> Iterator[None]:
    """The operating system frees the lock when the process dies, however it does."""
    lock = FileLock(folder.lock, blocking=False)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another process is running {folder.path}. Stop it with `volley stop`, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write in {folder.path}: {error.strerror}. Choose another folder.") from None
    try:
        yield
    finally:
        lock.release()
