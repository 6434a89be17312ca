"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(func: F, **options: Any) -> F:
    """Compile a serial kernel that releases the GIL.

    numba's own parallelism aborts under concurrent threads and after a fork, so threads come from `parallel`.
    The cache of a kernel is renewed only when its own file changes: keep callers and callees in one file.
    """
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(func)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**options)(func)


def vector_kernel(func: F) -> F:
    """Compile a kernel whose sums may be reordered, so that they vectorise."""
    return kernel(func, fastmath={"reassoc", "contract", "nsz"})
