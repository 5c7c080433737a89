"""Sends a user's bot to workers on any node. Workers import this module, so it imports little."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import ray

from actors.bots import Bot
from actors.games import FixedOpponent
from volley.coordinator.roles.env_factory import serialise_with

if TYPE_CHECKING:
    from volley.cluster.cluster import Cluster
    from volley.cluster.file_sync import FileBundle


@dataclass(frozen=True)
class PortableBot(Bot):
    """It finds its function only when it first plays, and so after the environment has set the path."""

    serialised: bytes | None = None
    """A function that was given from Python."""
    bundle: "FileBundle | None" = field(default=None, repr=False)
    home_node: str = ""

    def _load(self) -> Callable[..., Any]:
        if self.serialised is not None:
            function: Callable[..., Any] = ray.cloudpickle.loads(self.serialised)
            return function
        if self.bundle is None or ray.get_runtime_context().get_node_id() == self.home_node:
            return super()._load()
        return Bot(self.bundle.sync())._load()


def portable(opponent: FixedOpponent, cluster: "Cluster") -> FixedOpponent:
    players = {name: _portable(each, cluster) for name, each in opponent.players.items()}
    return replace(opponent, players=players)


def _portable(player: bytes | Bot, cluster: "Cluster") -> bytes | Bot:
    from volley.cluster.file_sync import bundle_for_callable

    if not isinstance(player, Bot) or player.is_random:
        return player
    if (function := player.function) is not None:
        advice = "Give a function that refers to nothing open, or name it as in bots.py:act."
        return PortableBot(player.name, serialised=serialise_with(function, function, player.name, advice))
    bundle = None if cluster.embedded else bundle_for_callable(player.name, cluster.home_node)
    return PortableBot(player.name, bundle=bundle, home_node=cluster.home_node)
