"""Where things are in a run folder."""

import json
from pathlib import Path


def marks_run(data: bytes) -> bool:
    """Whether these are the contents of our run.json. Other programs use that name too."""
    try:
        return {"format_version", "run_id"} <= json.loads(data).keys()
    except (ValueError, AttributeError):
        return False


class RunFolder:
    """The paths of one run. Making this object touches nothing on disk."""

    def __init__(self, path: Path) -> None:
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
        self.checkpoints = path / "checkpoints"
        self.logs = path / "logs"
        self.tensorboard = path / "tensorboard"
        self.videos = path / "videos"

    def holds_run(self) -> bool:
        return self.identity.is_file() and marks_run(self.identity.read_bytes())

    def snapshot(self, number: int) -> Path:
        return self.snapshots / f"policy-{number:06d}.safetensors"

    def snapshot_numbers(self) -> list[int]:
        names = (path.stem.removeprefix("policy-") for path in self.snapshots.glob("policy-*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())
