"""Differential expression between the four groups."""

from collections.abc import Iterator, Sequence

import numpy as np
from anndata import AnnData

from .._core.arrays import Ints
from .._core.blocks.matrix import dense_batches
from .._core.blocks.totals import gene_totals
from .._core.deg import CONTRASTS, DegSettings, GroupTotals, compare_by_cell, compare_by_donor, paired_donors, prepare
from .._core.errors import AnalysisError, CepipWarning, InputError, listing
from .._core.labels import GROUPS
from .._core.memory import check_fits
from .._core.steps.donor_shares import check_has_groups
from .._core.steps.run import OK, Output, Run, Table, stack
from .._docs import documented
from .._read.expression import Expression
from ._later import LaterStep
from ._messages import warn
from ._settings import params_of, pick


@documented(
    contrasts='Pairs of the groups `PostIP`, `PreIP`, `NMPost` and `NMPre`, as `"PostIP_vs_NMPre"` or as a tuple.\n'
    "By default, the two sides of the IP inside and outside the Module, and the Module against the rest on each side.",
    unit='`"donor"` tests per-donor fold changes with the signed-rank test. `"cell"` uses the rank-sum test, and\n'
    "treats the cells of one donor as independent.",
    min_cells="The fewest cells in each group.",
    min_pct="The least share of either group's cells in which a tested gene is above 0.",
    min_cells_donor="The fewest cells that a donor needs in both groups.",
    min_donors="The fewest such donors.",
    min_pct_donors="The least share of those donors in which a tested gene's fold change is not 0.",
    fdr="A significant gene's adjusted p is below this.",
    lfc="A significant gene's absolute log2 fold change is at least this.",
    layer="The layer to read. With neither `layer` nor `use_raw`, the source is the one that the fit read.",
)
def deg(
    adata: AnnData,
    contrasts: str | Sequence[str | Sequence[str]] | None = None,
    *,
    unit: str = DegSettings.unit,
    min_cells: int = DegSettings.min_cells,
    min_pct: float = DegSettings.min_pct,
    min_cells_donor: int = DegSettings.min_cells_donor,
    min_donors: int = DegSettings.min_donors,
    min_pct_donors: float = DegSettings.min_pct_donors,
    fdr: float = DegSettings.fdr,
    lfc: float = DegSettings.lfc,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    check_values: bool | None = None,
    key: str = "cepip",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test every gene between groups of `cepip_group`. Needs :func:`cepip`, or :func:`inflection_point`.

    Expects log1p values. The GOI and its partners differ across the IP by construction.

    Returns
    -------
    `None`, or the copy. Sets the tables `deg` and `deg_contrasts` in `.uns[key]`. The second has each contrast's
    sizes and counts, or why it could not be tested.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.deg(adata, "PostIP_vs_PreIP")
    >>> significant = cepip.get.deg(adata).query("significant")
    """
    later = LaterStep("deg", dict(locals()))
    settings, pairs = pick(DegSettings, later.arguments), _parse_contrasts(contrasts)
    if unit == "donor" and later.stored.donor_labels is None:
        raise InputError('`unit="donor"` needs donors. Rerun the fit with `donor_key`, or pass `unit="cell"`.')
    later.stored.require_groups()
    expression = later.expression()
    outputs, runs = {}, {}
    for subset, run in later.runs.items():
        try:
            check_has_groups(run)
            runs[subset] = run
        except AnalysisError as error:
            rows = (_contrast_row(name, None, pair, settings, None, str(error)) for name, pair in pairs.items())
            outputs[subset] = Output(tables={"deg_contrasts": stack(rows)}, status=str(error))
    for subset, totals in _group_totals(expression, runs, later.stored.rows, by_donor=unit == "donor"):
        outputs[subset] = _compare(expression, later.stored.rows[subset], runs[subset], totals, pairs, settings)
    if layer is None and use_raw is None and later.source_has_changed(expression):
        warn([CepipWarning(f"The values in {expression.slot} have changed since the fit. The test uses the new ones.")])
    params = {"contrasts": list(pairs)} | params_of(settings) | expression.params
    return later.store({subset: {"deg": outputs[subset]} for subset in later.runs}, params)


def _parse_contrasts(contrasts: str | Sequence[str | Sequence[str]] | None) -> dict[str, list[int]]:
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
    expression: Expression, runs: dict[str, Run], rows: dict[str, Ints], *, by_donor: bool
) -> Iterator[tuple[str, GroupTotals]]:
    """Total every gene by subset, group and donor. One pass serves as many subsets as fit in memory."""
    n_genes, names = expression.matrix.shape[1], list(runs)
    n_labels = np.array([len(GROUPS) * (run.donors.count if by_donor else 1) for run in runs.values()], int)
    check_fits(20 * n_labels.max(initial=0) * n_genes, "Totalling every gene by donor", "Subset the genes first.")
    for batch in dense_batches(n_labels * n_genes):
        starts = np.append(0, np.cumsum(n_labels[batch]))
        labels = np.full(expression.adata.n_obs, -1)
        for name, start, count in zip(names[batch], starts, n_labels[batch], strict=False):
            run = runs[name]
            donors = run.donors.codes if by_donor else 0
            labels[rows[name]] = start + run.cells["group"].astype(int) * (count // len(GROUPS)) + donors
        used = labels >= 0
        totals = gene_totals(expression.matrix.take_cells(used), labels[used], starts[-1], expression.log_base)
        expression.check(totals.scale)
        sizes = np.bincount(labels[used], minlength=starts[-1])
        for name, start, stop in zip(names[batch], starts, starts[1:], strict=False):
            sums = totals.sums[start:stop].reshape(len(GROUPS), -1, n_genes)
            positive = totals.positive[start:stop].reshape(sums.shape).sum(axis=1)
            yield name, GroupTotals(sizes[start:stop].reshape(sums.shape[:2]), sums, positive)


def _compare(
    expression: Expression,
    cells: Ints,
    run: Run,
    totals: GroupTotals,
    pairs: dict[str, list[int]],
    settings: DegSettings,
) -> Output:
    testable, status = {}, dict.fromkeys(pairs, OK)
    for name, pair in pairs.items():
        try:
            testable[name] = prepare(totals, pair, settings)
        except AnalysisError as error:
            status[name] = str(error)
    if settings.unit == "donor" or not testable:
        found = [compare_by_donor(contrast, settings) for contrast in testable.values()]
    else:
        found = list(
            compare_by_cell(expression.matrix.take_cells(cells), run.cells["group"], list(testable.values()), settings)
        )
    results = dict(zip(testable, found, strict=True))
    tables: dict[str, Table] = {
        "deg_contrasts": stack(
            _contrast_row(name, totals, pair, settings, results.get(name), status[name]) for name, pair in pairs.items()
        )
    }
    if results:
        genes = expression.names.to_numpy()
        tables["deg"] = stack(
            {"contrast": np.array(name, object), **table, "gene": genes[table["gene"]]}
            for name, table in results.items()
        )
    warnings = tuple(CepipWarning(f"{name} was not tested: {text}") for name, text in status.items() if text != OK)
    return Output(tables=tables, warnings=warnings)


def _contrast_row(
    name: str, totals: GroupTotals | None, pair: list[int], settings: DegSettings, result: Table | None, status: str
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
        "status": status,
    }
