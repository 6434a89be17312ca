"""The designs of the three regressions, and their normal equations."""

from dataclasses import dataclass, replace

import numpy as np

from ..._runtime.errors import AnalysisError
from ..arrays import Floats, Ints
from .blocks import membership
from .jackknife import kept_variance
from .settings import CscoreSettings

_COLLINEAR = 1e-7


@dataclass(frozen=True)
class Levels:
    """The levels, such as donors, in which each gene has a mean of its own. All attributes are per cell."""

    codes: Ints
    share: Floats
    """Of the level's depth."""
    kept: Floats
    """Of the cell's variance, about the level's fitted mean."""

    @classmethod
    def of(cls, codes: Ints, depth: Floats) -> "Levels":
        """Renumber the levels that occur."""
        codes = np.unique(codes, return_inverse=True)[1]
        share = depth / np.bincount(codes, depth)[codes]
        return cls(codes, share, kept_variance(share, np.bincount(codes, share**2).astype(float)[codes]))

    def __getitem__(self, cells: slice | Ints) -> "Levels":
        return Levels(self.codes[cells], self.share[cells], self.kept[cells])


@dataclass(frozen=True)
class Regressors:
    """The depths and standardised covariates of some cells."""

    depth: Floats
    covariates: Floats
    settings: CscoreSettings
    levels: Levels | None = None

    def __getitem__(self, cells: slice | Ints) -> "Regressors":
        levels = None if self.levels is None else self.levels[cells]
        return replace(self, depth=self.depth[cells], covariates=self.covariates[cells], levels=levels)

    def adjusts(self, regression: str) -> bool:
        """Tell whether covariates enter the regression "mean", "var" or "covar"."""
        return regression in self.settings.adjust and self.covariates.shape[1] > 0

    def matrix(self, regression: str) -> Floats:
        """Return the cells × coefficients design of a regression."""
        baseline = self.depth[:, None] ** (1 if regression == "mean" else 2)
        if not self.adjusts(regression):
            return baseline
        is_scaled = self.settings.covariate_level == "z"
        return np.hstack([baseline, self.covariates * baseline if is_scaled else self.covariates])

    def pair_matrix(self) -> Floats:
        """Return the design of the covariance over squared depth: each gene's weighted residual carries one depth."""
        return self.matrix("covar") / self.depth[:, None] ** 2


def make_design(depth: Floats, covariates: Floats, settings: CscoreSettings, codes: Ints | None = None) -> Regressors:
    """Standardise the covariates, refusing those that cannot be fitted."""
    n_cells, n_covariates = covariates.shape
    if n_cells < n_covariates + 3:
        raise AnalysisError(f"CS-CORE cannot fit {n_cells} cells with {n_covariates} covariates. Use more cells.")
    if not np.isfinite(covariates).all():
        raise AnalysisError("A covariate has missing or infinite values. Fill them in, or leave those cells out.")
    levels = None if codes is None else Levels.of(codes, depth)
    if levels is not None:
        if n_cells - (n_levels := levels.codes.max() + 1) < n_covariates + 2:
            raise AnalysisError(
                f"CS-CORE cannot fit {n_cells} cells with a mean for each of {n_levels} donors or batches. "
                "Use a coarser grouping."
            )
        covariates = centre_within(covariates, depth, levels.codes)
    redundant = np.setdiff1d(np.arange(n_covariates), independent_columns(covariates))
    if len(redundant):
        raise AnalysisError(
            f"Covariate column {redundant[0]} is constant, or collinear with the earlier ones. Leave it out."
        )
    return Regressors(depth, (covariates - covariates.mean(axis=0)) / covariates.std(axis=0, ddof=1), settings, levels)


def centre_within(covariates: Floats, depth: Floats, codes: Ints) -> Floats:
    """Take off each level's mean, weighted by depth. A column that only differs between levels becomes exactly 0."""
    levels = Levels.of(codes, depth)
    means = membership(levels.codes, levels.codes.max() + 1) @ (levels.share[:, None] * covariates)
    centred = covariates - means[levels.codes]
    return centred * (np.linalg.norm(centred, axis=0) > _COLLINEAR * np.linalg.norm(covariates, axis=0))


def independent_columns(covariates: Floats) -> list[int]:
    """Find the columns that are neither constant nor combinations of earlier ones."""
    kept: list[int] = []
    basis = np.empty((len(covariates), 0))
    for position, column in enumerate(covariates.T):
        if np.ptp(column) == 0:
            continue
        centred = column - column.mean()
        rest = centred - basis @ (centred @ basis)
        if np.linalg.norm(rest) > _COLLINEAR * np.linalg.norm(centred):
            kept.append(position)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return kept


def column_products(matrix: Floats) -> Floats:
    """Multiply every two columns, in the order of an upper triangle."""
    first, second = np.triu_indices(matrix.shape[1])
    return matrix[:, first] * matrix[:, second]


def unpack(triangles: Floats) -> Floats:
    """Turn upper triangles along the first axis into symmetric matrices along the first two."""
    size = int(np.sqrt(2 * len(triangles)))
    index = np.empty((size, size), np.intp)
    index[np.triu_indices(size)] = index.T[np.triu_indices(size)] = np.arange(len(triangles))
    return triangles[index]


def solve(triangles: Floats, right: Floats) -> Floats:
    """Solve a symmetric, possibly indefinite system for each position on the trailing axes. NaN if singular."""
    if len(right) == 1:
        return right / triangles
    matrices = np.moveaxis(unpack(triangles), (0, 1), (-2, -1))
    columns = np.moveaxis(right, 0, -1)[..., None]
    try:
        solved = np.linalg.solve(matrices, columns)
    except np.linalg.LinAlgError:
        with np.errstate(invalid="ignore"):
            is_singular = (np.linalg.slogdet(matrices).sign == 0)[..., None, None]
        solved = np.linalg.solve(np.where(is_singular, np.eye(len(right)), matrices), columns)
        solved = np.where(is_singular, np.nan, solved)
    return np.moveaxis(solved[..., 0], -1, 0)
