"""How a state differs with the variables of donors or samples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from ..._core.arrays import Floats
from ..._core.compare.design import Tested
from ..._core.compare.model import Effect
from ..._core.ranks.order import adjust_fdr
from ..._core.tables import Table, stack
from ..._read.donor_variables import Baseline, DonorTable, reference_param, references_of
from ..._read.levels import are_no_donors, as_missing
from ..._runtime.errors import OK, AnalysisError, CepipWarning, InputError, arg, counted
from ..._store.donors import DonorValues
from ..._store.schema import MEAN, UNITS, Result, stored_in
from ..._store.stored import Stored
from ..count_traits import CountTraits, SubsetCounts
from ..inherited import CountsLayer, inherited_log_depth, inherited_molecules
from ..samples import Samples, are_stray, check_of_samples, sort_into_samples
from ..step import Figure, Run, Step, unstored
from ..traits import Compared, Fitted, State, Subset, Traits, traits_of
from .fit import MIN_CELLS, Fit, FitStep
from .inflection import InflectionStep

if TYPE_CHECKING:
    from ..analysis import Analysis

T = TypeVar("T")

_MAX_CURVES = 10
_MAX_DESCRIBED = 8


@dataclass(frozen=True, kw_only=True)
class Comparisons(Result):
    """A row for each variable, pair of levels and trait; the samples' values; and each condition's curve."""

    compare: Table = stored_in("tables")
    compare_samples: Table | None = stored_in("tables")
    compare_curves: Table | None = stored_in("tables")
    compare_no_coupling: str | None = stored_in("summary")

    def describe(self, goi: str) -> str:
        rows = pd.DataFrame(self.compare).dropna(subset="pval").sort_values("pval", kind="stable")
        if rows.empty:
            return f"Nothing could be tested: {self.compare['status'][0]}"
        owners = {"level": "the composite"}  # which is negated for a falling relation
        found = [
            f"{row.get('program', owners.get(row['trait'], goi))}'s {row['trait']} {row['estimate']:+.3g} "
            + f"({row['unit']}) "
            + (f"in {row['level']} against {row['reference']}" if row["level"] else f"per unit of {row['variable']}")
            + f", FDR {row['pval_adj']:.2g}"
            for row in rows[(rows["pval_adj"] < 0.05) & ~rows["could_be_ambient"]].to_dict("records")
        ]
        if len(found) > _MAX_DESCRIBED:
            found[_MAX_DESCRIBED:] = [f"and {len(found) - _MAX_DESCRIBED} more"]
        return f"Differences at an FDR below 0.05, of {len(rows)} tested: {'; '.join(found) or 'none'}."


@dataclass(frozen=True)
class CompareStep(Step):
    """`tl.compare`."""

    name, writes, needs, getters = "compare", Comparisons, (FitStep,), ("compare",)
    follows = (InflectionStep,)
    section, title = "conditions", "The comparison of conditions"
    figures = (Figure(24, "compare", "Each donor's values by the first variable that was compared."),)
    variables: Sequence[str]
    reference: Baseline = None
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
        return super().params | {"reference": reference_param(self.reference), "equal_depth_by": "thinning"}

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
                state = State(run.y, [relation.goi, *run[Fit].partners["partner"]])
                fitted = Fitted(run, relation.sign, stored.params.get("ip_axis", "y"), stored.params["expressed_only"])
                subsets[name] = Subset(stored.rows[name], run.cells.donors, [state], fitted)
        found = self.compare(stored, subsets, values)
        return analysis.each(self, lambda name, _: found[name])

    def compare(self, stored: Stored, subsets: Mapping[str, Subset], values: DonorValues) -> dict[str, Comparisons]:
        """Test the states of some subsets."""
        self._check_design(stored)
        if not subsets:
            return {}
        columns, warnings = self._read_columns(list(subsets.values()), values)
        references = references_of({name: columns[name] for name in self.variables}, self.reference)
        subset_cells = [subset.cells for subset in subsets.values()]
        molecules, no_counts = self._unless_it_cannot_be(
            lambda: inherited_molecules(stored, subset_cells, self.counts_layer, self.depth_key, self.check_values)
        )
        cells = np.sort(np.concatenate(subset_cells))
        log_depth = np.log(molecules.depth) if molecules else inherited_log_depth(stored, cells, self.depth_key)
        if log_depth is None and self.adjust_depth:
            message = "The cells' depth is unknown, so a difference may be one of depth. Name their total counts as "
            warnings += (CepipWarning(f"{message}{arg('depth_key')}, or pass {arg('adjust_depth', False)}."),)
        results, start = {}, 0
        for name, subset in subsets.items():
            own = {variable: column.iloc[start : start + subset.cells.size] for variable, column in columns.items()}
            start, counts, no_coupling = start + subset.cells.size, None, no_counts
            if molecules is not None:
                counts, no_coupling = self._unless_it_cannot_be(partial(SubsetCounts.open, molecules, subset))
            if counts is not None:
                no_coupling = counts.why_no_coupling
            depth = None if log_depth is None else log_depth[subset.cells]
            result = self._compare_subset(subset, own, references, depth, counts, None if counts else no_coupling)
            results[name] = replace(result, compare_no_coupling=no_coupling, warnings=warnings + result.warnings)
        return results

    def _unless_it_cannot_be(self, find: Callable[[], T]) -> tuple[T | None, str | None]:
        """Return what has to do with counts, or why there is none. If the user named them, that is an error."""
        try:
            with CountsLayer().in_use():
                return find(), None
        except InputError as error:
            if self.counts_layer is not None:
                raise
            return None, str(error)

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

    def _read_columns(
        self, subsets: list[Subset], values: DonorValues
    ) -> tuple[dict[str, pd.Series], tuple[Warning, ...]]:
        """Return the variables and covariates of one subset's cells after the other's. Stray labels are missing."""
        cells, donors = (np.concatenate([getattr(own, part) for own in subsets]) for part in ("cells", "donors"))
        columns, warnings = {}, list(values.warnings)
        is_no_donor = are_no_donors(values.donors)[donors]  # earlier releases kept such cells
        for argument, names in (("covariates", self.covariates), ("variables", self.variables)):
            for name in names:
                column = values.by_cell(name, argument, cells, donors)
                check_of_samples(column, donors, name, argument)
                if (is_stray := are_stray(column, donors)).any():
                    said = f"In {counted(is_stray.sum(), 'stray cell')}, {name!r} differs from the rest of the donor"
                    warnings.append(CepipWarning(f"{said}. It is taken as missing there."))
                columns[name] = as_missing(column, is_stray | is_no_donor)
        return columns, tuple(dict.fromkeys(warnings))

    def _compare_subset(
        self,
        subset: Subset,
        columns: Mapping[str, pd.Series],
        references: Mapping[str, str],
        log_depth: Floats | None,
        counts: SubsetCounts | None,
        why_no_counts: str | None,
    ) -> Comparisons:
        rows, points, curves, warnings = list[Table](), list[Table](), list[Table](), list[Warning]()
        for name in self.variables:
            others = {other: columns[other] for other in self.covariates if other != name}
            try:
                samples = sort_into_samples(name, columns[name], references.get(name), others, subset.donors)
            except AnalysisError as error:
                rows += _untested_rows(subset, name, counts, str(error))
                continue
            traits = Traits(subset, samples, log_depth, self.adjust_depth, why_no_counts)
            if counts is not None and log_depth is not None:
                traits = CountTraits(subset, samples, log_depth, self.adjust_depth, None, counts)
            for state, found in traits.of_states():
                for compared in found:
                    head = _head(state, name, compared.trait)
                    rows += [head | row for row in _rows(compared, samples.design.pair_names, traits.depth_ratios)]
                    if compared.measured is not None:
                        points.append({**head, **_describe_samples(samples), "value": compared.measured.value})
            curves += _curves(subset.fitted.run, samples) if subset.fitted else []
            warnings += traits.warnings
        table = stack(rows)
        table["pval_adj"] = adjust_fdr(table["pval"])
        return Comparisons(
            compare=table,
            compare_samples=stack(points) if points else None,
            compare_curves=stack(curves) if curves else None,
            warnings=(*warnings, *_untested_warnings(table)),
        )


def _head(state: State, variable: str, trait: str) -> dict[str, Any]:
    return ({} if state.program is None else {"program": state.program}) | {"variable": variable, "trait": trait}


def _rows(compared: Compared, pairs: list[tuple[str, str]], depth_ratios: list[float]) -> Iterator[dict[str, Any]]:
    for at, ((level, reference), test) in enumerate(zip(pairs, compared.tests, strict=True)):
        plain = (compared.unadjusted or compared.tests)[at].effect
        yield {
            "level": level,
            "reference": reference,
            "unit": compared.unit,
            **test.effect._asdict(),
            "n_donors": test.n_donors,
            "n_paired": test.n_paired,
            "could_be_ambient": compared.could_be_ambient is not None and compared.could_be_ambient[at],
            "depth_ratio": depth_ratios[at],
            "depth_adjusted": compared.is_at_equal_depth,
            "estimate_unadjusted": plain.estimate,
            "pval_unadjusted": plain.pval,
            "status": test.status,
        }


def _untested_rows(subset: Subset, variable: str, counts: SubsetCounts | None, why: str) -> Iterator[Table]:
    for state in subset.states:
        for trait in traits_of(subset, has_coupling=counts is not None and not counts.why_no_coupling):
            unit = MEAN if trait == "level" and counts is None else UNITS[trait]
            [row] = _rows(Compared(trait, unit, [Tested(Effect(), 0, 0, why)]), [("", "")], [np.nan])
            yield _head(state, variable, trait) | row


def _describe_samples(samples: Samples) -> Table:
    design = samples.design
    return {
        "donor": design.donors,
        "level": "" if design.levels is None else np.array(design.levels, object)[design.conditions],
        "x": design.values,
        "n_cells": np.bincount(samples.sample),
    }


def _curves(run: Run, samples: Samples) -> Iterator[Table]:
    """Refit the curve in each level, or in each half of a number, to be drawn."""
    design = samples.design
    border = design.values[design.groups == 0].max()
    for code, name in enumerate((design.levels or [f"≤ {border:g}", f"> {border:g}"])[:_MAX_CURVES]):
        if (cells := samples.cells[design.groups[samples.sample] == code]).size >= MIN_CELLS:
            with suppress(AnalysisError):  # as where the GOI is off in one condition
                curve = run.refit(cells, int(run[Fit].k)).curve.tabulate(run.cells.x[cells])
                yield {"variable": design.variable, "level": name, "code": code, **curve}


def _untested_warnings(table: Table) -> Iterator[Warning]:
    if (skipped := np.flatnonzero(np.isnan(table["pval"]))).size:
        first = skipped[0]
        yield CepipWarning(
            f"{skipped.size} of {table['pval'].size} comparisons have no p-value; `cepip.get.compare` has each one's "
            f"status. The {table['trait'][first]} by {table['variable'][first]}: {table['status'][first]}"
        )
