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
from .._core.errors import AnalysisError, CepipWarning, ConvergenceWarning, InputError, check_number, listing
from .._core.memory import check_fits, free_bytes
from .._read.expression import Expression
from .._read.population import read_covariates, read_numeric
from .messages import logger

_MIN_CELLS = 20


@dataclass(frozen=True)
class PartnerRule:
    """What CS-CORE asks of a partner."""

    min_est: float = 0.6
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

    def read(self, cells: Ints) -> "Counts":
        """Read `depth_key`, or else add up all genes, and read `covariates`."""
        adata = self.expression.adata
        if self.depth_key is None:
            depth, warnings = self.expression.depth(cells)
        else:
            depth, warnings = read_numeric(adata, self.depth_key, cells, "depth_key"), ()
        if np.any(depth < 0):
            raise InputError(f"{np.sum(depth < 0)} cells have a negative depth. `depth_key` names their total counts.")
        if (empty := depth == 0).any():
            names = listing(adata.obs_names[cells[empty]], 3)
            warnings += (CepipWarning(f"{empty.sum()} cells of zero depth are left out: {names}."),)
        cells, depth = cells[~empty], depth[~empty]
        if cells.size < _MIN_CELLS:
            raise AnalysisError(f"There are {cells.size} cells with counts, and CS-CORE needs {_MIN_CELLS}.")
        covariates = read_covariates(adata, self.covariates, cells).standardised()
        return Counts(self.expression, cells, depth, covariates, warnings, self.depth_key is None)


@dataclass(frozen=True)
class Counts:
    """The cells of one subset that have any counts."""

    expression: Expression
    cells: Ints
    depth: Floats
    covariates: Standardised
    warnings: tuple[Warning, ...]
    is_checked: bool
    """Whether every gene's values have been seen to be counts."""

    def matrix(self, genes: Ints) -> Matrix:
        """Return the counts of some genes, given by rising position, ready for many passes."""
        matrix = replace(self.expression, slab_scale=4).matrix.take_cells(self.cells).take_genes(genes)
        # Storage by genes is slow to read by cells, so more of it is worth holding.
        matrix = matrix.held(PANEL_ENTRIES if matrix.is_by_cells else free_bytes() / 48)
        if not self.is_checked:
            self.expression.check(gene_totals(matrix).scale, needs=COUNTS)
        return matrix

    def cscore(self, genes: Ints, gois: Ints | None, settings: core.CscoreSettings) -> core.Coexpression:
        """Run CS-CORE. `gois` are among `genes`, and both are positions in the source."""
        check_size(genes.size if gois is None else gois.size, genes.size, len(self.covariates.terms))
        rows = None if gois is None else np.searchsorted(genes, gois)
        n_threads = self.expression.n_threads
        return core.cscore(
            self.matrix(genes), self.depth, self.covariates.columns, settings, goi=rows, n_threads=n_threads
        )

    def checked(self) -> "Counts":
        """Note that the values have been checked elsewhere."""
        return replace(self, is_checked=True)


def check_size(n_rows: int, n_genes: int, n_covariates: int = 0, n_kept: int = 1) -> None:
    """Refuse a result that cannot fit. `n_kept` results are held at once."""
    needed = core.memory_needed(n_rows, n_genes, n_covariates) + 33 * n_rows * n_genes * n_kept
    check_fits(needed, f"CS-CORE of {n_rows:,} × {n_genes:,} genes", "Choose fewer `genes`, or a few as `goi`.")


def top_genes(expression: Expression, cells: Ints, count: int) -> Ints:
    """Return the positions of the genes with the most counts."""
    check_number("n_genes", count, 2, whole=True)
    totals = gene_totals(expression.matrix.take_cells(cells))
    expression.check(totals.scale, needs=COUNTS)
    top = np.argsort(-totals.sums[0], kind="stable")[: min(count, np.count_nonzero(totals.sums))]
    logger.info("CS-CORE on the %d most highly expressed of %d genes", top.size, totals.sums.size)
    return np.sort(top)


def convergence_warnings(result: core.Coexpression) -> tuple[Warning, ...]:
    """Warn if the reweighting stopped at its limit."""
    message = f"CS-CORE's weights had not settled after {result.iterations} rounds. Raise `n_iter` to compare."
    return () if result.converged else (ConvergenceWarning(message),)
