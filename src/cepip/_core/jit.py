"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

from .garbage import collected_afterwards
from .parallel import check_cancelled

F = TypeVar("F", bound=Callable[..., Any])


class _Cache(FunctionCache):
    """A cache that only ever saves time: what cannot be read is compiled, and what cannot be written is not kept."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        check_cancelled()  # compiling may follow
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # noqa: BLE001  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()  # or a damaged index would stop every later save
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # noqa: BLE001
            # The index is written first, and may now point to the code of an older source.
            with suppress(OSError):
                self.flush()


class _Kernel(CPUDispatcher):
    """A compiled function, whose calls from Python heed Ctrl-C."""

    def compile(self, sig: Any) -> Any:
        with collected_afterwards():
            return super().compile(sig)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        check_cancelled()
        try:
            return super().__call__(*args, **kwargs)
        except SystemError as error:
            # numba runs Python code to return arrays, and overlooks an interrupt that is raised there.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise


def kernel(func: F, **options: Any) -> F:
    """Compile a serial kernel that releases the GIL.

    numba's own parallelism aborts under concurrent threads and after a fork, so threads come from `parallel`.
    The cache of a kernel is renewed only when its own file changes: keep callers and callees in one file.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return func
    options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = _Kernel(func, targetoptions=options)
    with suppress(RuntimeError):  # no writable folder for the cache
        compiled._cache = _Cache(func)
    return compiled


def vector_kernel(func: F) -> F:
    """Compile a kernel whose sums may be reordered, so that they vectorise."""
    return kernel(func, fastmath={"reassoc", "contract", "nsz"})
