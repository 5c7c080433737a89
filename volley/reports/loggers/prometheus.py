"""Puts the run's rates among Ray's Prometheus metrics."""

from ray.util.metrics import Gauge

from volley.reports.reporter import Reporter
from volley.store.records import Status

GAUGES = {
    "transitions_per_second": "Transitions made by all workers",
    "updates_per_second": "Updates made by the learner",
    "samples_per_insert": "Transitions sampled for each one inserted",
    "episodes": "Training episodes finished",
    "mean_score": "The mean of the score window",
    "replay_size": "Transitions in replay",
    "workers": "Workers running",
    "restarts": "Processes replaced",
}


class Prometheus(Reporter):
    """Sets a gauge for each of `GAUGES`, which Ray exports as `ray_volley_NAME`."""

    def __init__(self, run_id: str) -> None:
        self._tags = {"run_id": run_id}
        self._gauges = {name: Gauge(f"volley_{name}", text, ("run_id",)) for name, text in GAUGES.items()}

    def on_status(self, status: Status) -> None:
        for name, gauge in self._gauges.items():
            if (value := getattr(status, name)) is not None:
                gauge.set(float(value), self._tags)
