"""Holding BLAS to one thread while a call runs.

Its threads would compete with ours for the cores, and their number changes the last digits of a product.
"""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, which must be there to be found
from threadpoolctl import LibController, ThreadpoolController

P = ParamSpec("P")
R = TypeVar("R")

_lock = threading.Lock()
_running: set[object] = set()
_shared_settings: dict[LibController, int] = {}
"""What the last of the running calls is to restore."""


def with_serial_blas(func: Callable[P, R]) -> Callable[P, R]:
    """Make a function run with one BLAS thread, and restore the user's setting. Calls may nest and overlap."""

    @wraps(func)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        token = object()
        own_settings: dict[LibController, int] = {}
        try:
            with _lock:
                _running.add(token)
                for library in _libraries():
                    if (count := library.num_threads or 1) > 1:
                        (_shared_settings if _is_shared(library) else own_settings)[library] = count
                        _set_threads(library, 1)
            return func(*args, **kwargs)
        finally:
            with _lock:
                _running.discard(token)
                for settings in (own_settings,) if _running else (own_settings, _shared_settings):
                    while settings:
                        _set_threads(*settings.popitem())

    return call


@cache
def _libraries() -> list[LibController]:
    """Search once, since it takes milliseconds."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_shared(library: LibController) -> bool:
    """Tell whether the process has one setting. MKL and OpenMP can have one for each thread."""
    return library.internal_api != "mkl" and getattr(library, "threading_layer", None) != "openmp"


def _set_threads(library: LibController, count: int) -> None:
    library.set_num_threads(count)
    # Recent threadpoolctl would ignore every other thread from here on, and one of those may have to restore.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()
