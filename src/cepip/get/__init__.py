"""Stored results as tidy tables."""

from ._cells import cells
from ._cscore import cscore, cscore_genes, cscore_pairs, diff_cscore
from ._screen import partners, ranking, screen
from ._tables import (
    associate,
    class_tests,
    controls,
    deg,
    deg_contrasts,
    donor_shares,
    gate,
    prss,
    summary,
    table,
    validation,
    warnings,
)
from ._trust import bend, scan, stability

__all__ = [
    "associate",
    "bend",
    "cells",
    "class_tests",
    "controls",
    "cscore",
    "cscore_genes",
    "cscore_pairs",
    "deg",
    "deg_contrasts",
    "diff_cscore",
    "donor_shares",
    "gate",
    "partners",
    "prss",
    "ranking",
    "scan",
    "screen",
    "stability",
    "summary",
    "table",
    "validation",
    "warnings",
]
