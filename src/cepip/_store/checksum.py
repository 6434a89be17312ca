"""One checksum for whatever a result was computed from. It is blind to dtype, rounding and category order."""

import zlib
from collections.abc import Iterable

import numpy as np
from anndata import AnnData

from .._core.arrays import Array, Floats, Ints
from .._read.frames import as_floats, column, identities, is_numeric, levels_of
from .._read.population import Population

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def checksum(columns: Iterable[Array]) -> Floats:
    """Return each column's mean, and of the rest its length and its sum under weights that tell its places apart."""
    rows = []
    for values in columns:
        finite = np.where(np.isfinite(values), values, np.float64(-1))
        mean, places = finite.sum() / max(finite.size, 1), np.arange(1, finite.size + 1) * _GOLDEN_RATIO
        rows.append([mean, np.linalg.norm(finite - mean), (finite - mean) @ (places - np.floor(places))])
    return np.reshape(rows, (-1, 3))


def agree(first: Floats, second: Floats) -> bool:
    """Whether two checksums differ by no more than rounding to single precision would make them."""
    return first.shape == second.shape and bool(np.all(np.abs(first - second) <= 1e-5 * first[:, 1:2] + 1e-9))


def of_names(adata: AnnData) -> Floats:
    """Return the checksum of the cells' names."""
    return checksum([np.frombuffer(names_crc(adata).to_bytes(4), np.uint8)])


def names_crc(adata: AnnData) -> int:
    """Return the CRC of the cells' names."""
    return zlib.crc32("\n".join(map(str, adata.obs_names.tolist())).encode())


def of_population(adata: AnnData, population: Population) -> dict[str, Floats]:
    """Return the checksums of the columns that chose some cells."""
    return {argument: of_columns(adata, [name], argument) for argument, name in population.columns.items()}


def of_columns(adata: AnnData, names: Iterable[str], argument: str, cells: Ints | slice = slice(None)) -> Floats:
    """Return the checksum of columns of `.obs`. Covariates may be numbers; all else counts as labels."""
    columns = []
    for values in (column(adata.obs, name, argument).iloc[cells] for name in names):
        if argument == "covariates" and is_numeric(values):
            columns.append(as_floats(values))
            continue
        codes, levels = levels_of(values)
        columns.append(np.array([*(zlib.crc32(text.encode()) / 2**32 for text in identities(levels)), -1])[codes])
    return checksum(columns)
