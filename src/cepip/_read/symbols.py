"""Finding the genes' symbols, where `var_names` are ids."""

import re
from typing import Any

from .frames import column, is_numeric, texts

# Ensembl, FlyBase, WormBase, TAIR and NCBI.
_ID = re.compile(r"(ENS[A-Z]*G|FBgn|WBGene|AT[1-5CM]G)?\d+(\.\d+)?")
_COLUMN = re.compile(r"feature.?name|(gene|hgnc|mgi)?.?symbols?|(external.?)?gene.?(short.?)?names?", re.IGNORECASE)
_LOOKED_AT = 200


def symbol_column(var: Any) -> str | None:
    """Return the usual column of symbols, if there is one and the genes are named by id."""
    some = slice(None, None, max(1, len(var.index) // _LOOKED_AT))
    if not _are_ids(var.index[some]):
        return None
    for name in (name for name in var.columns if _COLUMN.fullmatch(str(name))):
        values = column(var, name, "gene_symbols", ".var")
        if not is_numeric(values) and (known := values.iloc[some].dropna()).size and not _are_ids(known, 0.9):
            return name
    return None


def _are_ids(names: Any, share: float = 0.5) -> bool:
    return sum(_ID.fullmatch(name) is not None for name in texts(names)) > share * len(names)
