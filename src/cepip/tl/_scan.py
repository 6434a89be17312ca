"""The method for every GOI of a screen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._core.arrays import Array, Ints
from .._core.blocks.matrix import dense_batches
from .._core.errors import AnalysisError, InputError, listing
from .._core.parallel import map_analyses, thread_count
from .._core.partners.rules import ADJUSTED, MIN_PARTNERS
from .._core.partners.screen import ScreenSettings
from .._core.scan import Scanner, overlaps, row
from .._core.steps.run import Output, Step, Table, stack
from .._docs import documented
from .._read.expression import Expression
from .._read.frames import as_names
from .._read.population import Mask, Population, read_population
from .._store import slots
from .._store.record import build_entry
from .._store.stored import Stored, is_result
from .._store.write import check_writable, write_entry
from ._inputs import CellChoice, read_extras
from ._later import for_each_subset, inherited_expression, inherited_population
from ._messages import announce, log
from ._partners import Screener
from ._settings import method_steps, params_of, pick, step_names


@documented(
    gois="The GOIs. By default, all for which the screen found positive partners.",
    screen_key="The screen that gives the partners. Where the arguments that choose cells and values are `None`, they\n"
    "are the screen's; others do not change its partners. Without a screen of `gois`, they are screened here, in\n"
    "each subset, as :func:`cepip` would.",
    settings='Further arguments of :func:`cepip` that set the method, such as `{"crossing": "first"}`.',
)
def scan(
    adata: AnnData,
    gois: str | Sequence[str] | None = None,
    *,
    screen_key: str = "cepip_screen",
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    expressed_only: bool = False,
    covariates: str | Sequence[str] = (),
    min_donor_cells: int | None = None,
    skcs: bool = True,
    cmrf: bool = True,
    settings: Mapping[str, Any] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    check_values: bool | None = None,
    key_added: str = "cepip_scan",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Run the method for many GOIs, each with its positive partners, and keep a row of each.

    Expects log-normalised values. Nothing is written to `.obs`: run :func:`cepip` for the GOIs worth a closer look.

    Returns
    -------
    `None`, or the copy. Sets `.uns[key_added]`, with the table `scan`. Read it with :func:`cepip.get.scan`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata, donor_key="donor")
    >>> cepip.tl.scan(adata, cmrf=False)
    >>> best = cepip.get.scan(adata).nlargest(3, "de")
    """
    arguments = dict(locals())
    check_writable(adata, key_added, slots.SCAN, copy=copy)
    steps, choice = _steps(settings or {}, step_names(skcs=skcs, cmrf=cmrf)), pick(CellChoice, arguments)
    names, n_threads = None if gois is None else as_names(gois, "gois"), thread_count(n_jobs)
    screen = _screen_for(adata, screen_key, names)
    expression, population = _open(arguments, screen, n_threads)
    expression.locate(names or [], "gois")
    small = ScreenSettings.min_donor_cells if min_donor_cells is None else min_donor_cells
    everything, adjust_for = expression.allowed(None), as_names(covariates, "covariates")
    screener = Screener(
        expression, population, names, everything, ScreenSettings(min_donor_cells=small), covariates=adjust_for
    )
    extras, terms = read_extras(expression, population, arguments, 1)

    def scan_subset(subset: str) -> Output:
        partners = (
            _stored_partners(screen, subset, population, names) if screen else _default_partners(screener, subset)
        )
        log(subset, f"scanning {len(partners)} GOIs")
        at = population.subsets[subset]
        own = {name: values[at] for name, values in extras.items()}
        scanner = Scanner(np.empty(0), own, terms, steps, choice.expressed_only, choice.min_donor_cells or 0)
        table = _scan(scanner, expression, population.cells[at], partners)
        return Output(summary={"n_gois": len(partners)}, tables={"scan": table})

    outputs = for_each_subset(slots.SCAN, population.subsets, scan_subset)
    announce(outputs)
    params = {name: value for step in steps for name, value in params_of(step).items()}
    params |= {"gois": names, "covariates": as_names(covariates, "covariates"), "skcs": skcs, "cmrf": cmrf}
    params |= params_of(choice) | expression.params | population.params
    return write_entry(adata, key_added, build_entry(slots.SCAN, outputs, {slots.SCAN: params}), copy=copy)


def _steps(settings: Mapping[str, Any], names: list[str]) -> list[Step]:
    steps = method_steps(settings, names)
    known = [name for step in steps for name in params_of(step)]
    if unknown := [name for name in settings if name not in known]:
        raise InputError(f"`settings` has {listing(unknown)}, which these steps lack. They take {listing(known, 40)}.")
    return steps


def _screen_for(adata: AnnData, key: str, gois: list[str] | None) -> Stored | None:
    """Return the screen that gives the partners, or None if it has nothing to do with the GOIs."""
    if gois and key == slots.DEFAULT_KEYS[slots.SCREEN] and not is_result(adata.uns.get(key), slots.SCREEN):
        return None
    screen = Stored(adata, key, slots.SCREEN)
    missing = [goi for goi in gois or () if goi not in screen.gois]
    if missing and missing != gois:
        raise InputError(f"The screen {key!r} lacks {listing(missing)}. Run `cepip.tl.screen` for all of `gois`.")
    return None if missing else screen


def _open(arguments: dict[str, Any], screen: Stored | None, n_threads: int) -> tuple[Expression, Population]:
    # A CS-CORE screen read counts, which the method cannot use.
    if screen is not None and screen.params["method"] != "cscore":
        expression = inherited_expression(screen, arguments, n_threads)
    else:
        given = {name: value for name, value in arguments.items() if value is not None}
        expression = pick(
            Expression, {"gene_symbols": screen and screen.params["gene_symbols"]} | given, n_threads=n_threads
        )
    return expression, inherited_population(screen, arguments) if screen else read_population(
        arguments["adata"], arguments
    )


def _default_partners(screener: Screener, subset: str) -> dict[str, list[str]]:
    screen, by_goi = screener.by_default(subset, 1)
    partners = {screen.names[goi]: screen.names[found.partners(goi, 1)].tolist() for goi, found in by_goi.items()}
    return {goi: genes if len(genes) >= MIN_PARTNERS else [] for goi, genes in partners.items()}


def _stored_partners(
    screen: Stored, subset: str, population: Population, gois: list[str] | None
) -> dict[str, list[str]]:
    if screen.params["groupby"] not in {None, population.params["groupby"]}:
        raise InputError(f"The screen was by {screen.params['groupby']!r}. Rerun it with this `groupby`, or with none.")
    level = screen.pick(subset if screen.params["groupby"] else None)
    pairs, ranking = screen.table("screen", level), screen.table("ranking", level)
    if ranking.empty:
        raise AnalysisError(screen.status(slots.SCREEN, level))
    enough = ranking["goi"][ranking["n_positive"] >= (MIN_PARTNERS if screen.params["method"] == ADJUSTED else 1)]
    partners: dict[str, list[str]] = {goi: [] for goi in (enough if gois is None else gois)}
    keep = pairs["is_partner"] & (pairs["direction"] == "positive") & pairs["goi"].isin(enough)
    for goi, partner in zip(pairs["goi"][keep], pairs["partner"][keep], strict=True):
        if goi in partners:
            partners[goi].append(partner)
    if not partners:
        raise AnalysisError("no GOI has enough positive partners in the screen.")
    return partners


def _scan(scanner: Scanner, expression: Expression, cells: Ints, partners: dict[str, list[str]]) -> Table:
    """Read the genes of as many GOIs at a time as fit in memory, and analyse each."""
    names, members = np.unique([name for goi, genes in partners.items() for name in (goi, *genes)], return_inverse=True)
    positions = expression.locate(names.tolist(), "gois")
    modules = np.split(members, np.cumsum([1 + len(genes) for genes in partners.values()])[:-1])
    rows = dict.fromkeys(range(len(modules)), row({}, 0, "too few positive partners pass the screen"))
    runnable = [number for number, module in enumerate(modules) if module.size > 1]
    # GOIs share genes, so all may fit at once even where their sum does not.
    fits_at_once = runnable and len(dense_batches(np.full(names.size, cells.size))) == 1
    sizes = np.array([modules[number].size * cells.size for number in runnable])
    for batch in [slice(None)] if fits_at_once else dense_batches(sizes):
        needed = np.unique(np.concatenate([modules[number] for number in runnable[batch]]))
        values, scale = expression.read(names[needed].tolist(), positions[needed], cells)
        expression.check(scale)
        tasks = [np.searchsorted(needed, modules[number]) for number in runnable[batch]]
        results = map_analyses(replace(scanner, values=values), tasks, expression.n_threads, "GOIs")
        rows |= zip(runnable[batch], results, strict=True)
    gois: Array = np.array([*partners, ""], object)
    nearest, jaccard, n_others = overlaps([module[1:] for module in modules])
    return {
        "goi": gois[:-1],
        "n_partners": np.array([len(genes) for genes in partners.values()]),
        "partners": np.array([", ".join(genes) for genes in partners.values()], object),
        **stack(rows.values()),
        "overlap": jaccard,
        "overlap_goi": gois[nearest],
        "n_overlapping": n_others,
    }
