"""Gives a player's statistics to episodes, so that one of them can be the score."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Sequence

from volley_core.statistics import Statistic, merge_statistics

MOST_REPORTS = 100_000
"""Of one name between two episodes' ends. Older ones are dropped."""


class EpisodeStatistics:
    """A statistic names no agent, so it goes to the next episodes that end, in each of the `behaviours`."""

    def __init__(self, behaviours: Collection[str]) -> None:
        self._behaviours = behaviours
        self._waiting: dict[str, dict[str, deque[Statistic]]] = defaultdict(dict)

    def add(self, name: str, report: Statistic) -> None:
        for behaviour in self._behaviours:
            self._waiting[behaviour].setdefault(name, deque(maxlen=MOST_REPORTS)).append(report)

    def forget(self) -> None:
        """For when the episodes under way are abandoned."""
        self._waiting.clear()

    def share(self, behaviour: str, agents: int, held: int = 0) -> list[dict[str, float]]:
        """The metrics of so many agents whose episodes have just ended. It is empty if there are none.

        Any spare reports are kept for the `held` episodes, which are over but wait for their groups.
        """
        values = {}
        for name, reports in self._waiting[behaviour].items():
            if due := max(len(reports) - held, min(len(reports), agents)):
                values[name] = _dealt([reports.popleft() for _ in range(due)], agents)
        return [{name: each[agent] for name, each in values.items()} for agent in range(agents) if values]


def _dealt(reports: Sequence[Statistic], agents: int) -> list[float]:
    """Each agent gets reports of its own, since one mean for all would hide how much the episodes vary.

    Where there are too few, as with one for a group, the rest get their mean, or nothing of a sum.
    """
    totals: dict[str, Statistic] = {}
    for index, report in enumerate(reports):
        merge_statistics(totals, {str(index % agents): report})
    values = [total.value for total in totals.values()]
    rest = 0.0 if reports[0].reduction == "sum" else math.fsum(values) / len(values)
    return values + [rest] * (agents - len(values))
