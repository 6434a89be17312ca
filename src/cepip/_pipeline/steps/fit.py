"""The main model: curve, EP and TREP."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..._core.arrays import Bools, Floats, Ints
from ..._core.covariates import Covariates, Term, column_means
from ..._core.cut import Cut
from ..._core.smooth.explanatory import CurveModel, share_explained
from ..._core.smooth.settings import Smoothing
from ..._core.smooth.spline import Cubics
from ..._core.tables import Table
from ..._runtime.errors import AnalysisError, arg
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step

if TYPE_CHECKING:
    from ..frozen import Frozen

MIN_CELLS = 10


@dataclass(frozen=True, kw_only=True)
class Fit(Result):
    """The curve and its cells, and the input that they came from."""

    x: Floats = stored_in("cells")
    y: Floats = stored_in("cells")
    fitted: Floats = stored_in("cells")
    ep: Floats = stored_in("obs")
    trep: Bools = stored_in("obs")
    donor: Ints | None = stored_in("cells")
    y_unadjusted: Floats | None = stored_in("cells")
    n_cells: int = stored_in("summary")
    n_donors: int = stored_in("summary")
    k: int = stored_in("summary")
    de: float = stored_in("summary")
    de_pop: float = stored_in("summary")
    n_trep: int = stored_in("summary")
    edf: float = stored_in("summary")
    partner_rule: str = stored_in("summary")
    y_mean: float = stored_in("model")
    trep_cut: float = stored_in("model")
    trep_tied_share: float = stored_in("model")
    value_kind: str = stored_in("model")
    log_base: float = stored_in("model")
    target_sum: float = stored_in("model")
    count_value: float = stored_in("model")
    median_depth: float = stored_in("model")
    partners: Table = stored_in("tables")
    donors: Table = stored_in("tables")
    ranking: Table = stored_in("tables")
    screen: Table = stored_in("tables")
    prss: Table = stored_in("tables")
    curve: Table = stored_in("tables")
    spline: Table = stored_in("tables")
    covariate_effects: Table = stored_in("tables")
    covariate_model: Table = stored_in("tables")

    @property
    def model(self) -> CurveModel:
        """What labels cells by this fit."""
        return CurveModel(Cubics.from_table(self.spline), self.y_mean, Cut(self.trep_cut, self.trep_tied_share))

    def with_input(self, about: "Fit") -> "Fit":
        """Add what was known before the fit."""
        known = {name: value for name in about.places() if (value := getattr(about, name)) is not None}
        return replace(self, warnings=about.warnings + self.warnings, **known)

    def adjustment(self) -> str:
        """Say how any covariates were read."""
        terms = self.covariate_model or {"column": [], "level": []}
        readings = {
            f"{column} (as {'categories' if isinstance(level, str) else 'a number, by a straight line'})": None
            for column, level in zip(terms["column"], terms["level"], strict=True)
        }
        return f" That is after adjusting for {', '.join(readings)}." if readings else ""

    def describe(self, goi: str) -> str:
        partners = list(self.partners["partner"])
        names = (
            ", ".join(partners) if len(partners) <= 20 else f"{', '.join(partners[:10])} and {len(partners) - 10} more"
        )
        donors = f" from {self.n_donors:.0f} donors" if self.n_donors else ""
        return (
            f"In {self.n_cells:,.0f} cells{donors}, {goi} explains {self.de:.0%} of the variation in "
            f"{'the mean of ' if len(partners) > 1 else ''}{names}.{self.adjustment()}"
        )


@dataclass(frozen=True)
class FitStep(Smoothing, Step):
    """`tl.fit`."""

    name, writes, is_method, getters = "fit", Fit, True, ("prss",)
    section, title = "relation", "The fit"
    figures = (
        Figure(10, "overview", "The whole method, from the curve to the final Module.", section="diagnostics"),
        Figure(12, "prss", "The choice of the curve's flexibility.", section="diagnostics"),
        Figure(
            13,
            "fit",
            "The partners' mean against the gene of interest, with a point for each cell, and the curve of them all. "
            "Any dashed lines mark the inflection point (IP), which splits the states.",
        ),
    )

    def __call__(self, run: Run, n_threads: int) -> Fit:
        x, covariates = run.cells.x, run.cells.covariates
        if x.size < MIN_CELLS:
            raise AnalysisError(f"There are {x.size} cells to analyse, and the fit needs {MIN_CELLS}.")
        design = covariates.standardised() if covariates else None
        if design and x.std() > 0:
            r = design.matrix.T @ (x - x.mean()) / x.std(ddof=1) / (x.size - 1)
            if copies := [design.names[at] for at in np.flatnonzero(np.abs(r) > 1 - 1e-9)]:
                raise AnalysisError(f"The covariate {copies[0]!r} repeats the GOI. Remove it from {arg('covariates')}.")
        fit = self.fit(x, run.cells.y, run.donors, self.k, design.matrix if design else None)
        if fit.de_pop > 1 - 1e-10:
            raise AnalysisError("The composite is an exact function of the GOI. Choose partners other than the GOI.")
        run.y, search = fit.y, fit.curve.search
        fitted, ep, trep = fit.labels
        result = Fit(
            x=x,
            y=fit.y,
            fitted=fitted,
            ep=ep,
            trep=trep,
            donor=run.cells.donors,
            n_cells=x.size,
            n_donors=run.donors.count,
            k=fit.curve.k,
            de=fit.de,
            de_pop=fit.de_pop,
            n_trep=int(trep.sum()),
            edf=fit.curve.edf,
            y_mean=fit.model.y_mean,
            trep_cut=fit.model.cut.value,
            trep_tied_share=fit.model.cut.tied_share,
            prss=search | {"de": 1 - search["rss"] / fit.null_rss, "selected": search["k"] == fit.curve.k},
            curve=fit.curve.tabulate(x),
            spline=fit.model.cubics.to_table(),
        )
        if covariates is None or design is None:
            return result
        effects = fit.curve.covariate_effects / design.scales
        readings = np.array(["number" if term.level is None else "category" for term in design.terms], object)
        return replace(
            result,
            y_unadjusted=run.cells.y,
            covariate_effects={"term": np.array(design.names, object), "effect": effects, "read_as": readings},
            covariate_model=_covariate_model(covariates, dict(zip(design.terms, effects, strict=True))),
        )

    def project(self, frozen: "Frozen", run: Run) -> Fit:
        learned = frozen.run[Fit]
        fitted, ep, _ = learned.model.label(frozen.x_in_range, run.y)
        trep, de = (
            frozen.select(learned.model.cut, ep, learned.trep),
            share_explained(run.y, fitted, run.donors.weights),
        )
        return replace(
            learned,
            x=run.cells.x,
            y=run.y,
            fitted=fitted,
            ep=ep,
            trep=trep,
            donor=run.cells.donors,
            y_unadjusted=run.cells.y if run.cells.covariates else None,
            n_donors=run.donors.count,
            de=de,
            de_pop=de,
            n_trep=int(trep.sum()),
            # These would name the reference's donors, and genes that were never screened here.
            donors=None,  # type: ignore[arg-type]
            ranking=None,  # type: ignore[arg-type]
            screen=None,  # type: ignore[arg-type]
        )


def _covariate_model(covariates: Covariates, effects: dict[Term, float]) -> Table:
    """List every term that occurs, reference levels too. The fit takes Σ effect × (value − mean) out of y."""
    means = column_means(covariates.matrix)
    known = [at for at, term in enumerate(covariates.terms) if term.level is None or means[at] > 0]
    terms = [covariates.terms[at] for at in known]
    return {
        "column": np.array([term.column for term in terms], object),
        "level": np.array([term.level for term in terms], object),
        "mean": means[known],
        "low": covariates.matrix.min(axis=0).toarray()[known],
        "high": covariates.matrix.max(axis=0).toarray()[known],
        "effect": np.array([effects.get(term, 0.0) for term in terms]),
    }
