"""Refusing work that cannot fit in memory."""

import psutil

from .errors import InputError


def free_bytes() -> int:
    """Return the memory that is available now."""
    return psutil.virtual_memory().available


def check_fits(n_bytes: float, what: str, way_round: str) -> None:
    """Refuse at once what needs more than the machine has free."""
    free = free_bytes()
    if n_bytes > free:
        raise InputError(
            f"{what} needs {n_bytes / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. {way_round}"
        )
