"""Threads, Dask workers and progress bars.

Ctrl-C reaches only the main thread. As it leaves `thread_pool` or `compute_tasks`, their work is cancelled, and ends at
its next `check_cancelled`: at every call of a kernel, and every item of `progress` or `thread_map`.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from tqdm import tqdm

from .blas import with_serial_blas
from .errors import InputError, Spelling, arg, spelling
from .limits import check_count

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_BEFORE_BAR = 2.0

_is_quiet = ContextVar("is_quiet", default=False)
_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())
"""Those of this thread's pool, and of the pools that it was started from."""


def thread_count(n_jobs: int | None) -> int:
    """Turn a user's `n_jobs` into a number of threads."""
    if n_jobs is None:
        n_jobs = sys.modules["scanpy"].settings.n_jobs if "scanpy" in sys.modules else 1
    check_count("n_jobs", n_jobs)
    if n_jobs == 0:
        raise InputError(f"{arg('n_jobs', 0)} runs nothing. Pass a number of threads, or -1 for all cores.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Many more threads than cores gain nothing, and each takes memory.
    return min(n_jobs, 2 * cores) if n_jobs > 0 else max(1, cores + 1 + n_jobs)


def check_cancelled() -> None:
    """End the work of a thread or a Dask task whose result nobody waits for any more."""
    for stop in _stops.get():
        if stop.is_set():
            raise CancelledError
    if (worker := _dask_worker()) is not None:
        task = worker.state.tasks.get(worker.get_current_task())
        if task is not None and task.state == "cancelled":
            raise sys.modules["distributed"].Reschedule  # not an error, in case the scheduler wants it after all


def _start_thread(stops: tuple[threading.Event, ...], inherited: Spelling) -> None:
    _stops.set(stops)
    spelling.set(inherited)


@contextmanager
def thread_pool(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """Lend threads. On leaving, their work is cancelled, and they have ended."""
    stop = threading.Event()
    pool = ThreadPoolExecutor(n_threads, initializer=_start_thread, initargs=((*_stops.get(), stop), spelling.get()))
    try:
        yield pool
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def cancelling(results: Iterable[T]) -> Iterator[Iterator[T]]:
    """Cancel the work behind some results on leaving. A traceback would keep it alive in a local variable."""
    try:
        yield iter(results)
    finally:
        if isinstance(results, Generator):
            results.close()


def _call_checked(func: Callable[[T], R], item: T) -> R:
    check_cancelled()
    return func(item)


_call_in_pool = with_serial_blas(_call_checked)


def _result(future: Future[R]) -> R:
    while not future.done():
        wait([future], 0.1)  # on Windows, Ctrl-C does not end a wait
    return future.result()


def thread_map(func: Callable[[T], R], items: Iterable[T], n_threads: int) -> Iterator[R]:
    """Yield results in order, with few enough under way that memory stays bounded."""
    if n_threads == 1:
        yield from map(partial(_call_checked, func), items)
        return
    pending: deque[Future[R]] = deque()
    with thread_pool(n_threads) as pool:
        for item in items:
            pending.append(pool.submit(_call_in_pool, func, item))
            if len(pending) > n_threads:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())


def _dask_worker() -> Any | None:
    """Return the worker whose task this thread runs."""
    # Another thread may be half-way through importing the module.
    state = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
    return state.execution_state["worker"] if state and hasattr(state, "execution_state") else None


def active_client() -> Any | None:
    """Return the user's `dask.distributed.Client`, if there is one."""
    # A worker must not wait for tasks of its own cluster.
    if "distributed" not in sys.modules or _dask_worker() is not None:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def share(value: object) -> Any:
    """Make a value a Dask task. Unlike scattered data, that is sent again if a worker dies."""
    from dask import delayed

    return delayed(_unwrap)(_Opaque(value))


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: object) -> None:
        self.value = value


def _unwrap(wrapped: _Opaque) -> object:
    return wrapped.value


def compute_tasks(tasks: list[Any], batch: int = 16) -> Iterator[Any]:
    """Yield the results of Dask tasks in order: from the active client, or else a batch at a time."""
    import dask

    client = active_client()
    if client is None:
        for start in range(0, len(tasks), batch):
            yield from dask.compute(*tasks[start : start + batch])
        return
    # Per-cell vectors travel in the graph on purpose (see `share`).
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "10GB"}):
        futures = deque(client.compute(tasks))
    try:
        while futures:
            yield futures[0].result()
            futures.popleft()
    finally:
        if futures and client.status == "running":
            client.cancel(list(futures))


def map_analyses(func: Callable[..., R], items: Sequence[T], n_threads: int, label: str) -> Iterator[R]:
    """Run `func(item, n_threads=...)` for independent items: on the active Dask client, or else on threads."""
    if len(items) == 1:
        return iter([func(items[0], n_threads=n_threads)])
    if active_client() is None:
        return progress(thread_map(partial(_call_alone, func), items, n_threads), label, len(items))
    from dask import delayed

    shared = share(func)
    return progress(compute_tasks([delayed(_call_alone)(shared, share(item)) for item in items]), label, len(items))


@with_serial_blas
def _call_alone(func: Callable[..., R], item: object) -> R:
    return func(item, n_threads=1)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Pass items through, with a bar once the work has taken a few seconds."""
    with cancelling(items):
        shown = tqdm(items, label, total, leave=False, delay=_SECONDS_BEFORE_BAR) if _draws_bars() else items
        for item in shown:
            check_cancelled()
            yield item
            del item  # or it would outlive the making of the next


@contextmanager
def no_progress() -> Iterator[None]:
    """Draw no bars for a while."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def _draws_bars() -> bool:
    if _is_quiet.get() or threading.current_thread() is not threading.main_thread():
        return False
    # A notebook's stream is no terminal, but redraws a line as one does.
    is_notebook = any(kind.__module__.startswith(("ipykernel", "marimo")) for kind in type(sys.stderr).__mro__)
    return is_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
