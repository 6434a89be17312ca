"""Plots, drawn from stored values alone."""

from ._band import band, copula
from ._cscore import cscore
from ._curves import fit, prss, residual, validate
from ._donors import associate, donor
from ._gate import rskfcv
from ._genes import deg, scan, screen
from ._overview import overview
from ._scores import module, pitcher
from ._trust import bend, controls, stability

__all__ = [
    "associate",
    "band",
    "bend",
    "controls",
    "copula",
    "cscore",
    "deg",
    "donor",
    "fit",
    "module",
    "overview",
    "pitcher",
    "prss",
    "residual",
    "rskfcv",
    "scan",
    "screen",
    "stability",
    "validate",
]
