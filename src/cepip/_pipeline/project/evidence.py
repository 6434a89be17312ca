"""The test of replication: across donors, and against matched genes in a sample of the cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._core.arrays import Floats, Ints
from ..._core.blocks.totals import Totals
from ..._core.tables import Table
from ..._core.trust.controls import ControlSettings, empirical_p, matched_sets
from ..._core.trust.replication import MIN_DONORS, Evidence
from ..._read.expression import Expression
from ..._runtime.errors import AnalysisError, CepipWarning, arg

_CONTROLS = ControlSettings()
_SAMPLED_CELLS, _SAMPLED_IN_ALL, _LEAST_SAMPLED = 10_000, 40_000, 2_000


def sample_subsets(subsets: Mapping[str, Ints], seed: int) -> dict[str, Ints]:
    """Draw the cells of each subset of which all genes are read."""
    size = np.clip(_SAMPLED_IN_ALL // max(len(subsets), 1), _LEAST_SAMPLED, _SAMPLED_CELLS)
    return {
        subset: at if at.size <= size else np.sort(np.random.default_rng(seed).choice(at, size, replace=False))
        for subset, at in subsets.items()
    }


def match(expression: Expression, totals: Totals, n_cells: int, genes: Ints, unfit: Ints, seed: int) -> Ints:
    """Draw sets of genes that are as abundant as some, as `tl.controls` does."""
    unfit = np.append(np.flatnonzero(~(totals.is_finite & expression.is_rna)), unfit)
    return matched_sets(totals, n_cells, genes, unfit, _CONTROLS, seed)


def tested_row(found: Evidence, sampled_r: float, matched: Floats) -> dict[str, Any]:
    """Put the two tests together. `sampled_r` is the correlation in the cells that gave the `matched` ones."""
    matched_p = empirical_p(sampled_r, matched)
    p, own = float(np.fmax(found.p, matched_p)), np.empty(0) if found.by_donor is None else found.by_donor
    return {
        "replicates": p <= _CONTROLS.alpha,
        "replication_r": found.r,
        "ci_low": found.low,
        "ci_high": found.high,
        "replication_pval": p,
        "donor_pval": found.p,
        "matched_pval": matched_p,
        "matched_r": np.median(matched) if matched.size else np.nan,
        "unit": "cells" if found.by_donor is None else "donors",
        "n_donors": np.count_nonzero(np.isfinite(own)),
        "n_donors_positive": np.count_nonzero(own > 0),
        "status": "ok",
    }


def untested_row(error: AnalysisError) -> dict[str, Any]:
    """Return the same columns for a test that could not be made."""
    row = tested_row(Evidence(np.nan, np.nan, np.nan, np.nan, None), np.nan, np.empty(0))
    return row | {"unit": "", "status": str(error)}


def donor_rows(found: Evidence, donors: Ints | None) -> Table:
    """List each donor's own correlation."""
    if found.by_donor is None or donors is None:
        return {"donor": np.empty(0, int), "n_cells": np.empty(0, int), "r": np.empty(0)}
    sizes = np.bincount(donors)
    return {"donor": np.flatnonzero(sizes), "n_cells": sizes[sizes > 0], "r": found.by_donor}


def without_donors(donors: Ints | None) -> Warning:
    """Warn that the cells were the replicates."""
    cause = f"Without {arg('donor_key')}" if donors is None else f"With fewer than {MIN_DONORS} donors"
    risk = " Differences between donors can then pass for it." if donors is None else ""
    return CepipWarning(f"{cause}, replication is tested across cells, and says nothing of other donors.{risk}")


def without_matching(error: AnalysisError) -> Warning:
    """Warn that one of the two tests is missing."""
    return CepipWarning(f"Replication is not tested against matched genes: {error}.")
