"""The per-cell results as one table."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.labels import LABELS, core_groups
from .._core.ranks.order import stable_order
from .._docs import ALL_SUBSETS, documented
from .._read.frames import from_codes
from .._store.stored import Stored

__all__ = ["cells"]

_FIRST = [
    "x",
    "y",
    "donor",
    "fitted",
    "ep",
    "ep_rank",
    "trep",
    "ip_fitted",
    "ip_trep",
    "ip_side",
    "s_score",
    "k_score",
    "core",
    "core_ep",
    "core_trep",
    "u",
    "v",
    "spine",
    "delta_adapt",
    "pass_stage1",
    "cell_class",
    "in_module",
    "group",
    "group_orig",
    "validate_group",
]


@documented(subset=ALL_SUBSETS)
def cells(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return the analysed cells, in `.obs` order and indexed by name.

    Returns
    -------
    The values of the steps that have run: `x`, `y`, `donor`, `fitted`, `ep`, `ep_rank`, `trep`, `ip_side`, `s_score`,
    `k_score`, `core`, `core_ep`, `core_trep`, `u`, `v`, `spine`, `delta_adapt`, `pass_stage1`, `cell_class`,
    `in_module`, `group`, `group_orig`, `validate_group`, the rest of `.obsm[key]`, and `subset`.
    After subsetting, `ep_rank` counts among the cells that are left.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> module = cepip.get.cells(adata).query("in_module")
    """
    stored = Stored(adata, key)
    values: dict[str, Any] = stored.cells(subset)
    if "ep" in values:
        values["ep_rank"] = np.zeros(values["ep"].size, np.int64)
        by_subset = pd.Series(values["subset"]).groupby(values["subset"]).indices
        for rows in by_subset.values():
            values["ep_rank"][rows[stable_order(-values["ep"][rows])]] = np.arange(1, len(rows) + 1)
    if {"ip_side", "core_trep"} <= values.keys():
        values["group_orig"] = core_groups(values["ip_side"], values["core"], values["core_trep"])
    levels: dict[str, Any] = {**LABELS, "subset": stored.subsets, "donor": stored.donor_labels}
    columns = {
        name: from_codes(values[name], levels[name]) if name in levels else values[name]
        for name in dict.fromkeys([*_FIRST, *values])
        if name in values
    }
    return pd.DataFrame(columns, adata.obs_names[stored.positions(subset)])
