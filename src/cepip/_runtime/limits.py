"""The most that an argument may ask for. Each is far above any use: it is there to catch a slip."""

from math import prod

from .errors import InputError, arg, check_number

LIMITS = {
    "repeats": 10_000,
    "n_resamples": 100_000,
    "n_permutations": 100_000,
    "jt_permutations": 10_000_000,
    "hoeffding_permutations": 10_000_000,
    "dcor_permutations": 10_000_000,
    "n_sets": 10_000,
    "n_shuffles": 10_000,
    "pool_size": 10_000,
    "n_iter": 1_000,
    "n_jobs": 4_096,
    "n_cells": 100_000_000,
    "n_genes": 1_000_000,
}
MAX_FOLD_FITS = 100_000
MAX_SIMULATED_VALUES = 10**11


def check_count(name: str, value: int, low: float = -float("inf")) -> None:
    """Refuse a value that is not a whole number from `low` to its argument's limit."""
    check_number(name, value, low, whole=True)
    check_product(LIMITS[name], **{name: value})


def check_product(limit: int, /, **counts: int) -> None:
    """Refuse arguments whose product is above a limit."""
    if prod(map(int, counts.values())) > limit:
        given = " × ".join(arg(name, value) for name, value in counts.items())
        raise InputError(f"{given} is above the limit of {limit:,}. Ask for fewer.")
