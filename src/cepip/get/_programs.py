"""The programs, and the cells' scores."""

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, documented
from .._read.frames import in_memory
from .._store.stored import Stored

__all__ = ["program_scores", "program_summary", "programs"]


@documented(subset=ALL_SUBSETS, as_net="Return the network that decoupler takes.")
def programs(
    adata: AnnData, *, as_net: bool = False, key: str | None = None, subset: object | None = None
) -> pd.DataFrame:
    """Return a row per program and gene, strongest first. Needs :func:`cepip.tl.programs`.

    Returns
    -------
    `subset`, `program`, `gene`, `weight` (the gene's correlation with the program's activity) and `is_hub`. With
    `as_net`: `source`, `target` and `weight`, where the targets are `var_names`, and the programs of several subsets
    are named `subset: hub`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.programs(adata, donor_key="donor")
    >>> cepip.get.programs(adata, as_net=True).columns.tolist()
    ['source', 'target', 'weight']
    """
    stored = Stored(adata, key, "programs")
    genes = stored.table("program_genes", subset, ["program", "gene", "weight", "is_hub"])
    if not as_net:
        return genes
    are_several = subset is None and len(stored.subsets) > 1 and len(genes) > 0
    source = genes["subset"] + ": " + genes["program"] if are_several else genes["program"]
    return pd.DataFrame({"source": source, "target": stored.var_names_of(genes["gene"]), "weight": genes["weight"]})


@documented(subset=ALL_SUBSETS)
def program_summary(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per program, strongest first. Needs :func:`cepip.tl.programs`.

    Returns
    -------
    `subset`, `program`, `top_genes`, `size`; `mean_r`, the mean adjusted correlation of its genes; `pval_heldout`, of
    the program as half of the donors give it, tested in the others; `follows`, the column of `.obs` that its score
    follows most within donors and at equal depth, and `follows_share`, how much of that variance it explains. Under
    2%, none is named. Projected programs have `replicates`, `replication_r` and `replication_pval`, and a NaN
    `pval_heldout`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.programs(adata, donor_key="donor")
    >>> cepip.get.program_summary(adata)["follows"].tolist()
    ['activity']
    """
    columns = ["program", "top_genes", "size", "mean_r", "pval_heldout", "follows", "follows_share"]
    stored = Stored(adata, key, "programs")
    rows = stored.table("programs", subset, columns)
    if not stored.has("replication"):
        return rows
    tests = stored.table("replication", subset)[
        ["subset", "program", "replicates", "replication_r", "replication_pval"]
    ]
    return rows.merge(tests, how="left", on=["subset", "program"])


@documented()
def program_scores(adata: AnnData, *, key: str | None = None) -> AnnData:
    """Return the cells' scores for scanpy's plots: `sc.pl.umap(cepip.get.program_scores(adata), color="GFAP")`.

    Returns
    -------
    An AnnData of cells × hubs, with the `.obs`, the embeddings and the colours of `adata`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.programs(adata, donor_key="donor")
    >>> cepip.get.program_scores(adata).shape
    (2000, 1)
    """
    scores = Stored(adata, key, "programs").scores
    return AnnData(
        scores.to_numpy(copy=True),
        in_memory(adata.obs).copy(),
        pd.DataFrame(index=scores.columns.astype(str)),
        uns={name: in_memory(colors) for name, colors in adata.uns.items() if name.endswith("_colors")},
        obsm={name: in_memory(values) for name, values in adata.obsm.items() if name.startswith(("X_", "spatial"))},
    )
