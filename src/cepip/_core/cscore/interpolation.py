"""Interpolation of smooth functions of depth, at Chebyshev nodes in bins of log depth."""

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from ..arrays import Floats, Ints

_BIN_WIDTH = 0.5
_NODES = chebpts1(14)
# A function is interpolated to rounding error unless it has a pole within this factor of a cell's depth.
POLE_MARGIN = 6.0


def depth_bins(depth: Floats) -> Ints:
    """Label each cell with its bin."""
    return np.rint(np.log(depth) / _BIN_WIDTH).astype(np.intp)


def node_depths(bins: Ints | int) -> Floats:
    """Return the nodes of these bins, as one column."""
    return np.exp(np.add.outer(bins, _NODES / 2) * _BIN_WIDTH).reshape(-1, 1)


def node_shares(depth: Floats, label: int) -> Floats:
    """Return the cells × nodes matrix that takes values at a bin's nodes to values at its cells."""
    position = 2 * (np.log(depth) / _BIN_WIDTH - label)
    return chebvander(position, len(_NODES) - 1) @ np.linalg.inv(chebvander(_NODES, len(_NODES) - 1))
