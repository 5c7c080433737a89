"""From the bytes of an ONNX model to a policy that wraps its graph. See docs/converting.md."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from volley_core.errors import InputError
from volley_core.policy.graph_network import (
    ACTIONS,
    LOGITS,
    MASKS,
    MEMORY_IN,
    MEMORY_OUT,
    check_self_contained,
    input_name,
    nested_messages,
    open_session,
)
from volley_core.policy.imported import outputs
from volley_core.policy.imported.inputs import (
    InputShapes,
    has_old_names,
    input_shapes,
    memory_size,
    model_sensors,
)
from volley_core.policy.imported.outputs import Values
from volley_core.policy.imported.wrapping import Wrapper, fed_inputs, part_for
from volley_core.policy.policy import Policy
from volley_core.policy.policy_format import MAX_BYTES
from volley_core.spaces import Space
from volley_core.spec import ActionSpec, Sensor

MODEL_VERSIONS = (2, 3)
"""The values of `version_number` from ML-Agents' PyTorch trainer."""

_TRIAL_ROWS = 2

ReadWeights = Callable[[str], bytes]
"""Gives the bytes of a file that a model names as the place of its weights."""


@dataclass(frozen=True)
class ImportedModel:
    """A model as a policy, with what its user should know about how it acts."""

    policy: Policy
    notes: tuple[str, ...]


def read_model(data: bytes, source: str, read_weights: ReadWeights | None = None) -> ImportedModel:
    """`source` names the file in errors. Without `read_weights`, the weights must be inside the model."""
    try:
        return _Reader(parse_model(data, read_weights)).read()
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source} cannot be used as a policy: {error}.") from None
    except (LookupError, TypeError) as error:
        # Protobuf has no checksum, so a damaged file may parse and then lack anything.
        raise InputError(f"{source} is a damaged ONNX model ({error}). Copy or export it again.") from None


def parse_model(data: bytes, read_weights: ReadWeights | None = None) -> ModelProto:
    """Raises ValueError unless the data is a whole ONNX model."""
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        model = ModelProto()
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise ValueError("it is not an ONNX model, or it is cut short or damaged. Copy or export it again")
    if read_weights:
        _take_in_weights(model, read_weights, room=MAX_BYTES - len(data))
    check_self_contained(model)
    stored = {
        "",
        *(each.name for each in model.graph.input),
        *(each.name for each in model.graph.initializer),
    }
    for node in model.graph.node:
        if not stored.issuperset(node.input) or stored.intersection(filter(None, node.output)):
            raise ValueError("its nodes are damaged or out of order. Copy or export it again")
        stored.update(node.output)
    # Some scripts export with a batch of one. A trial shows whether the graph really depends on that.
    for each in fed_inputs(model):
        for batch in each.type.tensor_type.shape.dim[:1]:
            batch.dim_param = "batch"
    return model


def _take_in_weights(model: ModelProto, read_weights: ReadWeights, room: int) -> None:
    """Moves the tensors that lie in other files into the model, as long as they fit in `room` bytes."""
    read = lru_cache(maxsize=1)(read_weights)
    for tensor in nested_messages(model):
        if not isinstance(tensor, TensorProto) or tensor.data_location != TensorProto.EXTERNAL:
            continue
        place = {entry.key: entry.value for entry in tensor.external_data}
        data, start = read(place["location"]), int(place.get("offset", 0))
        end = start + int(place["length"]) if "length" in place else len(data)
        if not 0 <= start <= end <= len(data):
            raise ValueError(f"its weights in {place['location']} are cut short. Copy or export it again")
        room -= end - start
        if room < 0:
            raise ValueError(f"with its weights it is over the {MAX_BYTES >> 20} MiB that a policy may have")
        tensor.raw_data, tensor.data_location = data[start:end], TensorProto.DEFAULT
        del tensor.external_data[:]


def _shifted_space(actions: ActionSpec, starts: tuple[int, ...]) -> Space:
    """It gives actions in the same form as no space does, but for the number of each first choice."""
    choices = Space("multi_discrete", (len(starts),), "int64", actions.branches, starts)
    size = actions.continuous_size
    return Space("tuple", parts=(Space("box", (size,)), choices)) if size else choices


class _Reader:
    """Works out one model's sensors and actions. Like Unity's loader, it runs the model on zeros for that."""

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._notes: list[str] = []
        self._shapes: InputShapes = input_shapes(model)
        self._memory_size = memory_size(self._shapes)
        self._is_ours = model.producer_name == "volley"
        if (size := sum(map(math.prod, self._shapes.values()))) > MAX_BYTES // 4:
            raise ValueError(f"its inputs have {size:,} values, over the limit of {MAX_BYTES // 4:,}")
        self._values = self._run([each.name for each in model.graph.output], rows=1)

    def read(self) -> ImportedModel:
        if (version := self._numbers("version_number")) and version[0] not in MODEL_VERSIONS:
            raise ValueError(f"it has ML-Agents' model version {version[0]:g}, and Volley knows 2 and 3")
        named, sensors = outputs.action_outputs(self._values), model_sensors(self._shapes)
        continuous, bounds = self._continuous(named.continuous)
        discrete = named.discrete
        starts: tuple[int, ...] = ()
        if discrete and self._is_ours:
            discrete, starts = outputs.before_shifting(self._model, discrete)
        scores, branches = self._discrete(discrete)
        actions = ActionSpec(bounds.low, bounds.high, branches)
        memory = self._memory()
        outputs.refuse_randomness(self._model, [*continuous, *scores, *memory])
        # A policy from a PyTorch file knows no sensors, so its export has one input for all of them.
        joins = has_old_names(self._shapes) or (self._is_ours and [len(s.shape) for s in sensors] == [1])
        policy = Policy(
            (self._wrap(sensors, actions, continuous, scores, memory).network(),),
            tuple(sensor.shape for sensor in sensors),
            actions.low,
            actions.high,
            branches=branches,
            action_space=_shifted_space(actions, starts) if starts else None,
            imported=True,
            samples=self._is_ours and any(each.key == "samples" for each in self._model.metadata_props),
            joins_vectors=joins,
        )
        return ImportedModel(policy, tuple(self._notes))

    def _continuous(self, output: str | None) -> tuple[list[str], ActionSpec]:
        """The tensor of the actions in [-1, 1], if there are any, and their bounds."""
        if output is None:
            return [], ActionSpec.unit(0)
        if outputs.remove_noise(self._model, output):
            self._notes.append(f"Its output {output} is a sample, so Volley takes the action without noise.")
        sampled, taken = (outputs.operator_of(self._model, name) for name in ("continuous_actions", output))
        if sampled == "Tanh" and taken != "Tanh":
            self._notes.append(
                "Its deterministic actions skip the tanh that its samples pass through, as with ML-Agents' "
                "SAC. They may lie outside [-1, 1], as in Unity, and `volley eval` clips them."
            )
        [size] = self._widths([output])
        if self._is_ours:
            unit, bounds = outputs.before_scaling(self._model, output, size)
            return [unit], bounds
        return [output], ActionSpec.unit(size)

    def _discrete(self, output: str | None) -> tuple[list[str], tuple[int, ...]]:
        """The tensor of each branch's scores, and the branches' sizes."""
        if output is None:
            return [], ()
        parts = outputs.branch_parts(self._model, output)
        scores = [name for part in parts if (name := outputs.chosen_from(self._model, part))]
        unity_chooses = not scores and self._are_log_probabilities(parts)
        if unity_chooses:
            scores = parts
        if len(scores) != len(parts):
            raise ValueError(
                f"its output {output} is neither an ArgMax or a Multinomial for each branch, nor each "
                "branch's log-probabilities, so Volley cannot tell how it chooses"
            )
        if not unity_chooses and max(self._widths(parts)) > 1:
            raise ValueError(
                f"a node behind {output} makes several choices at once. Give each branch its own"
            )
        if unity_chooses or any(outputs.operator_of(self._model, part) == "Multinomial" for part in parts):
            self._notes.append("Unity samples its choices, and Volley takes the most likely ones.")
        scores = [outputs.before_softmax(self._model, name) for name in scores]
        branches = self._widths(scores)
        # Model version 2 gives only the sum of the sizes.
        declared = self._numbers("discrete_action_output_shape") or self._numbers("action_output_shape")
        if declared not in ([], list(branches), [sum(branches)]):
            raise ValueError(
                f"it declares branches of {list(map(int, declared))} choices, but scores {list(branches)}"
            )
        if (masks := self._shapes.get(MASKS)) is None:
            self._notes.append(f"It has no input {MASKS}, so Volley leaves out the forbidden choices itself.")
        elif masks != (sum(branches),):
            raise ValueError(f"its {MASKS} have the shape {list(masks)}, but it has {sum(branches)} choices")
        return scores, branches

    def _memory(self) -> list[str]:
        """The tensor of the next memory, if it has one."""
        size = self._memory_size
        if (declared := self._numbers("memory_size")) not in ([], [size]):
            raise ValueError(f"it declares a memory_size of {declared[0]:g}, but its {MEMORY_IN} has {size}")
        if not size:
            return []
        if MEMORY_OUT not in self._values:
            raise ValueError(f"it takes a memory as {MEMORY_IN}, but gives no {MEMORY_OUT}")
        given = self._run([MEMORY_OUT], _TRIAL_ROWS)[MEMORY_OUT]
        if given.shape != (_TRIAL_ROWS, 1, size) or given.dtype != np.float32:
            raise ValueError(f"its {MEMORY_OUT} is not float32 of the shape [batch, 1, {size}]")
        self._notes.append(f"It has a memory of {size} values.")
        return [MEMORY_OUT]

    def _wrap(
        self,
        sensors: Sequence[Sensor],
        actions: ActionSpec,
        continuous: list[str],
        scores: list[str],
        memory: list[str],
    ) -> Wrapper:
        mask_size = actions.mask_size if MASKS in self._shapes else 0
        graph = Wrapper(self._model, sensors, mask_size, self._memory_size)
        feeds = {sensor.name: input_name(index) for index, sensor in enumerate(sensors)}
        inner = graph.call(feeds, [*continuous, *scores, *memory])
        for name, parts, size in (
            (ACTIONS, continuous, actions.continuous_size),
            (LOGITS, scores, actions.mask_size),
        ):
            if parts:
                flat = [graph.add("Flatten", inner[part], axis=1) for part in parts]
                graph.output(name, graph.add("Concat", *flat, axis=1), size)
        if memory:
            graph.output(MEMORY_OUT, inner[MEMORY_OUT], 1, self._memory_size)
        return graph

    def _are_log_probabilities(self, parts: list[str]) -> bool:
        """Model version 2 gives these, and leaves the sampling to Unity."""
        return all(
            values.dtype == np.float32 and values.max() <= 1e-3 and abs(np.exp(values).sum() - 1) < 1e-2
            for values in self._run(parts, rows=1).values()
        )

    def _widths(self, tensors: list[str]) -> tuple[int, ...]:
        """How many values each tensor has for one agent."""
        values = self._run(tensors, _TRIAL_ROWS)
        if any(each.shape[:1] != (_TRIAL_ROWS,) for each in values.values()):
            raise ValueError("it does not give a row for each agent. Export it with a dynamic batch size")
        return tuple(values[name][0].size for name in tensors)

    def _numbers(self, output: str) -> list[float]:
        """Empty if the model lacks that output."""
        return np.ravel(self._values.get(output, [])).tolist()

    def _run(self, tensors: list[str], rows: int) -> Values:
        feeds = {
            name: np.full((rows, *shape), name == MASKS, np.float32) for name, shape in self._shapes.items()
        }
        try:
            values = open_session(part_for(self._model, tensors)).run(tensors, feeds)
        except Exception as error:  # The errors of onnxruntime have no common base.
            on = f" on {rows} agents at once, so export it with a dynamic batch size" if rows > 1 else ""
            raise ValueError(f"onnxruntime cannot run it{on} ({str(error).strip().rstrip('.')})") from None
        return {name: np.asarray(value) for name, value in zip(tensors, values, strict=True)}
