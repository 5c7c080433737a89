"""Finds the ONNX model that `mlagents-learn` wrote along with a checkpoint."""

import os
import re
from pathlib import Path

_STEPS = re.compile(r"-(\d+)$")


def model_of(checkpoint: Path) -> Path | None:
    """Each NAME-STEPS.pt has a NAME-STEPS.onnx. A folder, or its checkpoint.pt, means the newest."""
    folder = checkpoint if os.path.isdir(checkpoint) else checkpoint.parent  # noqa: PTH112 (it never raises)
    models = {path.stem: path for path in folder.glob("*.onnx")}
    if checkpoint.stem in models or _STEPS.search(checkpoint.stem):
        return models.get(checkpoint.stem)
    if numbered := {int(found[1]): path for stem, path in models.items() if (found := _STEPS.search(stem))}:
        return numbered[max(numbered)]
    if len(models) == 1:
        return models.popitem()[1]
    # The last model is also copied to the run's own folder, under the behaviour's name.
    last = folder.resolve().parent / f"{folder.resolve().name}.onnx"
    return last if os.path.exists(last) else None  # noqa: PTH110
