"""Plots, drawn from stored values alone."""

from .._draw.band import band, copula
from .._draw.cscore import cscore
from .._draw.curves import fit, prss, residual, validate
from .._draw.donors import associate, donor
from .._draw.gate import rskfcv
from .._draw.genes import deg, scan, screen
from .._draw.overview import overview
from .._draw.scores import module, pitcher
from .._draw.trust import bend, controls, stability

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
