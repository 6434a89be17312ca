"""Labelling new cells by a reference's analysis, and testing its relation in them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData

from ..._core.arrays import Floats, Ints
from ..._core.blocks.levels import gather
from ..._core.blocks.matrix import Matrix
from ..._core.blocks.scale import COUNTS
from ..._core.blocks.tapped import Tapped
from ..._core.covariates import Covariates
from ..._core.ranks.among import Places, match_detected
from ..._core.tables import Table
from ..._read.expression import IN_OBS, Expression
from ..._read.frames import identities
from ..._read.kind import check_sample
from ..._read.population import Population, read_covariates
from ..._runtime.errors import AnalysisError, CepipWarning, InputError, arg, listing
from ..._store import checksum
from ..._store.entry import Done
from ..._store.schema import Result
from ..._store.write import Target
from ..analysis import load_runs
from ..frozen import Frozen
from ..measures import Measures, check_like_depth, check_same_units
from ..relation import Relation
from ..start import choose_cells
from ..step import STEPS, Run, SubsetCells, copied_to_obs
from ..steps.fit import Fit
from ..steps.project import ProjectStep, Replication
from ..steps.validate import ValidateStep
from ..subsets import store
from .evidence import sample_subsets
from .reference import Reference, explain_missing, raise_if_all_stopped
from .relation import RelationTest

_MIN_RANKED = 30
_NOTABLY_BEYOND = 0.1
_DRAWN_CELLS = 5000


@dataclass(frozen=True)
class _Match:
    """A subset of the new cells, and what the reference has for it."""

    level: str
    run: Run
    partners: tuple[str, ...]
    """As the new data names them."""


def project_analysis(
    target: Target,
    expression: Expression,
    population: Population,
    reference: Reference,
    step: ProjectStep,
    *,
    gene_symbols: str | None,
    depth_key: str | None,
) -> AnnData | None:
    """Project every subset, and store the result as an analysis of these cells."""
    params, adata = reference.params, target.adata
    kinds = [kind for kind in STEPS.values() if kind.is_method and kind is not ValidateStep]
    steps = [kind.from_params(params) for kind in kinds if kind.name in reference.stored.steps]
    target.check_columns(copied_to_obs(*steps))
    names = reference.names_in(
        expression, [params["goi"], *reference.stored.table("partners")["partner"]], gene_symbols
    )
    relation = Relation(
        names[params["goi"]],
        params["covariates"],
        params["direction"],
        depth_key,
        params["expressed_only"],
        params["min_donor_cells"],
    )
    matches, fits = _match(reference, load_runs(reference.stored, kinds), expression, population, names)
    raise_if_all_stopped(fits)
    measures = Measures(expression, population, depth_key)
    for subset, match in matches.items():
        fits[subset] = measures.added_to(fits[subset], relation.goi, population.subsets[subset])
        if fits[subset].value_kind == COUNTS:  # which no choice of scale would mend
            check_sample(expression)
        if step.scale != "rank" and expression.check_values:
            check_same_units(fits[subset], match.run[Fit])
        if step.scale is None:
            check_like_depth(fits[subset], match.run[Fit], f" in {subset!r}" if population.groupby else "")
    covariates = {
        subset: _read_covariates(adata, match.run[Fit], population.cells[population.subsets[subset]])
        for subset, match in matches.items()
    }

    sampled = sample_subsets({subset: population.subsets[subset] for subset in matches}, step.seed)
    test = RelationTest(expression, population, relation, sampled, step.seed)
    rows, results = {subset: np.empty(0, int) for subset in fits}, dict[str, list[Result]]()
    for subset, x, y, warnings in list(_read(expression, population, relation, matches, test.tapped)):
        at, match = population.subsets[subset], matches[subset]
        cells = SubsetCells(x, y, population.donors_at(at), covariates[subset])
        keep, fits[subset] = choose_cells(cells, replace(fits[subset], warnings=warnings), population, relation)
        at, cells = (at, cells) if keep.all() else (at[keep], cells.take(keep))
        try:
            frozen = _place(cells, match, reference, adata.obs_names[population.cells[at]], step)
        except AnalysisError as error:
            fits[subset] = replace(fits[subset], status=error.status)
            continue
        fit, *later = frozen.label(steps, cells).results.values()
        assert isinstance(fit, Fit)
        found = _beside_reference(test(at, cells, match.partners), fit, frozen, reference, match.level)
        found = replace(found, x_observed=cells.x, y_observed=cells.y) if step.scale == "rank" else found
        rows[subset], results[subset] = population.cells[at], [fit.with_input(fits[subset]), *later, found]
    raise_if_all_stopped(fits)

    shared = {match.partners for match in matches.values()}
    own: dict[str, Any] = asdict(relation) | expression.params | population.params | {"screen": None}
    own["partners"] = list(*shared) if len(shared) == 1 else None
    settings = [reference.settings_of(each.name) | (own if each is steps[0] else {}) for each in steps]
    settings.append(step.params | {"scale": step.scale or "absolute"})
    for subset in fits.keys() - results.keys():
        results[subset] = [fits[subset], *(each.writes(status=fits[subset].status) for each in (*steps[1:], step))]
    done = [
        Done(each.name, settings[place], {subset: results[subset][place] for subset in fits})
        for place, each in enumerate((*steps, step))
    ]
    unused = reference.unused_levels([match.level for match in matches.values()])
    analysed = np.sort(np.concatenate(list(rows.values())))
    return store(
        target,
        done,
        rows=rows,
        population=replace(population, warnings=population.warnings + unused),
        donor_labels=population.donor_labels,
        checksums={"covariates": checksum.of_columns(adata, relation.covariates, "covariates", analysed)},
    )


def _match(
    reference: Reference,
    runs: Mapping[str, Run],
    expression: Expression,
    population: Population,
    names: Mapping[str, str],
) -> tuple[dict[str, _Match], dict[str, Fit]]:
    """Find each subset's level and genes. Returns those that have them, and what is known of every subset."""
    matches, fits, goi = {}, {}, reference.params["goi"]
    known = {*expression.labels, *expression.names, *expression.adata.obs.columns}
    for subset in population.subsets:
        try:
            level = reference.level_for(subset, population)
            partners = runs[level][Fit].partners["partner"].tolist()
            if missing := [names[gene] for gene in (goi, *partners) if names[gene] not in known]:
                shared = [gene for gene in partners if names[gene] in known]
                message = explain_missing(expression, missing, is_all=len(missing) > len(partners))
                if shared and names[goi] in known:
                    message += (
                        " Without all partners, the composites are not comparable. Analyse the reference again on "
                        f"those that are here: `{reference.call(shared, level)}`."
                    )
                raise AnalysisError(message)
        except AnalysisError as error:
            fits[subset] = Fit(status=error.status)
            continue
        matches[subset] = match = _Match(level, runs[level], tuple(names[gene] for gene in partners))
        fits[subset] = Fit(partner_rule="reference", partners={"partner": np.array(match.partners, object)})
    return matches, fits


def _read(
    expression: Expression,
    population: Population,
    relation: Relation,
    matches: Mapping[str, _Match],
    tapped: Tapped | None,
) -> Iterator[tuple[str, Floats, Floats, tuple[Warning, ...]]]:
    """Yield each subset's GOI and composite, from one pass. Subsets with the same partners are read together."""
    sets = list(dict.fromkeys(match.partners for match in matches.values()))
    codes = np.full(population.cells.size, -1)
    for subset, match in matches.items():
        codes[population.subsets[subset]] = sets.index(match.partners)
    genes = [np.setdiff1d(expression.locate([relation.goi, *own], "reference"), IN_OBS) for own in sets]
    narrowed: Sequence[Matrix | None] = [None] * len(sets)
    if tapped is not None:
        matrix = tapped.take_cells(population.cells[codes >= 0])
        narrowed = gather(matrix, codes[codes >= 0], genes, np.float64) if sets[1:] else [matrix.take_genes(genes[0])]
    x, y, warnings = np.empty(codes.size), np.empty(codes.size), []
    for code, (partners, own) in enumerate(zip(sets, narrowed, strict=True)):
        x[codes == code], y[codes == code], found = relation.read(
            expression, list(partners), population.cells[codes == code], own
        )
        warnings.append(found)
    for subset in matches:
        at = population.subsets[subset]
        yield subset, x[at], y[at], warnings[codes[at[0]]]


def _read_covariates(adata: AnnData, fit: Fit, cells: Ints) -> Covariates | None:
    """Read the reference's covariates, as it read them."""
    if not (model := fit.covariate_model):
        return None
    names = list(dict.fromkeys(model["column"]))
    if lacking := [name for name in names if name not in adata.obs.columns]:
        raise InputError(
            f"The reference was adjusted for {listing(lacking)}, which `.obs` does not have. Add that, or analyse the "
            f"reference again without it in {arg('covariates')}."
        )
    numbers = {name for name, level in zip(model["column"], model["level"], strict=True) if not isinstance(level, str)}
    covariates = read_covariates(adata, names, cells, numbers)
    if np.isnan(effects := _effects(model, covariates)).any():
        unknown = [term for term, effect in zip(covariates.terms, effects, strict=True) if np.isnan(effect)]
        name = unknown[0].column
        own = "numbers" if name in numbers else listing(model["level"][model["column"] == name])
        levels = listing(term.level for term in unknown if term.column == name)
        raise InputError(
            f"The reference was adjusted for {name!r}, and knows no effect of {levels}: it had {own}. Recode those "
            f"cells, leave them out with {arg('mask_obs')}, or analyse the reference again without {name!r} in "
            f"{arg('covariates')}."
        )
    if "low" in model:  # not every result of format 2 has the ranges
        _check_ranges(model, covariates)
    return covariates


def _check_ranges(model: Table, covariates: Covariates) -> None:
    """Refuse numbers that are typically further from the reference's range than it is wide, as in another unit."""
    for at in (at for at, term in enumerate(covariates.terms) if term.level is None):
        name, median = covariates.terms[at].column, np.median(covariates.matrix[:, [at]].toarray())
        low, high = (model[end][model["column"] == name][0] for end in ("low", "high"))
        if not 2 * low - high <= median <= 2 * high - low:
            raise InputError(
                f"The reference was adjusted for {name!r} between {low:.4g} and {high:.4g}, and its median here is "
                f"{median:.4g}. Give it in the same unit, or analyse the reference again without it in "
                f"{arg('covariates')}."
            )


def _effects(model: Table, covariates: Covariates) -> Floats:
    """Return the reference's effect of each term, or NaN."""

    def identity(level: object) -> str | None:
        return identities([level])[0] if isinstance(level, str) else None

    known = dict(zip(zip(model["column"], map(identity, model["level"]), strict=True), model["effect"], strict=True))
    return np.array([known.get((term.column, identity(term.level)), np.nan) for term in covariates.terms])


def _place(cells: SubsetCells, match: _Match, reference: Reference, names: Any, step: ProjectStep) -> Frozen:
    """Put the cells on the reference's scale."""
    if cells.x.size < (needed := _MIN_RANKED if step.scale == "rank" else 1):
        raise AnalysisError(
            f"there are {cells.x.size} cells to project, and {arg('scale', step.scale)} needs {needed}."
        )
    x, y, own = cells.x, cells.y, match.run
    if cells.covariates:
        model = own[Fit].covariate_model
        y = y - (cells.covariates.matrix @ _effects(model, cells.covariates) - model["effect"] @ model["mean"])
    if step.scale == "rank":
        x = match_detected(x, own.cells.x, np.sign(x), np.sign(own.cells.x))
        y = match_detected(y, own.y, np.sign(cells.y), np.sign(own.cells.y))
    own_names = reference.adata.obs_names[reference.stored.rows[match.level]]
    return Frozen(own, Places.of(x, own.cells.x), Places.of(y, own.y), names, own_names)


def _beside_reference(found: Replication, fit: Fit, frozen: Frozen, reference: Reference, level: str) -> Replication:
    """Add how well the curve does on both sides, and enough of the reference's cells to draw."""
    own, beyond = frozen.run[Fit], int(np.count_nonzero(frozen.x_in_range != fit.x))
    drawn = np.unique(np.linspace(0, own.x.size - 1, _DRAWN_CELLS).astype(int))
    cells = {"x": own.x[drawn], "y": own.y[drawn]}
    if "ip_side" in reference.stored.cell_values:
        cells["side"] = reference.stored.values("ip_side")[reference.stored.rows[level][drawn]]
    message = (
        f"In {beyond:,} of {fit.x.size:,} cells the GOI is beyond the reference's range, where the curve is held at "
        f"its end. If the data are of another assay, pass {arg('scale', 'rank')}."
    )
    return replace(
        found,
        replication_de=fit.de,
        reference_de=own.de_pop,
        reference_n_cells=own.x.size,
        reference_n_donors=int(own.n_donors),
        n_beyond_range=beyond,
        reference_cells=cells,
        warnings=found.warnings + ((CepipWarning(message),) if beyond > _NOTABLY_BEYOND * fit.x.size else ()),
    )
