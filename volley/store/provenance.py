"""What a run was made with: the user's git commit, the environment's checksum and its packages."""

import platform
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

from volley.store.env_code import EnvCode

GIT_SECONDS = 5.0
_OWN_PACKAGES = (
    "volley-rl",
    "torch",
    "ray",
    "numpy",
    "numba",
    "gymnasium",
    "grpcio",
    "pyarrow",
    "safetensors",
)


@dataclass(frozen=True)
class Provenance:
    """Field names are keys of run.json, so they never change."""

    git_commit: str | None = None
    """Of the repository that holds the environment, or else the current folder."""
    git_dirty: bool | None = None
    """Whether a tracked file differed from that commit, or one of the environment's was not tracked."""
    checksum: str | None = None
    """Of the environment's own files, or of its Unity build."""
    packages: dict[str, str] = field(default_factory=dict)
    """The versions of those that the environment imports."""

    @classmethod
    def of(cls, code: EnvCode) -> "Provenance":
        return cls(*_git_state(code.files), code.checksum, _versions_of(code.libraries))

    @property
    def commit(self) -> str:
        """For people."""
        if self.git_commit is None:
            return "none"
        return self.git_commit[:10] + (" with uncommitted changes" if self.git_dirty else "")


def installed_packages() -> dict[str, str]:
    """Python's version, and those of the packages that Volley trains with."""
    versions = {name: _version(name) or "unknown" for name in _OWN_PACKAGES}
    return {"python": platform.python_version()} | versions


def changed_versions(recorded: Mapping[str, str]) -> dict[str, str]:
    """The version that is installed now, of each package that had another."""
    now = {name: platform.python_version() if name == "python" else _version(name) for name in recorded}
    return {name: version for name, version in now.items() if version and version != recorded[name]}


def _versions_of(modules: Iterable[str]) -> dict[str, str]:
    versions = {}
    for module in sorted(modules):
        for name in [module] if _version(module) else _distributions().get(module, ()):
            versions[name] = _version(name) or "unknown"
    return versions


def _version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


@cache
def _distributions() -> Mapping[str, list[str]]:
    """This reads every package's list of files, so it is only for modules with other names, like `yaml`."""
    return metadata.packages_distributions()


def _git_state(files: list[Path]) -> tuple[str | None, bool | None]:
    """Nothing else is asked of git, since a remote's address may hold a password."""
    for folder in (*(file.parent for file in files[:1]), Path()):
        if commit := _git(folder, "rev-parse", "--verify", "--quiet", "HEAD"):
            if (changed := _git(folder, "status", "--porcelain", "--untracked-files=no")) is None:
                return commit, None
            others = ("ls-files", "--others", "--exclude-standard", "--", *map(str, files))
            return commit, bool(changed or (files and _git(folder, *others)))
    return None, None


def _git(folder: Path, *arguments: str) -> str | None:
    """None without git, outside a repository, or if it takes too long."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_SECONDS, check=True
        )
        return done.stdout.decode(errors="replace").strip()
    return None
