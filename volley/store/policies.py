"""Finding and reading policy files."""

from os import PathLike
from pathlib import Path

from protos import policy_format
from protos.errors import InputError
from protos.policy import Policy
from volley.files import user_path, write_atomically
from volley.store.folder import RunFolder


def load_policy(path: str | PathLike[str], snapshot: int | str | None = None) -> Policy:
    """Reads a policy file, or a run folder's policy: the newest, the `"best"`, or a numbered snapshot."""
    file = find_policy(Path(path), snapshot)
    return policy_format.decode(read_policy_bytes(file), str(file))


def stored_policy(file: Path) -> Policy | None:
    """None if the file is missing or damaged."""
    try:
        return policy_format.decode(file.read_bytes())
    except (FileNotFoundError, InputError):
        return None


def keep_policy(folder: RunFolder, file: Path) -> Path | None:
    """Copies a policy that is about to be replaced to a name that has its version, and returns that."""
    if (policy := stored_policy(file)) is None:
        return None
    kind = "best" if file == folder.best else "policy"
    kept = folder.path / f"{kind}-version-{policy.version:07d}.safetensors"
    write_atomically(kept, file.read_bytes(), durable=True)
    return kept


def find_policy(path: Path, snapshot: int | str | None = None) -> Path:
    path = user_path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a policy file or a run folder.")
    if not path.is_dir():
        if snapshot is not None:
            raise InputError(f"{path} is a single policy, so it has no snapshots. Give the run folder.")
        return path
    folder = RunFolder(path)
    choices = {"latest": folder.policy, "best": folder.best}
    choices |= {str(number): folder.snapshot(number) for number in folder.snapshot_numbers()}
    choices = {name: file for name, file in choices.items() if file.is_file()}
    wanted = "latest" if snapshot is None else str(snapshot).lower()
    wanted = str(int(wanted)) if wanted.isdecimal() else wanted
    if not choices:
        raise InputError(f"{path} holds no policy. Give a policy file, or the folder of a run that has one.")
    if wanted not in choices:
        raise InputError(f"{path} has no snapshot {wanted!r}. It has: {', '.join(choices)}.")
    return choices[wanted]


def read_policy_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            too_big = file.stat().st_size > policy_format.MAX_BYTES
            data = b"" if too_big else stream.read(policy_format.MAX_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    if too_big:
        raise InputError(f"{file} is over the {policy_format.MAX_BYTES >> 20} MiB that a policy may have.")
    return data
