"""The one reader of expression: gene names and values, from the slot that was asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Bools, Floats, Ints
from .._core.blocks.matrix import Matrix
from .._core.blocks.scale import COUNTS, EMPTY, LOG, SCALED, Scale
from .._core.blocks.totals import cell_totals, set_means
from .._core.errors import CepipWarning, InputError, MissingError, Spelling, arg, listing
from .._core.memory import check_fits
from .frames import as_mask, as_names, column, did_you_mean, in_memory, is_numeric
from .population import read_numeric
from .slabs import open_matrix

IN_OBS = -1
"""The position of a name that is an `.obs` column, not a gene."""

Exclude: TypeAlias = str | Sequence[str] | Bools | None

DEPTH_COLUMNS = ("total_counts", "n_counts", "nCount_RNA")


@dataclass
class Expression:
    """`.X`, a layer or `.raw` of an AnnData."""

    adata: AnnData
    layer: str | None = None
    use_raw: bool = False
    gene_symbols: str | None = None
    check_values: bool = True
    n_threads: int = 1
    slab_scale: int = 1
    """Larger slabs suit work that has a high cost for each."""

    def __post_init__(self) -> None:
        if self.layer is not None and self.use_raw:
            raise InputError(
                f"{arg('layer', self.layer)} and {arg('use_raw', True)} name two sources. Pass one of them."
            )
        if self.use_raw and self.adata.raw is None:
            raise MissingError(f"{arg('use_raw', True)}, but there is no `.raw`. Pass {arg('use_raw', False)}.")
        if self.layer is not None and self.layer not in self.adata.layers:
            layers = listing(name for name in self.adata.layers if name is not None) or "none"
            raise MissingError(f"There is no {arg('layer', self.layer)}. The layers are: {layers}.")

    @property
    def params(self) -> dict[str, Any]:
        """The arguments that chose this source."""
        return {
            "layer": self.layer,
            "use_raw": bool(self.use_raw),
            "gene_symbols": self.gene_symbols,
            "check_values": self.check_values,
        }

    @property
    def slot(self) -> str:
        """The source's name in messages."""
        return "`.raw`" if self.use_raw else "`.X`" if self.layer is None else f"`.layers[{self.layer!r}]`"

    @property
    def _argument(self) -> str:
        if self.use_raw or self.layer is not None:
            return arg("use_raw", True) if self.use_raw else arg("layer", self.layer)
        return f"{arg('layer', None)} and {arg('use_raw', False)}"

    @property
    def _var(self) -> Any:
        return self.adata.raw.var if self.use_raw else self.adata.var

    @cached_property
    def matrix(self) -> Matrix:
        """All cells and genes, not yet read."""
        stored = (
            self.adata.raw.X if self.use_raw else self.adata.X if self.layer is None else self.adata.layers[self.layer]
        )
        if stored is None:
            raise MissingError(f"`.X` is empty. Name the source with {arg('layer')} or {arg('use_raw', True)}.")
        return open_matrix(stored, self.n_threads, self.slab_scale)

    @cached_property
    def names(self) -> pd.Index:
        """The genes' names, in stored order."""
        names = np.asarray(self._var.index, object)
        if self.gene_symbols is not None:
            symbols = column(self._var, self.gene_symbols, "gene_symbols", ".raw.var" if self.use_raw else ".var")
            names = np.where(symbols.isna(), names, symbols.astype(str).to_numpy(object))
        return pd.Index(names, dtype=object)

    @cached_property
    def labels(self) -> pd.Index:
        """The names, with those that repeat numbered as `name#1`, so that stored partners can be found again."""
        repeated = self.names.duplicated(keep=False)
        names = self.names[repeated].to_series()
        labels = self.names.to_numpy(copy=True)
        labels[repeated] = [f"{name}#{number + 1}" for name, number in names.groupby(level=0).cumcount().items()]
        return pd.Index(labels, dtype=object)

    @property
    def log_base(self) -> float:
        """The base that `scanpy.pp.log1p` used."""
        return float(in_memory(self.adata.uns.get("log1p", {}).get("base")) or np.e)

    def locate(self, names: Sequence[str], argument: str, *, allow_obs: bool = True) -> Ints:
        """Return each name's position among the genes, or `IN_OBS`."""
        positions = self.labels.get_indexer(pd.Index(names, dtype=object))
        repeated, in_obs = set(self.names[self.names.duplicated()]), set(self.adata.obs.columns if allow_obs else ())
        for name, position in zip(names, positions, strict=True):
            if name in repeated:
                raise InputError(
                    f"{arg(argument)}: more than one gene of {self.slot} is named {name!r}. Make the names unique, "
                    f"or choose by their order: {listing(self.labels[self.names == name])}."
                )
            if position != IN_OBS and name in in_obs:
                raise InputError(f"{arg(argument)}: {name!r} is both a gene and a column of `.obs`. Rename the column.")
        if unknown := [name for name, at in zip(names, positions, strict=True) if at == IN_OBS and name not in in_obs]:
            hint = self._where_else(unknown[0]) or did_you_mean(unknown[0], [*self.names, *in_obs])
            raise MissingError(f"{arg(argument)}: {listing(unknown)} not found among the genes of {self.slot}.{hint}")
        return positions

    def allowed(self, exclude: Exclude) -> Bools:
        """Mark the genes that `exclude` leaves."""
        if isinstance(exclude, str) and exclude in self._var.columns:
            where = ".raw.var" if self.use_raw else ".var"
            return ~as_mask(column(self._var, exclude, "exclude", where), "exclude")
        if exclude is not None and np.asarray(exclude).dtype == bool:
            if np.shape(exclude) != self.names.shape:
                raise InputError(
                    f"{arg('exclude')} has {np.size(exclude)} values, but there are {self.names.size} genes."
                )
            return ~np.asarray(exclude)
        names = as_names(exclude, "exclude", repeats=True)
        known = {*self.names, *self.labels} if names else set()
        self.locate([name for name in names if name not in known], "exclude", allow_obs=False)
        return ~(self.names.isin(names) | self.labels.isin(names))

    def _where_else(self, name: str) -> str:
        var = in_memory(self._var)
        if self.gene_symbols is not None and name in var.index:
            return f" {name!r} is in `var_names`: leave out {arg('gene_symbols')}."
        for label, values in var.select_dtypes(exclude=["number", "bool"]).items():
            if values.isin([name]).any() and 2 * values.nunique() > values.count():
                return f" {name!r} is in a column of `.var`: pass {arg('gene_symbols', label)}."
        if not self.use_raw and self.adata.raw is not None and name in self.adata.raw.var_names:
            return f" {name!r} is in `.raw`: pass {arg('use_raw', True)}."
        return ""

    def read(self, names: Sequence[str], positions: Ints, cells: Ints) -> tuple[Floats, Scale]:
        """Read located genes and `.obs` columns as names × cells, and say what the genes' values look like."""
        check_fits(
            16 * len(names) * cells.size, f"Reading {len(names)} genes", f"Use fewer genes, or {arg('mask_obs')}."
        )
        values, scale = np.empty((len(names), cells.size)), Scale()
        is_gene = positions != IN_OBS
        if is_gene.any():
            genes, rows = np.unique(positions[is_gene], return_inverse=True)
            dense = self.matrix.take_cells(cells).take_genes(genes).to_dense()
            values[is_gene], scale = dense[rows], Scale.of(dense)
        for row in np.flatnonzero(~is_gene).tolist():
            values[row] = read_numeric(self.adata, names[row], cells, "goi or partners")
        if scale.n_not_finite:
            bad = ~np.isfinite(values)
            raise InputError(
                f"{listing(np.array(names)[bad.any(axis=1)])} in {self.slot}: NaN or infinity in "
                f"{bad.any(axis=0).sum()} cells. Leave them out with {arg('mask_obs')}."
            )
        return values, scale

    def means(self, sets: Sequence[tuple[str, ...]], cells: Ints) -> dict[tuple[str, ...], Floats]:
        """Read the mean of each set in one pass, leaving out those that are not made of this source's genes."""
        positions = {names: self.labels.get_indexer(pd.Index(names, dtype=object)) for names in sets}
        known = {names: at for names, at in positions.items() if at.size and IN_OBS not in at}
        batches = set_means(self.matrix.take_cells(cells), list(known.values()))
        return dict(zip(known, (means for batch in batches for means in batch), strict=True))

    def check(self, scale: Scale, *, needs: str = LOG, allow_scaled: bool = False) -> tuple[Warning, ...]:
        """Refuse values of the wrong kind, naming the slots that look right. Returns any warning."""
        if scale.n_not_finite:
            raise InputError(
                f"{self.slot} holds {scale.n_not_finite} values that are NaN or infinite. "
                f"Leave their cells out with {arg('mask_obs')}, from the first step on."
            )
        if not self.check_values or scale.kind in {needs, EMPTY}:
            return ()
        found = "non-integer values" if needs == COUNTS and scale.kind != SCALED else scale.kind
        found += " (negative entries)" * (scale.kind == SCALED)
        if right := [f"{other.slot} (pass {other._argument})" for other in self._others() if other._glance() == needs]:
            fix = f"These look right: {', '.join(right)}."
        elif needs == LOG and scale.kind != SCALED:
            fix = Spelling.current.normalising() if scale.kind == COUNTS else "Run `sc.pp.log1p(adata)` first."
        else:
            fix = f"No slot of this object looks like {needs}: put them in a layer and pass {arg('layer')}."
        message = f"{self.slot} seems to hold {found}, where {needs} are expected. {fix}"
        if allow_scaled and scale.kind == SCALED:
            return (CepipWarning(message),)
        raise InputError(f"{message} {arg('check_values', False)} skips this check.")

    def depth(self, cells: Ints) -> tuple[Floats, tuple[Warning, ...]]:
        """Add up each cell's counts. Also warns if `.obs` shows that the matrix has lost many of them."""
        depth, scale = cell_totals(self.matrix.take_cells(cells))
        self.check(scale, needs=COUNTS)
        for name in (name for name in DEPTH_COLUMNS if name in self.adata.obs.columns):
            totals = column(self.adata.obs, name, "depth_key").iloc[cells]
            if is_numeric(totals) and depth.sum() < 0.8 * totals.sum():
                message = (
                    f"The genes of {self.slot} hold only {depth.sum() / totals.sum():.0%} of `.obs[{name!r}]`, so "
                    f"their sum may be a poor depth. If genes were filtered out, pass {arg('depth_key', name)}."
                )
                return depth, (CepipWarning(message),)
        return depth, ()

    def _others(self) -> Iterator["Expression"]:
        sources = [(None, False)] * (self.adata.X is not None) + [(None, True)] * (self.adata.raw is not None)
        for layer, use_raw in [*sources, *((name, False) for name in self.adata.layers if name is not None)]:
            if (layer, use_raw) != (self.layer, self.use_raw):
                yield Expression(self.adata, layer, use_raw)

    def _glance(self) -> str:
        """Judge the source by its first slab."""
        return next(self.matrix.map(lambda tile: Scale.of(tile.values.data).kind), EMPTY)
