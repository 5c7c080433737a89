"""What the user says about the networks in a file, where the file cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from volley_core.policy.mlp_network import Activation

Head = Literal["tanh", "mean-and-std"]
NormaliserUse = Literal["apply", "ignore"]


@dataclass(frozen=True)
class ImportOptions:
    """Each field is the flag of that name."""

    activation: Activation | None = None
    keys: Sequence[str] = ()
    one_action: bool = False
    head: Head | None = None
    normaliser: NormaliserUse | None = None
    vec_normalize: Path | None = None
