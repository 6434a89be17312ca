"""Additive models of a response on one predictor, with donor weights and a donor intercept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg, sparse

from ..._runtime.errors import AnalysisError
from ..._runtime.jit import vector_kernel
from ..arrays import Array, Floats
from ..covariates import column_means
from ..donors import Donors
from ..tables import Table
from .reml import CURVATURE, FREE, SLOPE, Ridge, fit_ridge
from .spline import Cubics, thin_plate_basis

PLOT_POINTS = 200
_CELLS_PER_BLOCK = 4096


@dataclass(frozen=True)
class Model:
    """What to fit."""

    k: int | None = None
    """The basis size, or None for the one with the lowest PRSS."""
    k_max: int = 10
    gamma: float = 1.5
    shrink_slope: bool = False
    min_donors: int = 3
    rising: bool = False
    """Whether the curve must not fall. Only P-splines can promise that."""

    def sizes(self, n_distinct: int) -> range:
        """Return the basis sizes to try."""
        if n_distinct < 3:
            raise AnalysisError(f"A curve needs at least 3 distinct values of its predictor; there are {n_distinct}.")
        largest = max(3, min(self.k or self.k_max, n_distinct - 1))
        return range(largest if self.k else 3, largest + 1)

    def donor_terms(self, donors: Donors) -> int:
        """Return how many donor intercepts the model has."""
        return donors.count if donors.count >= self.min_donors else 0


@dataclass(frozen=True)
class Curve:
    """A fitted population curve: without the donor term, and at the covariates' means."""

    cubics: Cubics
    standard_error: Callable[[Floats], Floats]
    k: int
    rss: float
    edf: float
    covariate_effects: Floats
    search: dict[str, Array]
    """`k`, `prss` and `rss` of each size tried."""

    def __call__(self, x: Floats) -> Floats:
        return self.cubics(x)[:, 0]

    def tabulate(self, x: Floats) -> Table:
        """Evaluate the curve across the range of x, for the plots."""
        grid = np.linspace(x.min(), x.max(), PLOT_POINTS)
        return {"x": grid, "y": self(grid), "se": self.standard_error(grid)}


class Smoother(Protocol):
    """A way to fit a `Model`."""

    def __call__(
        self, x: Floats, y: Floats, donors: Donors, model: Model, covariates: sparse.csr_array | None = None
    ) -> Curve:
        """Fit y on x. Covariates are not penalised."""


def lowest_prss(prss: Floats) -> int:
    """Return the position of the lowest PRSS. Gaps below the optimiser's noise go to the smaller basis."""
    return int(np.argmax(prss <= prss.min() * (1 + 1e-7)))


def fit_thin_plate(
    x: Floats, y: Floats, donors: Donors, model: Model, covariates: sparse.csr_array | None = None
) -> Curve:
    """Fit a thin-plate regression spline by REML. One pass over the cells serves every basis size."""
    distinct = np.unique(x)
    sizes = model.sizes(distinct.size)
    basis = thin_plate_basis(distinct, sizes[-1])
    centre, scale = y.mean(), y.std() or 1.0
    response = ((y - centre) / scale)[:, None]
    within, between, rotation = cross_products(lambda cells: basis.functions(x[cells]), response, donors, covariates)
    n_functions, n_covariates = 2 + sizes[-1], len(rotation)

    def fit_size(k: int) -> tuple[Floats, Ridge]:
        columns = np.zeros((n_functions, k + n_covariates))
        columns[0, 0] = columns[1, 1] = 1
        columns[2 : 2 + k, 2:k] = basis.curved_columns(k)
        penalised_by = np.full(columns.shape[1], FREE)
        penalised_by[1] = SLOPE if model.shrink_slope else FREE
        penalised_by[2:k] = CURVATURE
        ridge = fit_ridge(
            _combine_leading(within, columns[:, :k]),
            _combine_leading(between, columns[:, :k]),
            penalised_by,
            n=x.size,
            n_donors=model.donor_terms(donors),
            gamma=model.gamma,
            n_diagonal=n_covariates,
        )
        return scale * columns, ridge

    fits = [fit_size(k) for k in sizes]
    rss = scale**2 * np.array([ridge.rss for _, ridge in fits])
    prss = rss + scale**2 * np.array([ridge.curvature_penalty for _, ridge in fits])
    best = lowest_prss(prss)
    columns, ridge = fits[best]
    weights = columns @ ridge.coefficients
    weights[0] += centre

    def standard_error(at: Floats) -> Floats:
        rows = basis.functions(at) @ columns
        return np.sqrt(np.maximum(np.sum(rows @ ridge.covariance * rows, axis=1), 0))

    return Curve(
        cubics=basis.functions.combine(weights),
        standard_error=standard_error,
        k=sizes[best],
        rss=float(rss[best]),
        edf=ridge.edf,
        covariate_effects=scale * rotation @ ridge.coefficients[sizes[best] :],
        search={"k": np.array(sizes), "prss": prss, "rss": rss},
    )


def _combine_leading(products: Floats, combinations: Floats) -> Floats:
    """Return the cross-products once the leading columns are replaced by some combinations of them."""
    for _ in range(2):
        products = np.concatenate([combinations.T @ products[: len(combinations)], products[len(combinations) :]]).T
    return products


def null_rss(y: Floats, donors: Donors, model: Model) -> float:
    """Return the weighted RSS of the model with only an intercept and the donor term."""
    response = (y - y.mean())[:, None]
    within, between, _ = cross_products(lambda cells: np.ones_like(response[cells]), response, donors)
    return fit_ridge(within, between, np.array([FREE]), n=y.size, n_donors=model.donor_terms(donors), gamma=1).rss


def cross_products(
    design: Callable[[slice], Floats], response: Floats, donors: Donors, covariates: sparse.csr_array | None = None
) -> tuple[Floats, Floats, Floats]:
    """Split the weighted cross-products of [design, covariates, response] into their parts within and between donors.

    The design comes a block of cells at a time, and its first column is the intercept. The covariates are centred, and
    rotated so that their own block is diagonal in both parts. That rotation is returned too.
    """
    width, n_covariates = design(slice(0)).shape[1] + 1, 0 if covariates is None else covariates.shape[1]
    total, means = np.zeros((width, width)), np.zeros((max(donors.count, 1), width))
    mixed = np.zeros((n_covariates, width))
    rotation: Floats = np.empty((0, 0))
    for start in range(0, len(response), _CELLS_PER_BLOCK):
        cells = slice(start, start + _CELLS_PER_BLOCK)
        rows = _weigh(design(cells), response[cells], donors.weights[cells], donors.codes[cells], means)
        total += rows.T @ rows
        if covariates is not None:
            mixed += covariates[cells].T @ (np.sqrt(donors.weights[cells, None]) * rows)
    if covariates is not None and n_covariates:
        total, means, rotation = _insert_covariates(total, means, mixed, covariates, donors)
    if not donors.count:
        return total, np.zeros_like(total), rotation
    between = means.T @ means
    within = total - between
    within[0] = within[:, 0] = 0  # exactly, since a rounding error would outweigh a small θ
    return within, between, rotation


def _insert_covariates(
    total: Floats, means: Floats, mixed: Floats, covariates: sparse.csr_array, donors: Donors
) -> tuple[Floats, Floats, Floats]:
    """Widen the products and the donors' means by the covariates, given their products with the other columns."""
    centres, cells = column_means(covariates), np.arange(donors.codes.size + 1)
    weighted = sparse.csr_array(sparse.diags_array(donors.weights) @ covariates)
    own_means = (sparse.csc_array((np.ones(cells.size - 1), donors.codes, cells)) @ weighted).toarray() - centres
    centred = mixed - np.outer(centres, total[0])
    own = (covariates.T @ weighted).toarray() - np.outer(mixed[:, 0], centres) - np.outer(centres, centred[:, 0])
    rotation = linalg.eigh(own_means.T @ own_means, own)[1]
    centred, order = rotation.T @ centred, np.r_[: len(total) - 1, len(total) + np.arange(len(own)), len(total) - 1]
    total = np.block([[total, centred.T], [centred, np.eye(len(own))]])
    return total[np.ix_(order, order)], np.hstack([means, own_means @ rotation])[:, order], rotation


@vector_kernel
def _weigh(design: Array, others: Array, weights: Array, codes: Array, means: Array) -> Array:
    """Join the columns and scale each row by √weight, adding to the donors' means on the way."""
    width = design.shape[1]
    rows = np.empty((weights.size, means.shape[1]))
    for i in range(weights.size):
        root = np.sqrt(weights[i])
        for j in range(means.shape[1]):
            rows[i, j] = root * (design[i, j] if j < width else others[i, j - width])
            means[codes[i], j] += root * rows[i, j]
    return rows
