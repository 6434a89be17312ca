"""Counts, depths and covariates, as CS-CORE takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core import cscore as core
from .._core.arrays import Floats, Ints
from .._core.blocks.matrix import PANEL_ENTRIES, Matrix
from .._core.blocks.scale import COUNTS
from .._core.blocks.totals import gene_totals
from .._core.covariates import Standardised
from .._core.cscore.design import centre_within, independent_columns
from .._read.depth import depth_of_counts
from .._read.expression import Expression
from .._read.kind import check_finite, check_kind
from .._read.population import read_covariates, read_factors
from .._runtime.errors import AnalysisError, CepipWarning, ConvergenceWarning, check_number, listing
from .._runtime.memory import check_fits, free_bytes
from .messages import logger

_MIN_CELLS = 20
_MAX_INDICATORS = 10  # the cost of indicators grows with their square


@dataclass(frozen=True)
class PartnerRule:
    """What CS-CORE asks of a partner."""

    min_est: float = 0.3
    fdr: float = 0.05

    def __post_init__(self) -> None:
        check_number("min_est", self.min_est, 0, 1)
        check_number("fdr", self.fdr, 0, 1)


@dataclass(frozen=True)
class CountSource:
    """Where the counts, their depth and their covariates are."""

    expression: Expression
    depth_key: str | None
    covariates: Sequence[str]

    @property
    def params(self) -> dict[str, Any]:
        """The arguments that chose them."""
        return {"covariates": self.covariates, "depth_key": self.depth_key} | self.expression.params

    def read(self, cells: Ints, donors: Ints | None = None, *, absorb: bool = True) -> "Counts":
        """Read the depth and the covariates of those cells that have a depth.

        Genes get their own mean in each of the cells' `donors` and, if `absorb`, each level of a covariate of many.
        """
        adata, depth = self.expression.adata, depth_of_counts(self.expression, cells, self.depth_key)
        empty = adata.obs_names[cells[depth == 0]]
        message = f"{empty.size:,} cells of zero depth are left out: {listing(empty, 3)}."
        warnings = () if depth.all() else (CepipWarning(message),)
        groupings = [] if donors is None else [donors[depth > 0]]
        cells, depth = cells[depth > 0], depth[depth > 0]
        if cells.size < _MIN_CELLS:
            raise AnalysisError(f"There are {cells.size} cells with counts, and CS-CORE needs {_MIN_CELLS}.")
        factors = read_factors(adata, self.covariates, cells, _MAX_INDICATORS) if absorb else {}
        others = [name for name in self.covariates if name not in factors]
        covariates, levels = read_covariates(adata, others, cells).standardised(), None
        for codes in (*groupings, *factors.values()):
            levels = np.unique(
                codes if levels is None else levels * (int(codes.max()) + 1) + codes, return_inverse=True
            )[1]
        if levels is not None:
            if factors and (n_alone := np.sum(np.bincount(levels) == 1)) > cells.size / 4:
                raise AnalysisError(
                    f"{n_alone:,} of {cells.size:,} cells are alone in their donor and level of {listing(factors)}, "
                    "and so would show nothing. Merge levels, or leave out a covariate."
                )
            covariates = varying_within(covariates, depth, levels)
        is_checked = self.depth_key is None and not self.expression.cell_totals(cells).scale.n_not_finite
        return Counts(self.expression, cells, depth, covariates, warnings, is_checked, levels)


@dataclass(frozen=True)
class Counts:
    """The cells of one subset that have any counts."""

    expression: Expression
    cells: Ints
    depth: Floats
    covariates: Standardised
    warnings: tuple[Warning, ...]
    is_checked: bool = False
    """Whether every gene's values have been seen to be counts."""
    levels: Ints | None = None
    """Codes of the cells that share a mean."""

    def matrix(self, genes: Ints) -> Matrix:
        """Return the counts of some genes, given by rising position, ready for many passes."""
        matrix = self.expression.coarse_matrix.take_cells(self.cells).take_genes(genes)
        # Storage by genes is slow to read by cells, so more of it is worth holding.
        matrix = matrix.held(PANEL_ENTRIES if matrix.is_by_cells else free_bytes() / 48)
        if not self.is_checked:
            totals = gene_totals(matrix)
            check_finite(self.expression, genes[~totals.is_finite])
            check_kind(self.expression, totals.scale, COUNTS)
        return matrix

    def cscore(self, genes: Ints, gois: Ints | None, settings: core.CscoreSettings) -> core.Coexpression:
        """Run CS-CORE. `gois` are among `genes`, and both are positions in the source."""
        self.check_size(genes.size if gois is None else gois.size, genes.size, n_kept=0)
        rows = None if gois is None else np.searchsorted(genes, gois)
        n_threads = self.expression.n_threads
        return core.cscore(
            self.matrix(genes),
            self.depth,
            self.covariates.columns,
            settings,
            goi=rows,
            levels=self.levels,
            n_threads=n_threads,
        )

    def check_size(self, n_rows: int, n_genes: int, n_kept: int) -> None:
        """Refuse work on these cells that cannot fit, beside `n_kept` results that take no memory yet."""
        n_levels, n_threads = 0 if self.levels is None else int(self.levels.max()) + 1, self.expression.n_threads
        check_size(n_rows, n_genes, len(self.covariates.terms), n_kept, self.cells.size, n_threads, n_levels)

    def checked(self) -> "Counts":
        """Note that the values have been checked elsewhere."""
        return replace(self, is_checked=True)


def varying_within(covariates: Standardised, depth: Floats, levels: Ints) -> Standardised:
    """Drop the terms that a mean for each level already accounts for."""
    kept = independent_columns(centre_within(covariates.columns, depth, levels))
    return Standardised(covariates.matrix[:, kept], covariates.scales[kept], [covariates.terms[at] for at in kept])


def check_size(
    n_rows: int,
    n_genes: int,
    n_covariates: int = 0,
    n_kept: int = 1,
    n_cells: int = 0,
    n_threads: int = 1,
    n_levels: int = 0,
) -> None:
    """Refuse a result that cannot fit. `n_kept` results are held at once."""
    needed = (
        core.memory_needed(n_rows, n_genes, n_covariates, n_cells, n_threads, n_levels) + 33 * n_rows * n_genes * n_kept
    )
    check_fits(needed, f"CS-CORE of {n_rows:,} × {n_genes:,} genes", "Choose fewer `genes`, or a few as `goi`.")


def top_genes(expression: Expression, cells: Ints, count: int) -> Ints:
    """Return the positions of the genes with the most counts."""
    check_number("n_genes", count, 2, whole=True)
    totals = gene_totals(expression.matrix.take_cells(cells))
    check_kind(expression, totals.scale, COUNTS)
    sums = np.where(totals.is_finite & expression.is_rna, totals.sums[0], 0)
    top = np.argsort(-sums, kind="stable")[: min(count, int(np.count_nonzero(sums)))]
    logger.info("CS-CORE on the %d most highly expressed of %d genes", top.size, totals.sums.size)
    return np.sort(top)


def all_genes(expression: Expression, cells: Ints) -> Ints:
    """Return the positions of the RNA features that have a value in every cell."""
    if not expression.cell_totals(cells).scale.n_not_finite:
        return np.flatnonzero(expression.is_rna)
    return np.flatnonzero(expression.is_rna & gene_totals(expression.matrix.take_cells(cells)).is_finite)


def convergence_warnings(result: core.Coexpression) -> tuple[Warning, ...]:
    """Warn if the reweighting stopped at its limit."""
    message = f"CS-CORE's weights had not settled after {result.iterations} rounds. Raise `n_iter` to compare."
    return () if result.converged else (ConvergenceWarning(message),)
