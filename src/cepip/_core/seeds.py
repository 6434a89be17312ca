"""Seeds that can be stored."""

import numpy as np

from .._runtime.errors import InputError

Rng = int | np.random.Generator | None


def seed_from(rng: Rng) -> int:
    """Return a seed that can be given as `rng` to repeat a run."""
    if isinstance(rng, int | np.integer) and 0 <= rng < 2**63:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise InputError(f"`rng={rng!r}` must be a non-negative integer or a `numpy.random.Generator`.") from error
