"""Running standardisation of observations."""

import torch
from torch import Tensor

STD_FLOOR = 1e-2
"""Added to the deviation, so that a constant observation is not blown up when it first moves."""


class Normaliser:
    """(x - mean) * scale. It does not clip, so that it can be folded into a network's first layer."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.mean = torch.zeros(size, device=device)
        self.scale = torch.ones(size, device=device)
        self._variance = torch.zeros(size, device=device)
        self._count = torch.zeros(1, device=device)

    def observe(self, values: Tensor) -> None:
        """Merges [rows, size] into the statistics, by Chan's parallel formula."""
        mean = values.mean(0)
        variance = (values - mean).square_().mean(0)
        self._count += len(values)
        share = len(values) / self._count
        shift = mean - self.mean
        self._variance.lerp_(variance + (1 - share) * shift.square(), share)
        self.mean.addcmul_(shift, share)
        self.scale.copy_(1 / (self._variance.sqrt() + STD_FLOOR))

    def tensors(self) -> dict[str, Tensor]:
        named = {"mean": self.mean, "scale": self.scale, "variance": self._variance, "count": self._count}
        return {f"normaliser.{name}": tensor for name, tensor in named.items()}
