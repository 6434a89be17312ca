"""Tools. Each reads an AnnData and stores its result there."""

from ._controls import controls
from ._cscore import cscore, diff_cscore
from ._cscore_partners import check_partners
from ._deg import deg
from ._downstream import associate, donor_shares
from ._method import cepip, fit
from ._scan import scan
from ._screen import screen
from ._steps import band, class_tests, cmrf, inflection_point, skcs, validate
from ._trust import bend, stability

__all__ = [
    "associate",
    "band",
    "bend",
    "cepip",
    "check_partners",
    "class_tests",
    "cmrf",
    "controls",
    "cscore",
    "deg",
    "diff_cscore",
    "donor_shares",
    "fit",
    "inflection_point",
    "scan",
    "screen",
    "skcs",
    "stability",
    "validate",
]
