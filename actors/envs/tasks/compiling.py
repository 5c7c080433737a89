"""How the physics is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# LLVM vectorises a loop only if nothing in it can raise or count references. The physics allocates
# nothing, so it can do without numba's runtime.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}


def kernel(function: F) -> F:
    """A compiled function for Python to call. Its cache goes stale only when its own file changes."""
    try:
        return cast(F, njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:
        # Numba refuses to cache where it finds no writable folder, as in a read-only container.
        return cast(F, njit(nogil=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A part of a kernel. It stays a plain function for Python."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
