"""Which earlier policies a run folder keeps, and what their own evaluations scored."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from volley.files import Signature, signature
from volley.store.layout import RunFolder
from volley.store.metadata import RunMetadata
from volley.store.policies import read_file
from volley_core.errors import InputError
from volley_core.policy.policy import Policy

if TYPE_CHECKING:
    from volley.config.schema import Config

LATEST_EVALUATED = HIGHEST_EVALUATED = 10
"""`evaluated/` holds the latest so many policies, and so many of the earlier ones that scored highest."""

log = logging.getLogger("volley")


@dataclass(frozen=True)
class KeptPolicy:
    """A policy file of a run folder."""

    file: str
    """Relative to the folder."""
    updates: int
    snapshot: int | None = None


@dataclass(frozen=True)
class Catalogue:
    """All that a hub must know of a folder to offer its policies. Both mappings are by version."""

    policies: Mapping[int, KeptPolicy] = field(default_factory=dict)
    """The newest policy is left out, since a live run replaces it each second."""
    scores: Mapping[int, float] = field(default_factory=dict)
    why_unscored: str = ""
    """Why the run gives its policies no scores, if that is so."""


def read_catalogue(folder: RunFolder, metadata: RunMetadata) -> Catalogue:
    from volley.store.migrations import run_json  # The hub imports this module, and needs no Arrow.

    scores = run_json.with_scores(metadata, folder).known_scores
    return Catalogue(kept_policies(folder, metadata.run_id), scores)


def kept_policies(folder: RunFolder, run_id: str) -> dict[int, KeptPolicy]:
    """By version. It leaves out files that are not policies of that run."""
    snapshots = {folder.snapshot(number): number for number in reversed(folder.snapshot_numbers())}
    policies = {}
    # Of several files with one version the last counts. Those that last longest come last, and the earliest
    # snapshot after the others, so that a version's snapshot number never changes.
    for file in (folder.best, *folder.evaluated_policies(), *folder.kept_policies(), *snapshots):
        if (origin := _origin(str(file), signature(file))) and origin.run_id == run_id:
            name = file.relative_to(folder.path).as_posix()
            policies[origin.version] = KeptPolicy(name, origin.updates, snapshots.get(file))
    return policies


def read_kept(folder: RunFolder, catalogue: Catalogue, run_id: str, version: int) -> bytes | None:
    """None if that version's file has been deleted, replaced or damaged."""
    if (kept := catalogue.policies.get(version)) is None:
        return None
    file = folder.path / kept.file
    try:
        policy = Policy.decode(data := read_file(file), str(file))
    except InputError as error:
        log.warning("Version %d cannot be served. %s", version, error)
        return None
    return data if (policy.run_id, policy.version) == (run_id, version) else None


def prune_evaluated(folder: RunFolder, scores: Mapping[int, float]) -> None:
    earlier = sorted(folder.evaluated_policies().items(), key=lambda each: each[1])[:-LATEST_EVALUATED]
    earlier.sort(key=lambda each: scores.get(each[1], -math.inf))
    for file, _ in earlier[:-HIGHEST_EVALUATED]:
        file.unlink(missing_ok=True)


def why_unscored(config: "Config") -> str:
    """Empty for a run that gives its policies scores."""
    if config.self_play.enabled and not config.run.opponents:
        return (
            "In self-play a score depends on the opponent, so it says nothing of a policy's strength. "
            "Ask for the best policy, which matches have chosen, or score against an --opponent."
        )
    return "" if config.evaluation.episodes else "The run evaluates none: see evaluation.episodes."


@dataclass(frozen=True)
class _Origin:
    """What a policy file's header says about where it comes from."""

    run_id: str
    version: int
    updates: int


@lru_cache(maxsize=2**15)
def _origin(file: str, _: Signature | None) -> _Origin | None:
    """Reads only the header, and only once for each signature. None if the file is not a policy."""
    try:
        with safe_open(file, "numpy") as opened:
            description = json.loads(opened.metadata()["description"])
        return _Origin(str(description["run_id"]), int(description["version"]), int(description["updates"]))
    except (OSError, SafetensorError, LookupError, TypeError, ValueError):
        return None
