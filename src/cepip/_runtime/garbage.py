"""Keeping Python's garbage collector from going through the whole process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collected_afterwards() -> Iterator[None]:
    """Collect only at the end of work that builds many objects and drops them, such as a figure or a compilation.

    Objects that outlive a few collections count as old. They then set off full ones, and are freed only by those.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect(0)
