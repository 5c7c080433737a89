"""A user's own encoder, from the setting `learner.encoder`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from protos import user_code
from protos.errors import InputError
from protos.spec import Sensor

_TRIAL_BATCHES = (3, 1)


class UserEncoder:
    """An `EncoderFactory` that calls the user's code, and refuses what does not keep the contract."""

    def __init__(self, name: str) -> None:
        self._name, self._make = name, user_code.load(name, "a torch.nn.Module")
        self._made: list[nn.Module] = []

    def __call__(self, sensors: Sequence[Sensor]) -> nn.Module:
        shapes = [sensor.shape for sensor in sensors]
        try:
            module = self._make(list(shapes))
        except Exception as error:
            raise InputError(
                f"Calling {self._name} with the sensors' shapes, {shapes}, failed: {describe_error(error)}"
            ) from error
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{self._name} returned a {type(module).__name__}. It must return a torch.nn.Module."
            )
        if any(module is earlier for earlier in self._made):
            raise InputError(
                f"{self._name} returns the same module each time, but the actor network and the critic each "
                "need their own. Make it build a new one on every call."
            )
        self._made.append(module)
        self._check_shapes(module.eval(), shapes)
        return module

    def _check_shapes(self, module: nn.Module, shapes: list[tuple[int, ...]]) -> None:
        features = None
        for batch in _TRIAL_BATCHES:
            given = ", ".join(str([batch, *shape]) for shape in shapes)
            try:
                with torch.no_grad():
                    output = module(*(torch.rand(batch, *shape) for shape in shapes))
            except Exception as error:
                raise InputError(
                    f"{self._name} failed on a tensor for each sensor, of shapes {given}: "
                    f"{describe_error(error)}"
                ) from error
            if not isinstance(output, Tensor):
                found = f"a {type(output).__name__}"
            elif output.dtype != torch.float32:
                found = f"a tensor of {output.dtype}"
            elif output.dim() != 2 or output.shape != (batch, features or output.shape[1] or 1):
                found = str(list(output.shape))
            else:
                features = output.shape[1]
                continue
            raise InputError(
                f"{self._name} maps {given} to {found}. It must give a float32 tensor of shape "
                f"[{batch}, {features or 'features'}]."
            )


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
