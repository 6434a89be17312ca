"""Differential expression between the four groups."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..._core.arrays import Bools, Floats, Ints
from ..._core.blocks.matrix import dense_batches
from ..._core.blocks.totals import gene_totals
from ..._core.deg import (
    CONTRASTS,
    DegSettings,
    GroupTotals,
    compare_by_cell,
    compare_by_donor,
    paired_donors,
    prepare,
    reach,
)
from ..._core.labels import GROUPS
from ..._core.tables import Table, stack
from ..._read.depth import depth_of_logs
from ..._read.expression import Expression
from ..._read.kind import check_kind, check_sample, left_out_warnings
from ..._runtime.errors import OK, AnalysisError, CepipWarning, InputError, MissingError, Status, arg, listing
from ..._runtime.memory import check_fits
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step, unstored
from .band import BandStep
from .cmrf import CmrfStep, groups_of
from .fit import Fit
from .inflection import InflectionStep

if TYPE_CHECKING:
    from ..analysis import Analysis

Contrasts = str | Sequence[str | Sequence[str]] | None

_LEAST_DEPTH = 1e-9
"""So that a group of empty cells still has a mean."""


@dataclass(frozen=True, kw_only=True)
class Genes(Result):
    """A row for each contrast, and for each gene in those that could be tested."""

    deg_contrasts: Table = stored_in("tables")
    deg: Table | None = stored_in("tables")


@dataclass(frozen=True, kw_only=True)
class DegStep(DegSettings, Step):
    """`tl.deg`."""

    name, writes, needs, getters = "deg", Genes, (InflectionStep,), ("deg_contrasts", "deg")
    follows = (BandStep, CmrfStep)
    section, title = "genes", "The search for genes that differ"
    figures = (
        Figure(22, "deg", "The genes that differ between two groups. The GOI and its partners do so by construction."),
    )

    depth_key: str | None = None
    contrasts: Contrasts = unstored()
    expression: Expression = unstored()
    names_source: bool = unstored(False)
    """Whether the user chose the values, which may then differ from those of the fit."""

    @property
    def params(self) -> dict[str, Any]:
        derived = {
            "contrasts": list(_parse_contrasts(self.contrasts)),
            # Results of release 0.2.0 and earlier lack this, and are "plus_one" whatever their test.
            "fold_change": "ratio" if self.test == "moderated" else "plus_one",
        }
        return derived | super().params | self.expression.params

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        pairs, rows, results, groups = _parse_contrasts(self.contrasts), analysis.stored.rows, {}, {}
        if self.unit == "donor" and analysis.stored.donor_labels is None:
            raise InputError(
                f"{arg('unit', 'donor')} needs donors. Rerun the fit with {arg('donor_key')}, "
                f"or pass {arg('unit', 'cell')}."
            )
        analysis.stored.require_groups()
        for subset, run in analysis.runs.items():
            try:
                groups[subset] = groups_of(run)
            except AnalysisError as error:
                table = stack(_contrast_row(name, None, pair, self, None, error.status) for name, pair in pairs.items())
                results[subset] = Genes(deg_contrasts=table, status=error.status)
        labels = _labels_of_the_fit(self.expression, analysis.stored.params["gene_symbols"])
        weights = self._cell_weights([rows[subset] for subset in groups])
        for subset, totals in _group_totals(
            self.expression, analysis.runs, groups, rows, weights, by_donor=self.unit == "donor"
        ):
            defining = labels.isin([analysis.relation.goi, *analysis.runs[subset][Fit].partners["partner"]])
            results[subset] = _compare(self.expression, rows[subset], groups[subset], totals, pairs, defining, self)
        if not self.names_source:
            way_round = (
                "Rerun the fit or, to test these values all the same, name them with `layer` or `use_raw=False`."
            )
            analysis.check_same_values(self.expression, way_round)
        return {subset: results[subset] for subset in analysis.runs}

    def _cell_weights(self, rows: list[Ints]) -> Floats:
        """Weigh cells by depth for the moderated test: a mean is then that of pooled counts, which is less noisy."""
        weights = np.ones(self.expression.adata.n_obs)
        if self.test == "moderated" and rows:
            cells = np.sort(np.concatenate(rows))
            check_sample(self.expression)
            weights[cells] = np.maximum(depth_of_logs(self.expression, cells, self.depth_key), _LEAST_DEPTH)
        return weights


def _labels_of_the_fit(expression: Expression, gene_symbols: str | None) -> pd.Index:
    """Name the genes as the fit did, if this source has that column."""
    with suppress(MissingError):
        return replace(expression, gene_symbols=gene_symbols).labels
    return expression.labels


def _parse_contrasts(contrasts: Contrasts) -> dict[str, list[int]]:
    given = list(CONTRASTS if contrasts is None else [contrasts] if isinstance(contrasts, str) else contrasts)
    if len(given) == 2 and all(item in GROUPS for item in given):
        given = [given]  # type: ignore[list-item]
    pairs = {}
    for item in given or [""]:
        groups = item.split("_vs_") if isinstance(item, str) else list(item)
        if len(groups) != 2 or len(set(groups) & set(GROUPS)) != 2:
            raise InputError(f'`contrasts`: {item!r} is not a pair such as "PostIP_vs_PreIP" of {listing(GROUPS)}.')
        pairs["_vs_".join(groups)] = [GROUPS.index(group) for group in groups]
    return pairs


def _group_totals(
    expression: Expression,
    runs: dict[str, Run],
    groups: dict[str, Ints],
    rows: dict[str, Ints],
    weights: Floats,
    *,
    by_donor: bool,
) -> Iterator[tuple[str, GroupTotals]]:
    """Total every gene by subset, group and donor. One pass serves as many subsets as fit in memory."""
    n_genes, names = expression.matrix.shape[1], list(groups)
    n_labels = np.array([len(GROUPS) * (runs[name].donors.count if by_donor else 1) for name in names], int)
    check_fits(24 * n_labels.max(initial=0) * n_genes, "Totalling every gene by donor", "Subset the genes first.")
    for batch in dense_batches(n_labels * n_genes):
        starts = np.append(0, np.cumsum(n_labels[batch]))
        labels = np.full(expression.adata.n_obs, -1)
        for name, start, count in zip(names[batch], starts, n_labels[batch], strict=False):
            donors = runs[name].donors.codes if by_donor else 0
            labels[rows[name]] = start + groups[name].astype(int) * (count // len(GROUPS)) + donors
        used = labels >= 0
        totals = gene_totals(
            expression.matrix.take_cells(used), labels[used], starts[-1], expression.log_base, weights[used]
        )
        check_kind(expression, totals.scale)
        sizes, depths = (np.bincount(labels[used], each, starts[-1]) for each in (None, weights[used]))
        for name, start, stop in zip(names[batch], starts, starts[1:], strict=False):
            sums = totals.sums[start:stop].reshape(len(GROUPS), -1, n_genes)
            positive = totals.positive[start:stop].reshape(sums.shape).sum(axis=1)
            yield (
                name,
                GroupTotals(
                    sizes[start:stop].reshape(sums.shape[:2]),
                    depths[start:stop].reshape(sums.shape[:2]),
                    sums,
                    positive,
                    totals.scale.low < 0,
                ),
            )


def _compare(
    expression: Expression,
    cells: Ints,
    groups: Ints,
    totals: GroupTotals,
    pairs: dict[str, list[int]],
    defining: Bools,
    settings: DegSettings,
) -> Genes:
    testable, status = {}, dict.fromkeys(pairs, OK)
    for name, pair in pairs.items():
        try:
            testable[name] = prepare(totals, pair, settings)
        except AnalysisError as error:
            status[name] = error.status
    if settings.unit == "donor" or not testable:
        found = [compare_by_donor(contrast, settings) for contrast in testable.values()]
    else:
        found = list(compare_by_cell(expression.matrix.take_cells(cells), groups, list(testable.values()), settings))
    results = dict(zip(testable, found, strict=True))
    status |= {name: reach(testable[name], table, settings) for name, table in results.items()}
    names = expression.names.to_numpy()
    tested = [
        {
            "contrast": np.array(name, object),
            **table,
            "gene": names[table["gene"]],
            "defines_state": defining[table["gene"]],
        }
        for name, table in results.items()
    ]
    return Genes(
        deg_contrasts=stack(
            _contrast_row(name, totals, pair, settings, results.get(name), status[name]) for name, pair in pairs.items()
        ),
        deg=stack(tested) if tested else None,
        warnings=tuple(
            CepipWarning(f"{name} {'is inconclusive' if name in results else 'was not tested'}: {status[name].message}")
            for name in pairs
            if status[name] != OK
        )
        + left_out_warnings(expression, np.flatnonzero(~totals.is_finite)),
    )


def _contrast_row(
    name: str, totals: GroupTotals | None, pair: list[int], settings: DegSettings, result: Table | None, status: Status
) -> Table:
    n_first, n_second = totals.sizes[pair].sum(axis=1) if totals else (0, 0)
    changes = result["log2fc"][result["significant"]] if result else np.empty(0)
    return {
        "contrast": name,
        "n_first": n_first,
        "n_second": n_second,
        "n_paired_donors": paired_donors(totals, pair, settings).size if totals and settings.unit == "donor" else 0,
        "n_genes": result["gene"].size if result else 0,
        "n_significant": changes.size,
        "n_up": np.count_nonzero(changes > 0),
        "n_down": np.count_nonzero(changes < 0),
        "status": status.message,
        "code": status.code,
    }
