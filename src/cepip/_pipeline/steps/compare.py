"""How a state differs with the variables of donors or samples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from ..._core.arrays import Floats, Ints
from ..._core.blocks.matrix import PANEL_ENTRIES, Matrix
from ..._core.blocks.scale import COUNTS
from ..._core.blocks.totals import gene_totals, set_means
from ..._core.compare.model import Effect
from ..._core.compare.traits import Measured, sample_couplings, sample_means
from ..._core.cscore.jackknife import sums_by_unit
from ..._core.errors import OK, AnalysisError, CepipWarning, InputError, Spelling, arg, listing, spelling
from ..._core.labels import POST_IP
from ..._core.ranks.order import adjust_fdr
from ..._core.tables import Table, stack
from ..._read.counts import find_counts, named_counts
from ..._read.depth import depth_of_counts
from ..._read.donor_variables import DonorTable, Reference, reference_param, references_of
from ..._read.expression import IN_OBS, Expression
from ..._read.kind import check_finite, check_kind
from ..._store.donors import DonorValues
from ..._store.schema import Result, stored_in
from ..._store.stored import Stored
from ..inherited import inherited_expression
from ..samples import Samples, check_of_samples, sort_into_samples
from ..step import Figure, Run, Step, unstored
from .fit import MIN_CELLS, Fit, FitStep
from .inflection import Inflection, InflectionStep

if TYPE_CHECKING:
    from ..analysis import Analysis

Trait = Literal["share", "level", "coupling"]

_MAX_CURVES = 10
_MAX_DESCRIBED = 8


@dataclass(frozen=True, kw_only=True)
class Comparisons(Result):
    """A row for each variable, level and trait; the samples' values; and each condition's curve."""

    compare: Table = stored_in("tables")
    compare_samples: Table = stored_in("tables")
    compare_curves: Table = stored_in("tables")
    compare_no_coupling: str | None = stored_in("summary")

    def describe(self, goi: str) -> str:
        rows = pd.DataFrame(self.compare).dropna(subset="pval").sort_values("pval", kind="stable")
        if rows.empty:
            return f"Nothing could be compared: {self.compare['status'][0]}"
        owners = {"level": "the composite"}  # which is negated for a falling relation
        found = [
            f"{row.get('program', owners.get(row['trait'], goi))}'s {row['trait']} "
            f"{row['estimate']:+.3g}{' points' * (row['trait'] == 'share')} "
            + (f"in {row['level']} against {row['reference']}" if row["level"] else f"per unit of {row['variable']}")
            + f" (FDR {row['pval_adj']:.2g})"
            for row in rows[rows["pval_adj"] < 0.05].to_dict("records")
        ]
        more = f"; and {len(found) - _MAX_DESCRIBED} more" * (len(found) > _MAX_DESCRIBED)
        depth = "at equal depth" if rows["depth_adjusted"].any() else "not adjusted for depth"
        lead = f"Differences at an FDR below 0.05, of {len(rows)} tested, {depth}"
        return f"{lead}: {'; '.join(found[:_MAX_DESCRIBED]) or 'none'}{more}."


@dataclass(frozen=True)
class State:
    """A fit's relation or a program, in one subset's cells."""

    level: Floats
    genes: list[str]
    """The GOI or the hub, and then its partners."""
    program: str | None = None
    is_high: Callable[[], Floats] | None = None
    sign: int = 1


@dataclass(frozen=True)
class Subset:
    """What is compared in one subset."""

    cells: Ints
    """Positions in the AnnData."""
    donors: Ints
    states: list[State]
    run: Run | None = None


@dataclass(frozen=True)
class CompareStep(Step):
    """`tl.compare`."""

    name, writes, needs, getters = "compare", Comparisons, (FitStep,), ("compare",)
    follows = (InflectionStep,)
    section, title = "conditions", "The comparison of conditions"
    figures = (Figure(24, "compare", "Each donor's values by the first variable that was compared."),)

    variables: Sequence[str]
    reference: Reference = None
    covariates: Sequence[str] = ()
    counts_layer: str | None = None
    adjust_depth: bool = True
    depth_key: str | None = None
    check_values: bool | None = None
    donor_table: DonorTable = unstored()

    def __post_init__(self) -> None:
        if not self.variables:
            raise InputError(f"{arg('variables')} is empty. Name at least one.")

    @property
    def params(self) -> dict[str, Any]:
        return super().params | {"reference": reference_param(self.reference)}

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        stored, relation = analysis.stored, analysis.relation
        values = DonorValues(stored, self.donor_table, [*self.variables, *self.covariates])
        analysis.check_not_erased(
            self.variables,
            lambda name, subset: values.by_cell(
                name, "variables", stored.rows[subset], stored.values("donor")[stored.rows[subset]]
            ),
        )
        subsets = {}
        for name, run in analysis.runs.items():
            if run[Fit].status == OK and run.cells.donors is not None:
                is_high = partial(_is_high, run) if run.get(Inflection) else None
                state = State(run.y, [relation.goi, *run[Fit].partners["partner"]], None, is_high, relation.sign)
                subsets[name] = Subset(stored.rows[name], run.cells.donors, [state], run)
        found = self.compare(stored, subsets, values, analysis.log_depth(self.depth_key) if self.adjust_depth else None)
        return analysis.each(self, lambda name, _: found[name])

    def compare(
        self, stored: Stored, subsets: Mapping[str, Subset], values: DonorValues, log_depth: Floats | None
    ) -> dict[str, Comparisons]:
        """Test the states of some subsets. `log_depth` is of all cells."""
        self._check_design(stored)
        if not subsets:
            return {}
        cells, donors = (
            np.concatenate([getattr(own, part) for own in subsets.values()]) for part in ("cells", "donors")
        )
        columns = {}
        for argument, names in (("covariates", self.covariates), ("variables", self.variables)):
            for name in names:
                columns[name] = values.by_cell(name, argument, cells, donors)
                check_of_samples(columns[name], donors, name, argument)
        references = references_of({name: columns[name] for name in self.variables}, self.reference)
        counts, no_coupling, results, start = None, None, {}, 0
        try:
            counts = self._open_counts(stored, list(subsets.values()))
        except InputError as error:
            if self.counts_layer is not None:
                raise
            no_coupling = str(error)
        for name, subset in subsets.items():
            own = {name: column.iloc[start : start + subset.cells.size] for name, column in columns.items()}
            depth, start = None if log_depth is None else log_depth[subset.cells], start + subset.cells.size
            result = self._compare_subset(subset, own, references, depth, counts)
            results[name] = replace(result, compare_no_coupling=no_coupling, warnings=values.warnings + result.warnings)
        return results

    def _check_design(self, stored: Stored) -> None:
        if (groupby := stored.params["groupby"]) in self.variables:
            raise InputError(
                f"Each level of {groupby!r} was analysed on its own, with its own genes or threshold, which erases the "
                f"difference. Rerun `cepip.tl.{'cepip' if stored.kind == 'fit' else stored.kind}` without "
                f"{arg('groupby', groupby)}."
            )
        if (donor_key := stored.params["donor_key"]) in [*self.variables, *self.covariates]:
            raise InputError(
                f"{donor_key!r} names the donors, which are the replicates, and are paired without being asked. "
                f"Remove it from {arg('variables')} and {arg('covariates')}."
            )

    def _open_counts(self, stored: Stored, subsets: list[Subset]) -> "_Counts":
        adata, params = stored.adata, stored.params
        if params.get("expressed_only"):
            raise InputError(f"It needs the cells in which the GOI is 0, and {arg('expressed_only')} left them out.")
        levels = [subset.cells for subset in subsets]
        cells = np.sort(np.concatenate(levels))
        source = replace(inherited_expression(stored, check_values=self.check_values), cells=cells, levels=levels)
        with CountsLayer().in_use():
            expression = named_counts(source, self.counts_layer) if self.counts_layer else find_counts(source)
        if expression is None:
            raise InputError(f"It needs the counts, and none were found. Name their layer as {arg('counts_layer')}.")
        depth = np.zeros(adata.n_obs)
        with CountsLayer().in_use():
            depth[cells] = depth_of_counts(expression, cells, self.depth_key or params.get("depth_key"))
        names = [name for subset in subsets for state in subset.states for name in state.genes]
        names = list(dict.fromkeys(names))
        if IN_OBS in (genes := expression.locate(names, "counts_layer")):
            raise InputError(f"Coupling is of genes, and {listing(np.array(names)[genes == IN_OBS])} is a column.")
        genes = np.sort(genes)
        matrix = expression.matrix.take_cells(cells).take_genes(genes)
        return _Counts(expression, depth, matrix.held(PANEL_ENTRIES) if matrix.is_by_cells else matrix, cells, genes)

    def _compare_subset(
        self,
        subset: Subset,
        columns: Mapping[str, pd.Series],
        references: Mapping[str, str],
        log_depth: Floats | None,
        counts: "_Counts | None",
    ) -> Comparisons:
        sorted_by: dict[str, Samples | AnalysisError] = {}
        for name in self.variables:
            others = {other: columns[other] for other in self.covariates if other != name}
            try:
                sorted_by[name] = sort_into_samples(
                    name, columns[name], references.get(name), others, subset.donors, log_depth
                )
            except AnalysisError as error:
                sorted_by[name] = error
        rows: list[Table] = []
        points: list[Table] = []
        for state, trait, measure in _traits(subset, counts):
            for name, samples in sorted_by.items():
                head = ({} if state.program is None else {"program": state.program}) | {
                    "variable": name,
                    "trait": trait,
                }
                try:
                    if isinstance(samples, AnalysisError):
                        raise samples
                    measured = measure(samples)
                except AnalysisError as error:
                    rows.append(head | _untested(error))
                    continue
                # Coupling is free of depth by construction, so adjusting it would only cost power.
                rows += [{**head, **row} for row in samples.design.test(measured, adjust_depth=trait != "coupling")]
                points.append({**head, **_describe_samples(samples), "value": measured.value})
        table = stack(rows)
        table["pval_adj"] = adjust_fdr(table["pval"])
        tested = {name: samples for name, samples in sorted_by.items() if isinstance(samples, Samples)}
        curves = [curve for samples in tested.values() for curve in _curves(subset.run, samples)] if subset.run else []
        return Comparisons(
            compare=table,
            compare_samples=stack(points) if points else None,  # type: ignore[arg-type]
            compare_curves=stack(curves) if curves else None,  # type: ignore[arg-type]
            warnings=tuple(_warnings(table, tested, subset.cells.size)),
        )


class CountsLayer(Spelling):
    """Has the shared checks of counts name the arguments that this tool has."""

    def __init__(self) -> None:
        self._outer = spelling.get()

    def argument(self, name: str, value: object) -> str:
        if name == "layer":
            return self._outer.argument("counts_layer", "X" if value is None else value)
        return self._outer.argument(name, value) + " in the analysis that is compared" * (name == "mask_obs")


@dataclass(frozen=True)
class _Counts:
    """The counts, and the depth of all cells."""

    expression: Expression
    depth: Floats
    matrix: Matrix
    """Of `cells` and `genes`: those of all the subsets, which so share a pass."""
    cells: Ints
    genes: Ints

    def pairs(self, subset: Subset) -> Iterator[Floats]:
        """Yield for each state cells × 2: the GOI's counts, and the sum of its partners'. States share passes."""
        expression, sets = self.expression, []
        for state in subset.states:
            genes = expression.locate(state.genes, "counts_layer")
            sets += np.split(np.searchsorted(self.genes, genes), [1])
        matrix, genes = (
            self.matrix.take_cells(np.searchsorted(self.cells, subset.cells)),
            np.unique(np.concatenate(sets)),
        )
        totals = gene_totals(matrix.take_genes(genes))
        with CountsLayer().in_use():
            check_finite(expression, self.genes[genes[~totals.is_finite]])
            check_kind(expression, totals.scale, COUNTS)
        means = (mean for batch in set_means(matrix, sets) for mean in batch)
        sums = (mean * own.size for mean, own in zip(means, sets, strict=True))
        return (np.column_stack([first, next(sums)]) for first in sums)


def _traits(subset: Subset, counts: _Counts | None) -> Iterator[tuple[State, Trait, Callable[[Samples], Measured]]]:
    """Yield what can be measured of each state, and how."""
    pairs = counts and counts.pairs(subset)
    for state in subset.states:
        if state.is_high is not None:
            yield state, "share", partial(_share, state.is_high)
        yield state, "level", partial(_mean, state.level)
        if counts and pairs:
            yield state, "coupling", partial(_coupling, next(pairs), counts.depth[subset.cells], state.sign)


def _is_high(run: Run) -> Floats:
    if (ip := run[Inflection]).status != OK:
        raise AnalysisError(ip.status.message)
    return 1.0 * (ip.ip_side == POST_IP)


def _share(is_high: Callable[[], Floats], samples: Samples) -> Measured:
    return _mean(100 * is_high(), samples)


def _mean(values: Floats, samples: Samples) -> Measured:
    return sample_means(values[samples.cells], samples.sample)


def _coupling(pair: Floats, depth: Floats, sign: int, samples: Samples) -> Measured:
    is_read, design = depth[samples.cells] > 0, samples.design
    cells = samples.cells[is_read]
    sums = sums_by_unit(pair[cells], depth[cells], samples.sample[is_read], design.donors.size)
    value, noise = sample_couplings(sums, design.conditions)
    flat = [
        repr(level)
        for code, level in enumerate(design.levels or [""])
        if np.isnan(value[design.conditions == code]).all()
    ]
    if np.unique(design.conditions[np.isfinite(value)]).size < (2 if design.levels else 1):
        where = f" in {', '.join(flat)}" if design.levels else ""
        raise AnalysisError(f"the gene or its partners do not vary beyond counting noise{where}.")
    return Measured(sign * value, noise)


def _untested(error: AnalysisError) -> dict[str, Any]:
    counts = {"n_donors": 0, "n_paired": 0, "depth_adjusted": False}
    return {
        "level": "",
        "reference": "",
        **Effect()._asdict(),
        **counts,
        "estimate_unadjusted": np.nan,
        "pval_unadjusted": np.nan,
        "status": str(error),
    }


def _describe_samples(samples: Samples) -> Table:
    design = samples.design
    return {
        "donor": design.donors,
        "level": "" if design.levels is None else np.array(design.levels, object)[design.conditions],
        "x": design.values,
        "n_cells": np.bincount(samples.sample),
    }


def _curves(run: Run, samples: Samples) -> Iterator[Table]:
    """Refit the curve in each level, or on each side of a number's median, to be drawn."""
    design = samples.design
    codes, names = design.conditions, design.levels
    if names is None:
        median = np.median(design.values)
        codes, names = (design.values > median).astype(np.int64), [f"≤ {median:g}", f"> {median:g}"]
    for code, name in enumerate(names[:_MAX_CURVES]):
        if (cells := samples.cells[codes[samples.sample] == code]).size >= MIN_CELLS:
            with suppress(AnalysisError):  # as where the GOI is off in one condition
                curve = run.refit(cells, int(run[Fit].k)).curve.tabulate(run.cells.x[cells])
                yield {"variable": design.variable, "level": name, "code": code, **curve}


def _warnings(table: Table, tested: Mapping[str, Samples], n_cells: int) -> Iterator[Warning]:
    for name, samples in tested.items():
        if n_lacking := n_cells - samples.cells.size:
            yield CepipWarning(f"{n_lacking:,} cells without a value of {name!r} or of a covariate are left out.")
    if (skipped := np.flatnonzero(np.isnan(table["pval"]))).size:
        first = skipped[0]
        yield CepipWarning(
            f"{skipped.size} of {table['pval'].size} comparisons were not tested; `cepip.get.compare` has each one's "
            f"status. The {table['trait'][first]} by {table['variable'][first]}: {table['status'][first]}"
        )
