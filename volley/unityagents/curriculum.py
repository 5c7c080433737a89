"""A curriculum is a series of lessons, which change the reset parameters as training makes progress."""

import json
from collections.abc import Mapping
from pathlib import Path

from volley.unityagents.exception import UnityEnvironmentException


class Curriculum:
    """Reads the JSON curriculum of ML-Agents 0.4. With no file there is one lesson, with no parameters."""

    def __init__(
        self, location: str | Path | None, default_reset_parameters: Mapping[str, float] | None
    ) -> None:
        self.measure: str | None = None
        self.lesson_number = 0
        self.lesson_length = 0
        self._thresholds: list[float] = []
        self._values: dict[str, list[float]] = {}
        self._shortest_lesson = 0
        self._smoothing = 0.0
        self._progress = 0.0
        if location is not None:
            self._load(Path(location), default_reset_parameters)

    @property
    def get_lesson_number(self) -> int:
        return self.lesson_number

    @property
    def max_lesson_number(self) -> int:
        return len(self._thresholds)

    def set_lesson_number(self, value: int) -> None:
        self.lesson_number, self.lesson_length = self._clamped(value), 0

    def increment_lesson(self, progress: float | None) -> None:
        """Starts the next lesson if this one has lasted long enough and progress has passed its threshold."""
        if progress is None or self.lesson_number == self.max_lesson_number:
            return
        self._progress = self._smoothing * self._progress + (1 - self._smoothing) * progress
        self.lesson_length += 1
        if (
            self.lesson_length > self._shortest_lesson
            and self._progress > self._thresholds[self.lesson_number]
        ):
            self.set_lesson_number(self.lesson_number + 1)

    def get_config(self, lesson: int | None = None) -> dict[str, float]:
        index = self.lesson_number if lesson is None else self._clamped(lesson)
        return {name: values[index] for name, values in self._values.items()}

    def _clamped(self, lesson: int) -> int:
        return min(max(lesson, 0), self.max_lesson_number)

    def _load(self, path: Path, known: Mapping[str, float] | None) -> None:
        try:
            fields = json.loads(path.read_bytes())
            self.measure = fields["measure"]
            self._thresholds = list(fields["thresholds"])
            self._values = {name: list(values) for name, values in dict(fields["parameters"]).items()}
            self._shortest_lesson = fields["min_lesson_length"]
            self._smoothing = 0.25 if fields["signal_smoothing"] else 0.0
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UnityEnvironmentException(
                f"Cannot read the curriculum {path}: {error!r}. It must be JSON with measure, thresholds, "
                "parameters, min_lesson_length and signal_smoothing."
            ) from None
        for name, values in self._values.items():
            if known is not None and name not in known:
                raise UnityEnvironmentException(
                    f"The curriculum {path} sets {name!r}, but the known parameters are {list(known)}."
                )
            if len(values) != self.max_lesson_number + 1:
                raise UnityEnvironmentException(
                    f"The curriculum {path} has {len(values)} values of {name!r}. "
                    f"Give one for each of its {self.max_lesson_number + 1} lessons."
                )
