"""A stack of networks with its target copy and its optimiser."""

import torch
from torch import Tensor

from learner.mlp import Mlp, MlpShape


class Trainable:
    def __init__(
        self,
        shape: MlpShape,
        device: torch.device,
        generator: torch.Generator,
        *,
        lr: float,
        weight_decay: float,
        max_grad_norm: float | None,
    ) -> None:
        self.online = Mlp(shape, device)
        self.online.initialise(generator)
        self.target = Mlp(shape, device)
        self.move_target(1.0)
        self._lr, self._weight_decay, self._max_grad_norm = lr, weight_decay, max_grad_norm
        self._momentum = torch.zeros_like(self.online.flat)
        self._variance = torch.zeros_like(self.online.flat)
        self.steps, self._one = torch.zeros((), device=device), torch.ones((), device=device)

    def minimise(self, loss: Tensor) -> None:
        """One step of Adam on a loss made with `online.learning`."""
        loss.backward()
        gradient = self.online.gradient
        if self._max_grad_norm is not None:
            gradient *= (self._max_grad_norm / (gradient.norm() + 1e-6)).clamp_(max=1)
        self.steps += self._one
        # The kernel behind torch.optim.Adam(fused=True). Making that class imports the compiler stack,
        # which costs over a second at start-up, and its `step` costs more than the kernel.
        torch._fused_adam_(
            [self.online.flat],
            [gradient],
            [self._momentum],
            [self._variance],
            [],
            [self.steps],
            lr=self._lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def move_target(self, tau: float) -> None:
        self.target.flat.lerp_(self.online.flat, tau)

    def tensors(self, name: str) -> dict[str, Tensor]:
        """Views of everything that a checkpoint must hold."""
        flats = {
            name: self.online.flat,
            f"{name}_target": self.target.flat,
            f"{name}_momentum": self._momentum,
            f"{name}_variance": self._variance,
        }
        tensors = {f"{name}_steps": self.steps.view(1)}
        for prefix, flat in flats.items():
            tensors |= self.online.named(prefix, flat)
        return tensors
