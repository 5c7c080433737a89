"""Decides what a stored run goes on from, and refuses one that would have to start over."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from actors.bots import Bot
from actors.envs.curricula import KEY, is_curriculum
from actors.envs.settings import EnvSettings
from volley.config.overrides import Given, Overrides
from volley.config.schema import Config
from volley.store.checkpoints import Checkpoint, Checkpoints, PoolProgress, Progress, newest_on_line
from volley.store.env_code import EnvCode, env_code
from volley.store.history import stored_rows
from volley.store.kept_opponents import full_name
from volley.store.layout import RunFolder
from volley.store.metadata import Attempt, RunMetadata
from volley.store.policies import stored_policy
from volley.store.provenance import Provenance, changed_versions, installed_packages
from volley.store.reader import load_run
from volley.store.records import Counts
from volley_core.errors import InputError

SCORE_SETTINGS = {
    "env": {"kwargs", "max_episode_steps", "end_together"},
    "unity": {"behaviour", "parameters", "arguments"},
    "score": {"metric", "reduction"},
    "self_play": {"enabled"},
}
"""The settings that decide what a score means, by section."""
REWARD_SETTINGS = ("env.kwargs", "env.wrappers", "unity.parameters", "unity.arguments")
"""Those by which a user may shape the rewards."""
CODE = "The environment's code"
_OF_REWARDS = (CODE, "unity.behaviour", *REWARD_SETTINGS)

log = logging.getLogger("volley")


@dataclass(frozen=True)
class ResumePoint:
    """What training begins with. A new run has nothing here."""

    progress: Progress = field(default_factory=Progress)
    checkpoint: Checkpoint | None = None
    policy: Path | None = None
    """The policy of a run that ended before its first checkpoint."""
    rescored_by: tuple[str, ...] = ()
    """What has changed, so that scores mean something else from now on."""
    changed: tuple[str, ...] = ()
    """Each change to what the run is made with, for the user, whether it bears on the scores or not."""
    changes_rewards: bool = False
    """Whether any of them may change the rewards."""
    has_old_rewards: bool = False
    """Whether the checkpoint is from before such a change, so that its replay and critics are of no use."""

    def after(self, change: str) -> "ResumePoint":
        """For a change that no setting shows, and that spoils the scores, the replay and the critics too."""
        return replace(
            self,
            progress=_without_scores(self.progress),
            rescored_by=(*self.rescored_by, change),
            changes_rewards=True,
            has_old_rewards=self.checkpoint is not None,
        )


def _checksums(config: Config, code: EnvCode) -> dict[str, str]:
    """Of the environment, and of each bot that it is played against."""
    bots = filter(Bot.is_named_by, map(full_name, config.run.opponents))
    of_bots = {f"The code of {Path(name).name}": env_code(EnvSettings(name=name)) for name in bots}
    return {name: each.checksum for name, each in ({CODE: code} | of_bots).items() if each.checksum}


def _as_json(config: Config) -> dict[str, str]:
    """A wrapper's or a bot's file may move, as the environment's may."""
    wrappers = [Path(name).name for name in config.env.wrappers]
    full_names = map(full_name, config.run.opponents)
    opponents = sorted({Path(name).name if Bot.is_named_by(name) else name for name in full_names})
    return {"env.wrappers": json.dumps(wrappers), "run.opponents": json.dumps(opponents)} | {
        f"{section}.{name}": json.dumps(value, sort_keys=True)
        for section, values in config.model_dump(mode="json", include=SCORE_SETTINGS).items()
        for name, value in values.items()
    }


def _without_criteria(settings: dict[str, str]) -> dict[str, str]:
    """When a lesson ends has no bearing on its rewards."""
    plain = dict(settings)
    for name in settings.keys() & {"env.kwargs", "unity.parameters"}:
        entries = json.loads(settings[name])
        for curriculum in filter(is_curriculum, entries.values()):
            curriculum[KEY] = [lesson["value"] for lesson in curriculum[KEY]]
        plain[name] = json.dumps(entries)
    return plain


def check_targets(earlier: Config, config: Config, given: Sequence[Overrides], metadata: RunMetadata) -> None:
    """A target for returns would solve a run that is now scored by a metric at once, or never."""
    if config.score.metric == earlier.score.metric:
        return
    anew = Given.of(given).for_behaviour(metadata.behaviour or metadata.owner or "").values
    for name in ("stop.target", "stop.target_evaluation"):
        if (target := config.value(name)) is not None and name not in anew:
            was, now = (each.score.metric or "the return" for each in (earlier, config))
            raise InputError(
                f"The score changes from {was} to {now}, but {name} is still {target:g}. Give a target for "
                f"{now}, or --set {name}=none."
            )


def _find_changes(metadata: RunMetadata, earlier: Config, config: Config) -> ResumePoint:
    """A point that says only what has changed."""
    code, same_rewards = env_code(config.env, earlier.env.name), config.run.same_rewards
    before = _as_json(earlier) | metadata.score_settings
    now = ({} if same_rewards else _checksums(config, code)) | _as_json(config)
    rescored_by = tuple(name for name in now if before.get(name, now[name]) != now[name])
    before, now = _without_criteria(before), _without_criteria(now)
    changes_rewards = not same_rewards and any(
        name in _OF_REWARDS and before[name] != now[name] for name in rescored_by
    )
    found = Provenance.of(code)
    recorded = metadata.provenance[-1] if metadata.provenance else replace(found, packages={})
    changed = [
        f"{name}, from {metadata.packages[name]} to {version}"
        for name, version in changed_versions(metadata.packages).items()
    ]
    if None not in (recorded.checksum, found.checksum) and recorded.checksum != found.checksum:
        changed.insert(0, "the environment's files")
    if recorded.commit != found.commit:
        changed.insert(0, f"the git commit, from {recorded.commit} to {found.commit}")
    if not same_rewards:
        rescored_by += tuple(f"{name}'s version" for name in changed_versions(recorded.packages))
        # Elsewhere the checksum and the packages show whether a commit has touched the environment.
        is_unseen = found.checksum is None and config.env.name.partition(":")[0] in ("editor", "__main__")
        if is_unseen and recorded.git_commit != found.git_commit:
            rescored_by += ("The git commit",)
    return ResumePoint(rescored_by=rescored_by, changed=tuple(changed), changes_rewards=changes_rewards)


def find_resume_point(
    folder: RunFolder, metadata: RunMetadata, places: Sequence[Checkpoints], earlier: Config, config: Config
) -> ResumePoint:
    """`places` may hold the run's checkpoints, and begins with its folder."""
    changes, rows = _find_changes(metadata, earlier, config), stored_rows(folder)

    def fits_history(checkpoint: Checkpoint) -> bool:
        # A storage may hold what the original saved after this folder was copied from it.
        return checkpoint.storage is places[0].storage or rows.covers(checkpoint.manifest.progress.history)

    checkpoint = newest_on_line(places, metadata, suits=fits_history)
    if checkpoint is None:
        if metadata.last_checkpoint:
            looked_in = " or ".join(place.storage.place for place in places)
            raise InputError(
                f"The run in {folder.path} has trained, but its checkpoints are not in {looked_in}. Put them "
                f"back, or train on from its policy in a new run, with --init {folder.path}."
            )
        point = _from_policy(folder)
        progress = _without_scores(point.progress) if changes.rescored_by else point.progress
        return replace(changes, progress=progress, policy=point.policy)
    if checkpoint.number < metadata.last_checkpoint:
        log.warning("The run's newest checkpoint, number %d, cannot be used.", metadata.last_checkpoint)
    progress = checkpoint.manifest.progress
    attempt = metadata.position_of(checkpoint.manifest.attempt) or 0
    if changes.rescored_by or attempt < metadata.scores_since:
        progress = _without_scores(progress)
    has_old_rewards = changes.changes_rewards or attempt < metadata.rewards_since
    return replace(changes, progress=progress, checkpoint=checkpoint, has_old_rewards=has_old_rewards)


def new_attempt(
    earlier: RunMetadata, point: ResumePoint, config: Config, *, in_storage: bool
) -> dict[str, Any]:
    """The fields of the metadata that change as training begins.

    `in_storage` means that the run's folder is its checkpoint.storage.
    """
    number = point.checkpoint.number if point.checkpoint else 0
    attempts = (
        *earlier.attempts,
        Attempt(resumed_from=number, from_storage=earlier.downloaded or in_storage),
    )
    provenance = Provenance.of(code := env_code(config.env))
    changes: dict[str, Any] = {
        "attempts": attempts,
        "last_checkpoint": number,
        "downloaded": False,
        "score_settings": _checksums(config, code) | _as_json(config),
        "packages": installed_packages() | provenance.packages,
        "scores": earlier.known_scores,
    }
    if earlier.provenance[-1:] != (provenance,):
        changes["provenance"] = (*earlier.provenance, provenance)
    if "score.metric" in point.rescored_by:
        changes["metric_since"] = point.progress.counts.transitions
    if point.rescored_by:
        changes.update(
            scores_since=len(attempts), scores={}, best_evaluation=None, best_elo=None, best_version=0
        )
    if point.changes_rewards:
        changes.update(
            rewards_since=len(attempts),
            reward_changes=tuple(dict.fromkeys((*earlier.reward_changes, point.progress.counts))),
            kept_checkpoints=tuple(sorted({*earlier.kept_checkpoints, number} - {0})),
        )
    return changes


def warn_of_old_rewards(point: ResumePoint) -> None:
    if point.checkpoint is not None and point.has_old_rewards:
        log.warning(
            "The rewards may be others now, so the policy trains on with new critics and an empty replay. "
            "The old ones stay in %s. Where a change leaves the rewards alone, resume with "
            "--set run.same_rewards=true.",
            point.checkpoint.folder,
        )


def _without_scores(progress: Progress) -> Progress:
    """Each curriculum keeps its lesson."""
    return replace(
        progress,
        counts=replace(progress.counts, mean_score=None),
        window=(),
        solved_at=None,
        curricula={setting: replace(each, episodes=0) for setting, each in progress.curricula.items()},
        lesson_scores=(),
        random_score=None,
    )


def _from_policy(folder: RunFolder) -> ResumePoint:
    """The counts go on from the history, all of which is kept. An untrained run starts from its beginning."""
    policy = stored_policy(folder.policy)
    if policy is None or not policy.updates:
        return ResumePoint()
    run, rows = load_run(folder.path).own, stored_rows(folder)
    last = [row for table in (run.episodes, run.metrics) for row in table[-1:].to_pylist()]
    counts = Counts(
        episodes=rows.episodes,
        transitions=max((row["transitions"] for row in last), default=0),
        updates=max([policy.updates, *(row.get("updates", 0) for row in last)]),
        seconds=max((row["seconds"] for row in last), default=0.0),
    )
    pool = None if run.summary.elo is None else PoolProgress(run.summary.elo)
    progress = Progress(counts=counts, history=rows, curricula=run.summary.curricula, self_play=pool)
    progress = replace(_without_scores(progress), random_score=run.summary.random_score)
    return ResumePoint(progress, policy=folder.policy)
