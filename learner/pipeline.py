"""Feeds samples to the update rule through two pinned buffers, and replays it as a CUDA graph.

While the GPU learns from one sample, the next is on its way. On the CPU the same code runs with torch's
do-nothing streams and events.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from learner.update import UpdateRule
from protos.arrays import Floats
from protos.roles import Sample

log = logging.getLogger("volley.learner")


@dataclass(frozen=True)
class Outcome:
    """What learning from one sample gave."""

    ticket: int
    errors: Floats
    critic_loss: float
    actor_loss: float


class _Slot:
    """The buffers of one sample in flight."""

    def __init__(self, rule: UpdateRule) -> None:
        pinned = rule.device.type == "cuda"
        self.rows, self.weights, self.errors, self.losses = (
            torch.ones(tensor.shape, pin_memory=pinned)
            for tensor in (rule.rows, rule.weights, rule.errors, rule.losses)
        )
        self.device_rows, self.device_weights = self.rows.to(rule.device), self.weights.to(rule.device)
        self.done = torch.get_device_module(rule.device).Event()
        self.ticket: int | None = None

    def finish(self) -> Outcome | None:
        if self.ticket is None:
            return None
        self.done.synchronize()
        ticket, self.ticket = self.ticket, None
        return Outcome(ticket, self.errors.numpy().flatten(), *self.losses.tolist())


class Pipeline:
    def __init__(self, rule: UpdateRule, *, graph: bool) -> None:
        self._rule = rule
        self._backend = torch.get_device_module(rule.device)
        self._transfers = self._backend.Stream()
        self._slots = [_Slot(rule), _Slot(rule)]
        self._learn: Callable[[], None] = rule.learn
        self.graphed = False
        if graph:
            self._try_capture()

    def submit(self, sample: Sample, train_actor: bool = True) -> Outcome | None:
        """Starts learning from a sample, and returns the outcome of the one before."""
        rule, backend = self._rule, self._backend
        self._slots.reverse()
        slot, previous = self._slots
        np.copyto(slot.rows.numpy().reshape(sample.rows.shape), sample.rows)
        if sample.weights is not None:
            np.copyto(slot.weights.numpy().reshape(-1), sample.weights)
        with backend.stream(self._transfers):
            slot.device_rows.copy_(slot.rows, non_blocking=True)
            slot.device_weights.copy_(slot.weights, non_blocking=True)
        backend.current_stream().wait_stream(self._transfers)
        rule.rows.copy_(slot.device_rows)
        rule.weights.copy_(slot.device_weights)
        if train_actor:
            self._learn()
        else:
            rule.learn(train_actor=False)
        slot.errors.copy_(rule.errors, non_blocking=True)
        slot.losses.copy_(rule.losses, non_blocking=True)
        slot.done.record()
        slot.ticket = sample.ticket
        return previous.finish()

    def drain(self) -> Outcome | None:
        """Waits for the last sample's outcome."""
        return self._slots[0].finish()

    def _try_capture(self) -> None:
        state = self._rule.tensors()
        saved = {name: tensor.clone() for name, tensor in state.items()}
        try:
            self._learn, self.graphed = _capture(self._rule.learn), True
        except RuntimeError as error:
            log.warning("The update could not be captured as a CUDA graph, so it runs more slowly: %s", error)
        # Capture needs a trial run, whose updates must not count.
        for name, tensor in state.items():
            tensor.copy_(saved[name])


def _capture(work: Callable[[], None]) -> Callable[[], None]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    spare = generator.clone_state()
    # After a failed capture, torch puts back neither the stream nor the random generator.
    try:
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side):
            work()
    except RuntimeError:
        generator.graphsafe_set_state(spare)
        raise
    return graph.replay
