"""Where things are in a run folder."""

import json
import re
from pathlib import Path

KEPT_POLICY = re.compile(r"(policy|best)-version-\d+\.safetensors")
"""The name of a policy that was kept when something less trained, or scored otherwise, took its place."""


def marks_run(data: bytes) -> bool:
    """Whether these are the contents of our run.json. Other programs use that name too."""
    try:
        return {"format_version", "run_id"} <= json.loads(data).keys()
    except (ValueError, AttributeError):
        return False


class RunFolder:
    """The paths of one run. Making this object touches nothing on disk."""

    def __init__(self, path: Path) -> None:
        self.point_to(path)

    def point_to(self, path: Path) -> None:
        """A live run's store calls this when its folder has moved, so keep this object and not its paths."""
        self.path = path
        self.identity = path / "run.json"
        self.config = path / "config.yaml"
        self.policy = path / "policy.safetensors"
        self.best = path / "best.safetensors"
        self.summary = path / "summary.json"
        self.status = path / "status.json"
        self.picture = path / "progress.png"
        self.admin_token = path / "admin-token"
        self.lock = path / ".lock"
        self.episodes = path / "episodes"
        self.evaluations = path / "evaluations"
        self.metrics = path / "metrics"
        self.snapshots = path / "snapshots"
        self.evaluated = path / "evaluated"
        self.recordings = path / "recordings"
        self.opponents = path / "opponents"
        self.behaviours = path / "behaviours"
        self.checkpoints = path / "checkpoints"
        self.logs = path / "logs"
        self.tensorboard = path / "tensorboard"
        self.videos = path / "videos"

    def holds_run(self) -> bool:
        return self.identity.is_file() and marks_run(self.identity.read_bytes())

    def kept_policies(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*.safetensors") if KEPT_POLICY.fullmatch(path.name))

    def evaluated_policy(self, version: int) -> Path:
        return self.evaluated / f"version-{version:07d}.safetensors"

    def evaluated_policies(self) -> dict[Path, int]:
        """Each file with its version."""
        names = {
            path: path.stem.removeprefix("version-") for path in self.evaluated.glob("version-*.safetensors")
        }
        return {path: int(name) for path, name in names.items() if name.isdecimal()}

    def snapshot(self, number: int) -> Path:
        return self.snapshots / f"policy-{number:06d}.safetensors"

    def snapshot_numbers(self) -> list[int]:
        names = (path.stem.removeprefix("policy-") for path in self.snapshots.glob("policy-*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())
