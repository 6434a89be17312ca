"""Starting an analysis: read, screen if need be, run the steps, store."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.errors import AnalysisError, InputError
from .._core.parallel import progress, thread_count
from .._core.screen import ScreenSettings
from .._core.steps.run import OK, Output
from .._io import slots
from .._io.expression import Expression
from .._io.frames import as_names
from .._io.population import Population, read_population
from .._io.record import build_entry
from .._io.write import check_writable, write_analysis
from ._inputs import CellChoice, check_roles, make_input, read_extras, read_pair, spine_param
from ._later import advance_all
from ._messages import announce, log
from ._partners import find_partners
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
    if arguments["partners"] is None:
        small = ScreenSettings.min_donor_cells if choice.min_donor_cells is None else choice.min_donor_cells
        screen, seed = pick(ScreenSettings, arguments, min_donor_cells=small), seed_from(arguments["rng"])
        pairs = list(_screened_pairs(expression, population, goi, goi_position, choice, screen, seed))
        params["screen"] = params_of(screen) | {"seed": seed, "method": "rank"}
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
    rows = {subset: item.rows for subset, item in inputs.items()}
    return write_analysis(adata, key, entry, outputs, rows, earlier=None, copy=arguments["copy"])


def _given_pairs(
    expression: Expression, population: Population, names: list[str], choice: CellChoice
) -> Iterator[Pair]:
    check_roles(names[0], names[1:])
    x, y, warnings = read_pair(expression, names, expression.locate(names, "partners"), population.cells, choice)
    about = Output(tables={"partners": {"partner": np.array(names[1:], object)}}, warnings=warnings)
    for subset, at in population.subsets.items():
        yield subset, x[at], y[at], about


def _screened_pairs(
    expression: Expression,
    population: Population,
    goi: str,
    goi_position: Ints,
    choice: CellChoice,
    settings: ScreenSettings,
    seed: int,
) -> Iterator[Pair]:
    for subset, at in progress(population.subsets.items(), "Screening", len(population.subsets)):
        partners, about = find_partners(expression, population, at, goi, goi_position, choice.sign, settings, seed)
        if about.status != OK:
            if population.params["groupby"] is None:
                raise AnalysisError(about.status)
            yield subset, np.ones(at.size), np.ones(at.size), about
            continue
        names = expression.labels[partners].tolist()
        log(subset, f"partners of {goi}: {', '.join(names)}")
        x, y, _ = read_pair(expression, [goi, *names], np.append(goi_position, partners), population.cells[at], choice)
        yield subset, x, y, replace(about, tables={**about.tables, "partners": {"partner": np.array(names, object)}})
