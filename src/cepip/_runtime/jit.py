"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import wraps
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

from .garbage import collected_afterwards
from .parallel import check_cancelled

F = TypeVar("F", bound=Callable[..., Any])


def kernel(func: F, **options: Any) -> F:
    """Compile a serial kernel that releases the GIL, and whose calls from Python heed Ctrl-C.

    numba's own parallelism aborts under concurrent threads and after a fork, so threads come from `parallel`.
    The cache of a kernel is renewed only when its own file changes: keep callers and callees in one file.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return func
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = uncached = numba.njit(func, **options)
    with suppress(RuntimeError):  # no writable folder for the cache
        compiled = numba.njit(func, cache=True, **options)

    @wraps(func)
    def call(*args: Any) -> Any:
        nonlocal compiled
        try:
            return _run(compiled, args)
        except (OSError, EOFError, UnpicklingError):  # the cache is cut short, or its disk is full
            with suppress(OSError):
                numba.njit(func, cache=True).recompile()  # empties it, so that the next process can fill it
            compiled = uncached
            return _run(compiled, args)

    overload(call, jit_options=cast(Any, options), strict=False)(lambda *_: func)  # lets kernels call each other
    return cast(F, call)


def vector_kernel(func: F) -> F:
    """Compile a kernel whose sums may be reordered, so that they vectorise."""
    return kernel(func, fastmath={"reassoc", "contract", "nsz"})


def _run(compiled: Any, args: tuple[Any, ...]) -> Any:
    check_cancelled()
    try:
        with nullcontext() if compiled.signatures else collected_afterwards():
            return compiled(*args)
    except SystemError as error:
        # numba runs Python code to return arrays, and overlooks an interrupt that is raised there.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise
