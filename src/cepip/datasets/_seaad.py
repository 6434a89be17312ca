"""The SEA-AD example of the CMRF paper."""

import logging
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData, concat
from scipy import sparse

from .._docs import documented
from .._runtime.errors import InputError, arg, check_choice, listing
from ._download import published_file

TERMS = (
    "These data come from the Seattle Alzheimer's Disease Brain Cell Atlas (SEA-AD), and are under the Allen "
    "Institute's terms of use, for noncommercial purposes: https://alleninstitute.org/terms-of-use/ "
    "Cite Gabitto et al., Nature Neuroscience 27, 2366 (2024)."
)
REGION_SETS = ("NeoC", "NonNeoC")
_ABOUT_CELLS = ["region_set", "region", "donor", "composite_part8"]

Arm = Literal["pvm3", "hkg8"]
RegionSet = Literal["NeoC", "NonNeoC"]
Folder = str | os.PathLike[str] | None


@documented(
    arm='`"pvm3"`: MT-CO3 with its eight partners and nine housekeeping genes. `"hkg8"`: ACTB with eight others.',
    region_set='`"NeoC"` or `"NonNeoC"`. By default, both.',
    all_genes='With `"pvm3"`, load the matrices that the paper tested for differential expression (extra `rds`).',
    folder="A folder that holds the files. By default they are downloaded, once.",
)
def seaad(
    arm: Arm = "pvm3", *, region_set: RegionSet | None = None, all_genes: bool = False, folder: Folder = None
) -> AnnData:
    """Load the SEA-AD cells that the CMRF paper analysed, and show their terms of use.

    The loader has been tested on simulated stand-ins, and not yet on the real download.

    Returns
    -------
    - `.X`: ln(CP10K + 1).
    - `.obs`: `region_set`, `region`, `donor`, `composite_part8`, and the donors' outcomes.
    - `.uns`: `donors`, the table of all donors, and `terms`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.seaad(region_set="NeoC")  # doctest: +SKIP
    """
    check_choice("arm", arm, Arm)
    if region_set is not None:
        check_choice("region_set", region_set, REGION_SETS)
    if all_genes and arm != "pvm3":
        raise InputError(f"{arg('all_genes', True)} is only for {arg('arm', 'pvm3')}.")
    logging.getLogger("cepip").warning(TERMS)
    return load(arm, folder, region_set=region_set, all_genes=all_genes)


def load(arm: str, folder: Folder, *, region_set: str | None = None, all_genes: bool = False) -> AnnData:
    """Load an arm without showing the terms."""
    cells = read_published(published_file(f"{arm}_cells.csv", folder), ["barcode", *_ABOUT_CELLS]).set_index("barcode")
    donors = read_published(published_file("donors.csv", folder), ["donor"]).set_index("donor")
    cells = cells if region_set is None else cells[cells["region_set"] == region_set]
    obs = cells[_ABOUT_CELLS].join(donors, on="donor").astype(dict.fromkeys(_ABOUT_CELLS[:3], "category"))
    genes = cells.drop(columns=_ABOUT_CELLS).select_dtypes("number")
    adata = AnnData(genes.to_numpy(np.float64), obs, pd.DataFrame(index=genes.columns))
    if all_genes:
        adata = _all_genes(obs, folder)
    adata.uns = {"donors": donors, "terms": TERMS, "log1p": {"base": None}}
    return adata


def read_published(path: Path, columns: list[str]) -> pd.DataFrame:
    """Read a CSV of the R package, whose numbers must be parsed to the last digit."""
    try:
        table = pd.read_csv(path, dtype=object, encoding="utf-8-sig")
    except ValueError as error:
        raise InputError(f"{str(path)!r} cannot be read as CSV ({error}). Fetch it again.") from error
    if absent := [name for name in columns if name not in table.columns]:
        raise InputError(f"{str(path)!r} lacks the columns {listing(absent)}. Fetch it again.")
    for name in table.columns.difference(["barcode", "donor", "cell", "sample", "region_set", "region"]):
        with suppress(ValueError):  # a column of text
            table[name] = table[name].astype(float)  # unlike the CSV parser of pandas 2, this rounds correctly
    return table


def _all_genes(obs: pd.DataFrame, folder: Folder) -> AnnData:
    try:
        import rdata
    except ImportError as error:
        raise InputError(
            "The matrices are .rds files, which need rdata. Install it with `pip install rdata`."
        ) from error
    parts = []
    for name, cells in obs.groupby("region_set", observed=True):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Missing constructor")  # rdata returns a dgCMatrix's slots all the same
            slots = rdata.read_rds(path := published_file(f"pvm3_deg_{name}.rds", folder))
        genes, barcodes = (pd.Index(np.asarray(names).astype(str)) for names in slots.Dimnames)
        if np.any((rows := barcodes.get_indexer(cells.index)) < 0):
            raise InputError(f"{path.name} lacks {np.sum(rows < 0)} of the cells. Fetch the files again.")
        matrix = sparse.csr_matrix((slots.x, slots.i, slots.p), shape=(barcodes.size, genes.size))
        parts.append(AnnData(matrix[rows], cells, pd.DataFrame(index=genes)))
    return concat(parts, join="outer")[obs.index].copy()
