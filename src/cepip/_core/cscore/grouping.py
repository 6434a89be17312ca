"""Groups of cells with similar depth and covariates."""

import numpy as np

from ..arrays import Floats, Ints
from .jackknife import unit_members


def equal_groups(features: Floats, max_size: int) -> list[Ints]:
    """Halve the cells along their most variable feature until no group exceeds `max_size`."""
    pending = [np.arange(len(features))]
    groups: list[Ints] = []
    while pending:
        cells = pending.pop()
        if len(cells) <= max_size:
            groups.append(cells)
        else:
            values = features[cells]
            pending += np.array_split(cells[np.argsort(values[:, values.var(axis=0).argmax()])], 2)
    return groups


def tight_groups(features: Floats, labels: Ints, max_groups: int) -> Ints:
    """Refine labels from 0 up, splitting again and again the group and feature with the largest sum of squares.

    Outlying cells end in small groups, equal cells stay together, and the order of the cells plays no part.
    """

    def scatter(cells: Ints) -> Floats:
        return len(cells) * features[cells].var(axis=0)

    labels = labels.copy()
    groups = unit_members(labels)
    squares = np.zeros((max_groups, features.shape[1]))
    squares[: len(groups)] = [scatter(cells) for cells in groups]
    for new in range(len(groups), max_groups):
        old, feature = np.unravel_index(squares.argmax(), squares.shape)
        values = features[groups[old], feature]
        is_above = values > values.mean() + 1e-9  # so that rounding does not decide for a value at the mean
        if not is_above.any():
            break
        groups.append(groups[old][is_above])
        groups[old] = groups[old][~is_above]
        labels[groups[new]] = new
        squares[old], squares[new] = scatter(groups[old]), scatter(groups[new])
    return labels
