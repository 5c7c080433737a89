"""The ways in which people name a PettingZoo game, besides by a function that makes it."""

import importlib.util
import re
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from volley_core import user_code

_OWN_GAME = re.compile(r"(?:pettingzoo[./:])?(?:(\w+)[./:])?([a-z_]+)[_-](v\d+)")


def maker_named(text: str) -> str | None:
    """`module:callable` for one of PettingZoo's own games, such as `classic/tictactoe_v3`. Otherwise None."""
    match = _OWN_GAME.fullmatch(text)
    if match is None or (package := importlib.util.find_spec("pettingzoo")) is None or not package.origin:
        return None
    family, name, version = match.groups()
    if family is None and f"_{version}" not in text:  # It looks like a Gymnasium id.
        return None
    for file in Path(package.origin).parent.glob(f"{family or '*'}/{name}_{version}.py"):
        module = f"pettingzoo.{file.parent.name}.{file.stem}"
        return (
            f"{module}:{'parallel_env' if hasattr(user_code.import_once(module), 'parallel_env') else 'env'}"
        )
    return None


def copier_of(game: Any) -> Callable[[], Any]:
    """Makes copies of an open game. It goes by the game's module, so that workers are sent that too."""

    def make() -> Any:
        return deepcopy(game)

    kind = type(getattr(game, "unwrapped", game))
    make.__module__, make.__qualname__ = kind.__module__, f"<{kind.__name__}>"
    return make
