"""Starting an analysis: read, screen if need be, run the steps, store."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.errors import AnalysisError, InputError
from .._core.parallel import progress, thread_count
from .._core.partners.rules import MIN_PARTNERS, NAMED, RANK
from .._core.partners.screen import ScreenSettings
from .._core.steps.run import OK, Output
from .._read.expression import Expression
from .._read.frames import as_names
from .._read.population import Population, read_population
from .._store import slots
from .._store.record import build_entry
from .._store.write import check_writable, write_analysis
from ._inputs import CellChoice, check_roles, make_input, read_extras, read_pair, spine_param
from ._later import advance_all
from ._messages import announce, log, log_verdicts
from ._partners import Screener
from ._settings import method_steps, params_of, pick, seed_from

Pair = tuple[str, Floats, Floats, Output]


def start_analysis(arguments: Mapping[str, Any], step_names: list[str]) -> AnnData | None:
    """Run the first steps of the method, given the arguments of `tl.fit` or `tl.cepip`."""
    adata, goi, key = arguments["adata"], arguments["goi"], arguments["key_added"]
    check_writable(adata, key, slots.FIT, copy=arguments["copy"])
    steps, choice = method_steps(arguments, step_names), pick(CellChoice, arguments)
    expression = pick(Expression, arguments, n_threads=thread_count(arguments["n_jobs"]))
    population = read_population(adata, arguments)
    if not isinstance(goi, str):
        raise InputError(f"`goi` is one name, not {goi!r}. `cepip.tl.scan` analyses many GOIs.")
    goi_position = expression.locate([goi], "goi")
    extras, terms = read_extras(expression, population, arguments, choice.sign)

    params: dict[str, Any] = {"goi": goi, "covariates": as_names(arguments["covariates"], "covariates"), "screen": None}
    params["depth_key"] = arguments["depth_key"]
    if arguments["partners"] is None:
        small = ScreenSettings.min_donor_cells if choice.min_donor_cells is None else choice.min_donor_cells
        given = {name: value for name, value in arguments.items() if value is not None}
        screen, seed = pick(ScreenSettings, given, min_donor_cells=small), seed_from(arguments["rng"])
        if screen.n_partners < MIN_PARTNERS:
            raise InputError(f"`n_partners={screen.n_partners}` is too few. A composite needs {MIN_PARTNERS}.")
        allowed, depth_key = expression.allowed(arguments["exclude"]), arguments["depth_key"]
        screener = Screener(expression, population, [goi], allowed, screen, seed, None, params["covariates"], depth_key)
        method = RANK if "rs" in given or "tau" in given else "auto"
        pairs = list(_screened_pairs(screener, goi, goi_position, choice, rank_only=method == RANK))
        excluded = expression.labels[~allowed].tolist()
        params["screen"] = params_of(screen) | {"seed": seed, "method": method, "exclude": excluded}
    else:
        partners = as_names(arguments["partners"], "partners")
        pairs = list(_given_pairs(expression, population, [goi, *partners], choice))
    if population.params["groupby"] is None or arguments["partners"] is not None:
        params["partners"] = list(pairs[0][3].tables["partners"]["partner"])
    else:
        params["partners"] = None

    inputs, outputs = {}, {}
    for subset, x, y, about in pairs:
        at = population.subsets[subset]
        cells = {"x": x, "y": y} | {name: values[at] for name, values in extras.items()}
        inputs[subset] = make_input(cells, population.cells[at], terms, population, choice, about)
    runnable = {subset: item.run for subset, item in inputs.items() if item.about.status == OK}
    results = advance_all(runnable, steps, expression.n_threads)
    for subset, item in inputs.items():
        outputs[subset] = dict(results.get(subset) or dict.fromkeys(step_names, Output(status=item.about.status)))
        outputs[subset]["fit"] = item.with_fit(outputs[subset]["fit"])
        if population.params["groupby"] is None and outputs[subset]["fit"].status != OK:
            raise AnalysisError(outputs[subset]["fit"].status)
    announce(outputs)

    settings = {step.name: params_of(step) for step in steps}
    settings["fit"] |= params | params_of(choice) | expression.params | population.params
    if "band" in settings:
        settings["band"]["y_spine"] = spine_param(arguments["y_spine"])
    entry = build_entry(slots.FIT, outputs, settings, donor_labels=population.donor_labels)
    log_verdicts(entry["summary"])
    rows = {subset: item.rows for subset, item in inputs.items()}
    return write_analysis(adata, key, entry, outputs, rows, earlier=None, copy=arguments["copy"])


def _given_pairs(
    expression: Expression, population: Population, names: list[str], choice: CellChoice
) -> Iterator[Pair]:
    check_roles(names[0], names[1:])
    x, y, warnings = read_pair(expression, names, expression.locate(names, "partners"), population.cells, choice)
    about = Output({}, {"partner_rule": NAMED}, {"partners": {"partner": np.array(names[1:], object)}}, OK, warnings)
    for subset, at in population.subsets.items():
        yield subset, x[at], y[at], about


def _find_partners(screener: Screener, subset: str, sign: int, *, rank_only: bool) -> tuple[Ints, Output]:
    """Return the GOI's partners in a subset, strongest first, and the screen's tables or why there are none."""
    try:
        if rank_only:
            screen, found = screener.by_rank(subset)
        else:
            screen, by_goi = screener.by_default(subset, sign)
            (found,) = by_goi.values()
    except AnalysisError as error:
        return np.empty(0, int), Output(status=str(error))
    partners, tabulated = found.partners(screen.gois.ids[0], sign), screen.tabulate(found)
    status = OK if partners.size >= (1 if rank_only else MIN_PARTNERS) else screen.explain_lack(found, sign)
    return partners, Output(summary={"partner_rule": found.rule}, tables=tabulated.tables, status=status)


def _screened_pairs(
    screener: Screener, goi: str, goi_position: Ints, choice: CellChoice, *, rank_only: bool
) -> Iterator[Pair]:
    expression, population = screener.expression, screener.population
    for subset, at in progress(population.subsets.items(), "Screening", len(population.subsets)):
        partners, about = _find_partners(screener, subset, choice.sign, rank_only=rank_only)
        if about.status != OK:
            if population.params["groupby"] is None:
                raise AnalysisError(about.status)
            yield subset, np.ones(at.size), np.ones(at.size), about
            continue
        names = expression.labels[partners].tolist()
        log(subset, f"partners of {goi}: {', '.join(names)}")
        x, y, _ = read_pair(expression, [goi, *names], np.append(goi_position, partners), population.cells[at], choice)
        yield subset, x, y, replace(about, tables={**about.tables, "partners": {"partner": np.array(names, object)}})
