"""The method for many GOIs, keeping a row of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .arrays import Array, Floats, Ints
from .composite import composite, usable_cells
from .steps.run import OK, Run, Step, advance

STATISTICS = ("k", "de", "ip_x", "ip_x_low", "ip_x_high", "ip_y", "iprs", "rho", "tau", "n_trep", "n_core", "n_module")


@dataclass(frozen=True)
class Scanner:
    """Analyses one GOI at a time, from rows of a genes × cells array."""

    values: Floats
    extras: dict[str, Array]
    terms: list[str]
    steps: list[Step]
    expressed_only: bool
    min_donor_cells: int

    def __call__(self, rows: Ints, *, n_threads: int) -> dict[str, Any]:
        """Analyse the GOI in the first row against the partners in the others."""
        cells = {"x": self.values[rows[0]], "y": composite(self.values[rows[1:]])} | self.extras
        keep, _ = usable_cells(cells["x"], cells.get("donor"), self.expressed_only, self.min_donor_cells)
        run = Run({name: values[keep] for name, values in cells.items()}, terms=self.terms)
        advance(run, self.steps, n_threads=n_threads)
        return row(run.summary, int(keep.sum()), next((text for text in run.status.values() if text != OK), OK))


def row(summary: dict[str, Any], n_cells: int, status: str) -> dict[str, Any]:
    """Return what a scan keeps of one analysis."""
    numbers = {name: float(summary.get(name, np.nan)) for name in STATISTICS}
    return {"n_cells": n_cells, **numbers, "iprs_tier": summary.get("iprs_tier", "Failed"), "status": status}


def overlaps(modules: list[Ints]) -> tuple[Ints, Floats, Ints]:
    """Return each set's most similar other (or −1), their Jaccard index, and how many others it overlaps."""
    sizes = np.array([genes.size for genes in modules])
    members = np.unique(np.concatenate(modules), return_inverse=True)[1]
    membership = sparse.csr_array(
        (np.ones(members.size), members, np.append(0, np.cumsum(sizes))), (sizes.size, members.size + 1)
    )
    shared = (membership @ membership.T).tocoo()
    other = shared.row != shared.col
    first, second, count = shared.row[other], shared.col[other], shared.data[other]
    jaccard = sparse.csr_array((count / (sizes[first] + sizes[second] - count), (first, second)), shared.shape)
    n_others = np.diff(jaccard.indptr)
    return np.where(n_others > 0, jaccard.argmax(axis=1), -1), jaccard.max(axis=1).toarray().ravel(), n_others
