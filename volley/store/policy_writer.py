"""Saves a live run's policies: the newest, the best, the evaluated ones and the snapshots."""

import logging
import math
from contextlib import suppress

from volley.files import write_atomically
from volley.store.catalogue import Catalogue, kept_policies, prune_evaluated, read_catalogue, read_kept
from volley.store.live_folder import LiveFolder
from volley.store.policies import keep_policy, stored_policy
from volley.store.records import EvaluationRecord
from volley.store.resuming import ResumePoint

log = logging.getLogger("volley")


class PolicyWriter:
    """It never replaces a policy with a less trained or a worse one, unless it has kept a copy."""

    def __init__(self, live: LiveFolder) -> None:
        self._live, self._folder = live, live.folder
        self._saved_version = 0
        self._last_snapshot = max(live.folder.snapshot_numbers(), default=0)
        self._catalogue: Catalogue | None = None
        live.on_relocated.append(lambda *_: self._forget_catalogue())

    @property
    def catalogue(self) -> Catalogue:
        """The kept policies and their scores. It stays the same object until this writer changes them."""
        if self._catalogue is None:
            self._catalogue = Catalogue()
            # A folder that cannot be read just now must not end the training.
            with suppress(OSError):
                self._catalogue = read_catalogue(self._folder, self._live.metadata)
        return self._catalogue

    def read_kept(self, version: int) -> bytes | None:
        """None unless that version's file is still there and whole."""
        return read_kept(self._folder, self.catalogue, self._live.metadata.run_id, version)

    def read_best(self) -> bytes | None:
        return self._folder.best.read_bytes() if self._folder.best.is_file() else None

    def save_newest(self, version: int, policy: bytes, *, durable: bool = False) -> None:
        """Ignores a version older than the saved one. The same version is written again only if `durable`."""
        if version > self._saved_version or (durable and version == self._saved_version):
            self._live.write(self._folder.policy.name, policy, durable=durable)
            self._saved_version = version

    def keep_newest(self, beyond: str = "the last checkpoint") -> None:
        """Keeps the saved policy under a name of its own, because a less trained one is going to follow."""
        folder = self._live.follow()
        self._forget_catalogue()
        if (kept := keep_policy(folder, folder.policy)) is not None:
            log.info("The policy had trained beyond %s, so it is kept as %s.", beyond, kept)

    def keep_what_a_resume_replaces(self, point: ResumePoint) -> None:
        folder = self._folder
        self._forget_catalogue()
        newest, best = stored_policy(folder.policy), stored_policy(folder.best)
        if newest is not None and newest.updates > point.progress.counts.updates:
            self.keep_newest()
        elif newest is not None and point.changes_rewards:
            log.info("The policy for the earlier rewards is kept as %s.", keep_policy(folder, folder.policy))
        kept = None
        # A crash can leave a best policy whose score was never recorded, and which a worse one could replace.
        if best is not None and (point.rescored_by or best.version != self._live.metadata.best_version):
            kept = keep_policy(folder, folder.best)
        if point.rescored_by:
            log.warning(
                "%s changed, so scores mean something else. The score window and the best start afresh.%s",
                " and ".join(point.rescored_by),
                f" The earlier best policy is kept as {kept}." if kept else "",
            )

    def save_evaluated(self, evaluation: EvaluationRecord, policy: bytes) -> None:
        """Keeps the policy with its score, for clients that set a minimum or roll back."""
        folder, metadata = self._live.follow(), self._live.metadata
        self._forget_catalogue()
        folder.evaluated.mkdir(exist_ok=True)
        write_atomically(folder.evaluated_policy(evaluation.policy_version), policy)
        scores = metadata.scores | {evaluation.policy_version: evaluation.mean_score}
        prune_evaluated(folder, scores)
        kept = kept_policies(folder, metadata.run_id)
        self._live.record(
            scores={v: score for v, score in scores.items() if v in kept and math.isfinite(score)}
        )

    def save_if_best(self, evaluation: EvaluationRecord, policy: bytes) -> bool:
        """Keeps the policy unless an earlier one scored higher. Returns whether it was kept."""
        score, highest = evaluation.mean_score, self._live.metadata.best_evaluation
        if not math.isfinite(score) or (highest is not None and score < highest):
            return False
        self._save_best(evaluation.policy_version, policy, best_evaluation=score)
        return True

    def save_winner(self, version: int, policy: bytes, elo: float, score: float | None) -> None:
        """Keeps the policy that self-play's matches have chosen. `score` is against the fixed opponents."""
        self._save_best(version, policy, best_elo=elo, best_evaluation=score)

    def save_snapshot(self, policy: bytes) -> int:
        """Keeps a copy of the policy under the next free number, and returns that."""
        folder = self._live.follow()
        self._forget_catalogue()
        folder.snapshots.mkdir(exist_ok=True)
        write_atomically(folder.snapshot(self._last_snapshot + 1), policy)
        self._last_snapshot += 1
        return self._last_snapshot

    def _save_best(self, version: int, policy: bytes, **measures: float | None) -> None:
        self._forget_catalogue()
        self._live.write(self._folder.best.name, policy, durable=True)
        self._live.record(best_version=version, **measures)

    def _forget_catalogue(self) -> None:
        self._catalogue = None
