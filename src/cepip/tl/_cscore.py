"""CS-CORE: co-expression from counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._core import cscore as core
from .._core.arrays import Array, Ints
from .._core.cscore import CscoreSettings as Settings
from .._core.errors import CepipWarning, InputError, check_number, listing
from .._core.parallel import thread_count
from .._core.steps.run import OK, Output, stack
from .._docs import documented
from .._read.expression import Expression
from .._read.frames import as_names
from .._read.population import WHOLE, Mask, read_labels, read_population
from .._store import slots
from .._store.record import build_entry
from .._store.write import check_writable, write_entry
from ._counts import CountInput, check_size, convergence_warnings, top_genes
from ._later import for_each_subset
from ._messages import announce, logger
from ._settings import Rng, params_of, pick, seed_from

_DOCS = {
    "genes": "The genes. By default, the `n_genes` with the most counts.",
    "n_genes": "How many genes are taken by default.",
    "method": '`"robust"`, whose test is calibrated, or `"published"`, which is the R package\'s.',
    "min_counts": "Genes with fewer counts in all are flagged as rare.",
}
_MATRICES = ("est", "test_stat", "pval", "pval_adj", "clipped")
_FLAGS = {
    "all_zero": "have no counts, and are left out",
    "invalid_variance": "vary no more than counting noise, so their estimates are 0",
    "rare": "have few counts, so their smallest p-values are not to be trusted",
}


@documented(**_DOCS, goi="One or several genes to set against every gene (or against `genes`), instead of all pairs.")
def cscore(
    adata: AnnData,
    genes: Sequence[str] | None = None,
    *,
    goi: str | Sequence[str] | None = None,
    depth_key: str | None = None,
    covariates: str | Sequence[str] = (),
    adjust: str | Sequence[str] = Settings.adjust,
    covariate_level: str = Settings.covariate_level,
    method: str = Settings.method,
    n_genes: int = 500,
    conv: str | None = Settings.conv,
    n_iter: int = Settings.n_iter,
    eps: float = Settings.eps,
    min_counts: float = Settings.min_counts,
    groupby: str | None = None,
    mask_obs: Mask = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    check_values: bool = True,
    key_added: str = "cscore",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate and test co-expression from UMI counts, free of the correlation that sequencing depth causes.

    Expects raw counts. The genes share one dispersion in their weights, so a pair's result depends a little on which
    other genes are given.

    Returns
    -------
    `None`, or the copy. Sets `.uns[key_added]`, with the matrices `est`, `test_stat`, `pval`, `pval_adj` and
    `clipped`, and the tables `genes` (flags) and `coefficients`. Read it with :func:`cepip.get.cscore`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> genes = ["GOI", "MOD1", "MOD2", "NEG1"]
    >>> cepip.tl.cscore(adata, genes, layer="counts", depth_key="total_counts", covariates=["sex"])
    >>> cepip.get.cscore(adata).shape
    (4, 4)
    """
    arguments = dict(locals())
    check_writable(adata, key_added, slots.CSCORE, copy=copy)
    settings, population = pick(Settings, arguments), read_population(adata, arguments)
    expression = pick(Expression, arguments, n_threads=thread_count(n_jobs))
    gois = None if goi is None else _locate(expression, goi, "goi", at_least=1)
    if gois is None:
        listed = _choose_genes(expression, population.cells, genes, n_genes)
    else:
        listed = np.arange(expression.names.size) if genes is None else _locate(expression, genes, "genes", at_least=1)
        listed = np.append(listed, np.setdiff1d(gois, listed))
    rows = listed if gois is None else gois
    check_size(rows.size, listed.size, n_kept=len(population.subsets))
    ordered = np.sort(listed)
    columns = np.searchsorted(ordered, listed)
    shape = (len(population.subsets), rows.size, listed.size)
    matrices = {name: np.zeros(shape, bool) if name == "clipped" else np.full(shape, np.nan) for name in _MATRICES}

    def estimate(subset: str) -> Output:
        counts = CountInput.read(expression, population.cells[population.subsets[subset]], arguments)
        result = counts.cscore(ordered, gois, settings)
        for name, matrix in matrices.items():
            matrix[list(population.subsets).index(subset)] = _as_listed(
                getattr(result, name), columns, square=gois is None
            )
        return _describe(result, counts, expression.labels[listed].to_numpy(), columns)

    outputs = for_each_subset(slots.CSCORE, population.subsets, estimate, raises=groupby is None)
    announce(outputs)
    params = _params(arguments, settings, expression) | population.params | {"goi": as_names(goi, "goi") or None}
    entry = build_entry(slots.CSCORE, outputs, {slots.CSCORE: params})
    return write_entry(adata, key_added, entry | _gene_matrices(expression, rows, listed, matrices), copy=copy)


@documented(
    **_DOCS,
    groupby="The column of `.obs` with the two groups.",
    groups="The two levels to compare, as (first, second). By default the column's two, in sorted order.",
    n_permutations="How many relabellings of the donors to draw. The least possible p is 2/(n + 1).",
)
def diff_cscore(
    adata: AnnData,
    groupby: str,
    *,
    donor_key: str,
    genes: Sequence[str] | None = None,
    groups: Sequence[object] | None = None,
    n_permutations: int = 100,
    depth_key: str | None = None,
    covariates: str | Sequence[str] = (),
    adjust: str | Sequence[str] = Settings.adjust,
    covariate_level: str = Settings.covariate_level,
    method: str = Settings.method,
    n_genes: int = 200,
    conv: str | None = Settings.conv,
    n_iter: int = Settings.n_iter,
    eps: float = Settings.eps,
    mask_obs: Mask = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    rng: Rng = 0,
    check_values: bool = True,
    key_added: str = "diff_cscore",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test whether each pair's co-expression differs between two groups, by permuting donors.

    Expects raw counts. Either each donor is in one group, or each is in both; then the labels are swapped within
    donors.

    Returns
    -------
    `None`, or the copy. Sets `.uns[key_added]`, with the matrices `delta` (second less first), `est_first`,
    `est_second`, `pval` and `pval_adj`, and the table `genes`. Read it with :func:`cepip.get.diff_cscore`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> options = dict(genes=["GOI", "MOD1", "MOD2"], layer="counts", depth_key="total_counts", n_permutations=19)
    >>> cepip.tl.diff_cscore(adata, "diagnosis", donor_key="donor", groups=["control", "case"], **options)
    >>> p = cepip.get.diff_cscore(adata, "pval")
    """
    arguments = dict(locals())
    check_writable(adata, key_added, slots.DIFF_CSCORE, copy=copy)
    check_number("n_permutations", n_permutations, 1, whole=True)
    settings, population, seed = pick(Settings, arguments), read_population(adata, arguments), seed_from(rng)
    if groupby is None or population.donor_codes is None:
        raise InputError("The test permutes donors between two groups. Pass `groupby` and `donor_key`.")
    if groups is None:
        groups = sorted(read_labels(adata, groupby, population.cells, "groupby")[1])
    levels = [str(level) for level in groups]
    if len(levels) != 2 or len(set(levels) & set(population.subsets)) != 2:
        raise InputError(f"Name two levels of {groupby!r} as `groups`. It has {listing(population.subsets)}.")
    first, second = (population.cells[population.subsets[level]] for level in levels)
    expression = pick(Expression, arguments, n_threads=thread_count(n_jobs))
    counts = CountInput.read(expression, np.union1d(first, second), arguments)
    listed = _choose_genes(expression, counts.cells, genes, n_genes)
    check_size(listed.size, listed.size, len(counts.design.terms), n_kept=2)
    ordered = np.sort(listed)
    result = core.diff_cscore(
        counts.counts(ordered),
        counts.depth,
        counts.design.columns,
        np.isin(counts.cells, second),
        population.donor_codes[np.searchsorted(population.cells, counts.cells)],
        settings,
        n_permutations=n_permutations,
        rng=np.random.default_rng(seed),
        n_threads=expression.n_threads,
    )
    logger.info("delta is %s less %s, over %d permutations", levels[1], levels[0], result.n_permutations)
    columns = np.searchsorted(ordered, listed)
    summary = {"first": levels[0], "second": levels[1], "n_cells": counts.cells.size, "n_genes": listed.size}
    summary |= {"paired": result.paired, "n_permutations": result.n_permutations}
    table = {"gene": expression.labels[listed].to_numpy(), "flagged": result.flagged[columns]}
    warnings = counts.warnings
    if result.n_permutations < n_permutations and (least := 2 / (result.n_permutations + 1)) > 0.05:
        message = f"The donors allow only {result.n_permutations} permutations, so no p can be below {least:.2f}."
        warnings += (CepipWarning(message),)
    outputs = {WHOLE: {slots.DIFF_CSCORE: Output({}, summary, {"genes": table}, OK, warnings)}}
    announce(outputs)
    params = _params(arguments, settings, expression) | population.params | {"groups": levels, "seed": seed}
    names = ("delta", "est_first", "est_second", "pval", "pval_adj")
    matrices = {name: _as_listed(getattr(result, name), columns, square=True)[None] for name in names}
    entry = build_entry(slots.DIFF_CSCORE, outputs, {slots.DIFF_CSCORE: params})
    return write_entry(adata, key_added, entry | _gene_matrices(expression, listed, listed, matrices), copy=copy)


def _locate(expression: Expression, names: str | Sequence[str], argument: str, *, at_least: int) -> Ints:
    positions = expression.locate(as_names(names, argument), argument, allow_obs=False)
    if positions.size < at_least:
        raise InputError(f"`{argument}` names {positions.size} genes, and needs {at_least}. For one gene, pass `goi`.")
    return positions


def _choose_genes(expression: Expression, cells: Ints, genes: Sequence[str] | None, count: int) -> Ints:
    return top_genes(expression, cells, count) if genes is None else _locate(expression, genes, "genes", at_least=2)


def _as_listed(matrix: Array, columns: Ints, *, square: bool) -> Array:
    """Put genes from stored order into the user's."""
    if np.all(np.diff(columns) > 0):
        return matrix
    return matrix[np.ix_(columns, columns)] if square else matrix[:, columns]


def _params(arguments: dict[str, Any], settings: Settings, expression: Expression) -> dict[str, Any]:
    given = {"covariates": as_names(arguments["covariates"], "covariates"), "depth_key": arguments["depth_key"]}
    return given | params_of(settings) | expression.params


def _gene_matrices(expression: Expression, rows: Ints, columns: Ints, matrices: dict[str, Array]) -> dict[str, Any]:
    names = expression.labels.to_numpy()
    return {"matrices": matrices, "row_genes": names[rows], "column_genes": names[columns]}


def _describe(result: core.Coexpression, counts: CountInput, names: Array, columns: Ints) -> Output:
    flags = {name: getattr(result, name)[columns] for name in _FLAGS}
    terms, n_terms = ["baseline", *counts.design.terms], 1 + len(counts.design.terms)
    mean, variance = (
        np.vstack([beta[:, columns], np.full((n_terms - len(beta), columns.size), np.nan)])
        for beta in (result.mu_beta, result.sigma2_beta)
    )
    summary = {"n_cells": counts.cells.size, "n_genes": columns.size}
    summary |= {"iterations": result.iterations, "converged": bool(result.converged)}
    summary |= {f"n_{name}": int(flag.sum()) for name, flag in flags.items()}
    tables = {
        "genes": {"gene": names, "total_counts": result.total_counts[columns], **flags},
        "coefficients": stack(
            {"gene": names, "term": np.array(term, object), "mu_beta": mean[row], "sigma2_beta": variance[row]}
            for row, term in enumerate(terms)
        ),
    }
    flagged = [f"{flag.sum()} {_FLAGS[name]} ({listing(names[flag], 3)})" for name, flag in flags.items() if flag.any()]
    warnings = counts.warnings + convergence_warnings(result)
    if flagged:
        warnings += (CepipWarning(f"Of the genes, {'; '.join(flagged)}. See `cepip.get.cscore_genes`."),)
    return Output({}, summary, tables, OK, warnings)
