"""CS-CORE with covariates: co-expression from counts (Su et al., Nat. Commun. 14, 4846, 2023)."""

from .blocks import CellBlocks
from .coexpression import Coexpression, cscore, memory_needed
from .contrast import GroupDifference, contrast, contrast_bytes
from .differential import Differential, diff_cscore
from .settings import CscoreSettings

__all__ = [
    "CellBlocks",
    "Coexpression",
    "CscoreSettings",
    "Differential",
    "GroupDifference",
    "contrast",
    "contrast_bytes",
    "cscore",
    "diff_cscore",
    "memory_needed",
]
