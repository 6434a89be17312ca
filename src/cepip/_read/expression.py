"""The one reader of expression: gene names and values, from the slot that was asked for."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.arrays import Bools, Floats, Ints
from .._core.blocks.dealt import Dealer, Dealt
from .._core.blocks.kind import SMOOTHED, ValueKind, expected_detected, judge_cells, sample_cells
from .._core.blocks.matrix import Matrix
from .._core.blocks.scale import LOG, Scale
from .._core.blocks.totals import CellTotals, cell_totals
from .._runtime.errors import InputError, MissingError, arg, listing
from .._runtime.memory import check_fits
from .._runtime.parallel import active_client
from .frames import (
    as_floats,
    as_mask,
    as_names,
    column,
    did_you_mean,
    has_index,
    in_memory,
    is_numeric,
    levels_of,
    read_numeric,
    texts,
)
from .slabs import is_on_disk, open_matrix
from .symbols import symbol_column

IN_OBS = -1
"""The position of a name that is an `.obs` column, not a gene."""

NORMALISED_LAYER = "cepip_log"
"""The counts as `--normalize` reads them. Under this name, `.uns` has their slot and `.obsm` their depth."""
OF_ALL_FEATURES = ("total_counts", "n_counts")
KNOWN_TOTALS = (*OF_ALL_FEATURES, "nCount_RNA", "nCount_SCT", "nCount_Spatial", "raw_sum", "nUMI")
_KNOWN_DETECTED = ("n_genes_by_counts", "n_genes", "nFeature_RNA", "nFeature_SCT", "nFeature_Spatial", "nnz")
_TYPE_COLUMN = re.compile(r"feature.?(bio)?type|modality|assay|^type$", re.IGNORECASE)
_RNA_TYPE = re.compile(r"gene.?expression|gex|rna", re.IGNORECASE)
_OTHER_TYPE = re.compile(
    r"antibod|^(?:ab|abseq|pabo|adt|hto|prot|protein)$|peak|atac|crispr|multiplexing|antigen|spike", re.IGNORECASE
)

Exclude: TypeAlias = str | Sequence[str] | Bools | None


@dataclass
class Expression:
    """`.X`, a layer or `.raw` of an AnnData."""

    adata: AnnData
    layer: str | None = None
    use_raw: bool = False
    gene_symbols: str | None = None
    check_values: bool = True
    n_threads: int = 1
    cells: Ints | None = None
    """Those that the kind of values is judged by; None for all."""
    levels: Sequence[Ints] = ()
    """Those cells by subset. A matrix on disk is then read once for all of the subsets."""
    within: Ints | None = None
    """The donors of `cells`, for a tool that works within donors. Each may then have its own target sum."""
    _totals: tuple[Ints, CellTotals] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.layer is not None and self.use_raw:
            raise InputError(
                f"{arg('layer', self.layer)} and {arg('use_raw', True)} name two sources. Pass one of them."
            )
        if self.use_raw and self.adata.raw is None:
            raise MissingError(f"{arg('use_raw', True)}, but there is no `.raw`. Pass {arg('use_raw', False)}.")
        if self.layer is not None and self.layer not in self.adata.layers and self.counts is None:
            layers = listing(name for name in self.adata.layers if name is not None) or "none"
            raise MissingError(f"There is no {arg('layer', self.layer)}. The layers are: {layers}.")

    def with_symbols(self) -> "Expression":
        """Name the genes by their symbols, if they have ids and no column was chosen."""
        found = self.gene_symbols or symbol_column(self._var) or (self._is_raw and symbol_column(self.adata.var))
        return self if not found or found == self.gene_symbols else replace(self, gene_symbols=found)

    def other_slots(self) -> Iterator["Expression"]:
        """Yield the object's other matrices."""
        layers = [(name, False) for name in self.adata.layers if name is not None]
        for layer, use_raw in [(None, False), *([] if self.adata.raw is None else [(None, True)]), *layers]:
            other = replace(self, layer=layer, use_raw=use_raw)
            if (layer, use_raw) != (self.layer, self.use_raw) and other.has_values:
                yield other

    @property
    def counts(self) -> "Expression | None":
        """The counts, if these values are computed from them as they are read."""
        if self.divisors is None or NORMALISED_LAYER in self.adata.layers:
            return None
        slot = in_memory(self.adata.uns[NORMALISED_LAYER])
        return replace(self, layer=str(slot["layer"]) or None, use_raw=bool(slot["use_raw"]))

    @cached_property
    def divisors(self) -> Floats | None:
        """Each cell's depth, if cepip has normalised these values by it."""
        if self.layer == NORMALISED_LAYER and self.layer in self.adata.uns and self.layer in self.adata.obsm:
            return np.asarray(in_memory(self.adata.obsm[NORMALISED_LAYER]), np.float64).ravel()
        return None

    @cached_property
    def _is_raw(self) -> bool:
        return bool((self.counts or self).use_raw)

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
        if (counts := self.counts) is not None:
            return f"{counts.slot}, as normalised by cepip,"
        return "`.raw`" if self.use_raw else "`.X`" if self.layer is None else f"`.layers[{self.layer!r}]`"

    @property
    def arguments(self) -> str:
        """What a user passes to choose the source."""
        if self.use_raw or self.layer is not None:
            return arg("use_raw", True) if self.use_raw else arg("layer", self.layer)
        return f"{arg('layer', None)} and {arg('use_raw', False)}"

    @property
    def _var(self) -> Any:
        return self.adata.raw.var if self._is_raw else self.adata.var

    @property
    def var(self) -> pd.DataFrame:
        """The genes' annotations."""
        return in_memory(self._var)

    @property
    def has_values(self) -> bool:
        """Whether there is a matrix. An analysis of columns of `.obs` needs none."""
        return self.stored is not None and self.ids.size > 0

    @cached_property
    def stored(self) -> Any:
        """The matrix as the AnnData holds it."""
        if (counts := self.counts) is not None:
            return counts.stored
        if self.use_raw or self.layer is not None:
            return self.adata.raw.X if self.use_raw else self.adata.layers[self.layer]  # type: ignore[index]
        is_absent = self.adata.isbacked and "X" not in self.adata.file
        return None if is_absent else self.adata.X

    @property
    def matrix(self) -> Matrix:
        """All cells and genes, not yet read."""
        return self._dealt(self._opened)

    @property
    def coarse_matrix(self) -> Matrix:
        """The same in larger slabs, which suit work that has a high cost for each."""
        return self._dealt(self._opened if self._opened.is_lazy else self._open(slab_scale=4))

    def unlogged(self, worth: Floats, *, whole: bool) -> Matrix:
        """Return the log values as counts, given what one count of each cell is worth."""
        counts = replace(self)
        counts._opened = self._opened.unlogged(self.log_base, worth, whole=whole)
        return counts.matrix

    def _dealt(self, matrix: Matrix) -> Matrix:
        is_on_workers = matrix.is_lazy and active_client() is not None
        is_reread = len(self.levels) > 1 and is_on_disk(self.stored) and not is_on_workers
        return Dealt.of(matrix, self._dealer) if is_reread else matrix

    @cached_property
    def _dealer(self) -> Dealer:
        return Dealer(self._opened, self.levels)

    @cached_property
    def _opened(self) -> Matrix:
        if self.stored is None:
            raise MissingError(f"`.X` is empty. Name the source with {arg('layer')} or {arg('use_raw', True)}.")
        return self._open(slab_scale=1)

    def _open(self, slab_scale: int) -> Matrix:
        matrix = open_matrix(self.stored, self.n_threads, slab_scale)
        return matrix if self.counts is None or self.divisors is None else matrix.normalised(self.divisors)

    @cached_property
    def is_rna(self) -> Bools:
        """The features that are the cells' genes, and not antibodies, guides, peaks or spike-ins."""
        is_rna = self.ids.to_numpy().astype("U5") != "ERCC-"
        for name in (name for name in self._var.columns if _TYPE_COLUMN.search(str(name))):
            codes, types = levels_of(column(self._var, name, name, ".var"))
            words = pd.Index(texts(types), dtype=object)
            are_rna, are_other = words.str.fullmatch(_RNA_TYPE), words.str.contains(_OTHER_TYPE)
            # Such a column may hold biotypes, so an unknown label is not RNA only beside the name of that assay.
            if (kept := np.append(are_rna if are_rna.any() else ~are_other, True)[codes]).any():
                is_rna &= kept
        return is_rna

    @cached_property
    def sample(self) -> tuple[sparse.csr_array, Ints, Ints]:
        """A few hundred of `cells`, with the positions of the cells and the genes that were read."""
        return sample_cells(self.matrix if self.cells is None else self.matrix.take_cells(self.cells))

    @cached_property
    def kind(self) -> ValueKind:
        """What those cells hold."""
        rows, cells, genes = self.sample
        donors = None if self.within is None or self.cells is None else self.within[np.searchsorted(self.cells, cells)]
        kind = judge_cells(rows, self.is_rna[genes], donors)
        return ValueKind(SMOOTHED) if kind.name == LOG and not kind.step_share and self._has_too_few_zeros() else kind

    def _has_too_few_zeros(self) -> bool:
        """Whether the cells show more genes than their recorded counts can have detected."""
        (rows, cells, genes), obs = self.sample, self.adata.obs
        rows, recorded = rows[:, self.is_rna[genes]], {}
        for name in (name for name in (*KNOWN_TOTALS, *_KNOWN_DETECTED) if name in obs.columns):
            if is_numeric(values := column(obs, name, "depth_key")) and np.all(as_floats(values)[cells] % 1 == 0):
                recorded[name] = as_floats(values)[cells]
        detected = [values.mean() for name, values in recorded.items() if name in _KNOWN_DETECTED and values.any()]
        totals = [values for name, values in recorded.items() if name in KNOWN_TOTALS and values.any()]
        bounds = detected or [expected_detected(rows, values) for values in totals]
        return bool(np.count_nonzero(rows.data) > 1.3 * cells.size * max(bounds, default=np.inf))

    def cell_totals(self, cells: Ints) -> CellTotals:
        """Go through some cells' RNA features, unless the last call did."""
        if self._totals is None or not np.isin(cells, self._totals[0], kind="table").all():
            self._totals = cells, cell_totals(self.matrix.take_cells(cells).take_genes(self.is_rna))
        at, totals = np.searchsorted(self._totals[0], cells), self._totals[1]
        return CellTotals(totals.sums[at], totals.detected[at], totals.least[at], totals.scale)

    @cached_property
    def ids(self) -> pd.Index:
        """The source's `var_names`."""
        return pd.Index(np.asarray(self._var.index, object), dtype=object)

    @cached_property
    def names(self) -> pd.Index:
        """The genes' names, in stored order. One without a symbol keeps its id."""
        if self.gene_symbols is None:
            return self.ids
        symbols = self._column(self.gene_symbols, "gene_symbols").astype(object)
        is_known = (symbols.notna() & (symbols != "")).to_numpy()
        return self.ids.where(~is_known, symbols.astype(str).to_numpy(object))

    def _column(self, name: str, argument: str) -> pd.Series:
        """Return a column of the genes. `.raw` often lacks those that were added to `.var` later."""
        if self._is_raw and name not in self._var.columns and name in self.adata.var.columns:
            values = column(self.adata.var, name, argument, ".var")
            return values[~values.index.duplicated()].reindex(self.ids)
        return column(self._var, name, argument, ".raw.var" if self._is_raw else ".var")

    @cached_property
    def labels(self) -> pd.Index:
        """The names, with those that repeat numbered as `name#1`, so that stored partners can be found again."""
        if self.names.is_unique:
            return self.names
        repeated = self.names.duplicated(keep=False)
        names = self.names[repeated].to_series()
        labels = self.names.to_numpy(copy=True)
        labels[repeated] = [f"{name}#{number + 1}" for name, number in names.groupby(level=0).cumcount().items()]
        return pd.Index(labels, dtype=object)

    @property
    def log_base(self) -> float:
        """The base that the values show, or else the one that `scanpy.pp.log1p` recorded."""
        if self.divisors is not None:
            return math.e
        return self.kind.base or float(in_memory(self.adata.uns.get("log1p", {}).get("base")) or math.e)

    def labels_of(self, names: Iterable[str]) -> list[str]:
        """Return the labels of genes that are named by their ids. Other names stay as they are."""
        names = list(names)
        if self.gene_symbols is None or not (ids := [name for name in names if name not in self.labels]):
            return names
        is_named = self.ids.isin(ids) & ~self.ids.duplicated(keep=False)
        by_id = dict(zip(self.ids[is_named], self.labels[is_named], strict=True))
        return [by_id.get(name, name) for name in names]

    def resolve(self, names: Sequence[str], argument: str, genes: Collection[str] = ()) -> list[str]:
        """Return the labels of what a user has named: genes or columns of `.obs`. Some are known to be `genes`."""
        for name in names:
            if name in self.adata.obs.columns and name in self.labels and name not in genes:
                raise InputError(f"{arg(argument)}: {name!r} is both a gene and a column of `.obs`. Rename the column.")
        self.locate(names, argument)
        return as_names(self.labels_of(names), argument)

    def locate(self, names: Sequence[str], argument: str, *, allow_obs: bool = True) -> Ints:
        """Return each label's or id's position among the genes, or else `IN_OBS`."""
        positions = self.labels.get_indexer(pd.Index(self.labels_of(names), dtype=object))
        repeated = set() if self.names.is_unique else set(self.names[self.names.duplicated()])
        in_obs = set(self.adata.obs.columns if allow_obs else ())
        for name in (name for name in names if name in repeated):
            raise InputError(
                f"{arg(argument)}: more than one gene of {self.slot} is named {name!r}. Make the names unique, "
                f"or choose by their order: {listing(self.labels[self.names == name])}."
            )
        if unknown := [name for name, at in zip(names, positions, strict=True) if at == IN_OBS and name not in in_obs]:
            hint = self.where_is(unknown[0], in_obs)
            raise MissingError(f"{arg(argument)}: {listing(unknown)} not found among the genes of {self.slot}.{hint}")
        return positions

    def allowed(self, exclude: Exclude) -> Bools:
        """Mark the RNA features that `exclude` leaves."""
        if isinstance(exclude, str) and exclude in self._var.columns:
            return self.is_rna & ~as_mask(self._column(exclude, "exclude"), "exclude")
        if exclude is not None and np.asarray(exclude).dtype == bool:
            if np.shape(exclude) != self.names.shape:
                raise InputError(
                    f"{arg('exclude')} has {np.size(exclude)} values, but there are {self.names.size} genes."
                )
            if isinstance(exclude, pd.Series) and not has_index(exclude, self._var.index):
                raise InputError(
                    f"The index of {arg('exclude')} is not `adata.var_names`. Pass `exclude.loc[adata.var_names]`."
                )
            return self.is_rna & ~np.asarray(exclude)
        names = self.labels_of(as_names(exclude, "exclude", repeats=True))
        known = {*self.names, *self.labels} if names else set()
        self.locate([name for name in names if name not in known], "exclude", allow_obs=False)
        return self.is_rna & ~(self.names.isin(names) | self.labels.isin(names))

    def where_is(self, name: str, others: Iterable[str] = ()) -> str:
        """Say where a name that was not found may be, or which of the genes and some others come close."""
        var = self.var
        for label, values in var.select_dtypes(exclude=["number", "bool"]).items():
            if values.isin([name]).any() and 2 * values.nunique() > values.count():
                return f" {name!r} is in a column of `.var`: pass {arg('gene_symbols', label)}."
        if not self._is_raw and self.adata.raw is not None and name in self.adata.raw.var_names:
            return f" {name!r} is in `.raw`: pass {arg('use_raw', True)}."
        return did_you_mean(name, [*self.names, *others])

    def read(
        self, names: Sequence[str], positions: Ints, cells: Ints, narrowed: Matrix | None = None
    ) -> tuple[Floats, Scale]:
        """Read located genes and `.obs` columns as names × cells, and say what the genes' values look like.

        `narrowed` is the matrix of just those cells and genes, where the caller has it.
        """
        check_fits(
            28 * len(names) * cells.size, f"Reading {len(names)} genes", f"Use fewer genes, or {arg('mask_obs')}."
        )
        values, scale = np.empty((len(names), cells.size)), Scale()
        is_gene = positions != IN_OBS
        if is_gene.any():
            genes, rows = np.unique(positions[is_gene], return_inverse=True)
            dense = (narrowed or self.matrix.take_cells(cells).take_genes(genes)).to_dense()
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

    def genes_of(self, names: Iterable[str]) -> Ints | None:
        """Return the positions of a set's members, or None if it is not made of this source's genes."""
        positions = self.labels.get_indexer(pd.Index(list(names), dtype=object))
        return positions if positions.size and IN_OBS not in positions else None
