"""Decorators that compile the physics with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# LLVM vectorises a loop only if nothing in it can raise or count references. The physics allocates
# nothing, so it can do without numba's runtime.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}


def kernel(function: F) -> F:
    """Compiles a function that Python calls.

    Numba renews the cached code only when the function's own file changes, not when an inlined function in
    another file does.
    """
    try:
        return cast(F, njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:
        # Numba refuses to cache where it finds no writable folder, as in a read-only container.
        return cast(F, njit(nogil=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """Lets kernels call and inline the function. Python can still call it uncompiled."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
