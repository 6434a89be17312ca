"""From cells to donors: shares, and their association with outcomes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Floats
from .._core.errors import CepipWarning, InputError, check_choice, listing
from .._core.labels import GROUPS
from .._core.steps.associate import AssociateStep, DonorVariables
from .._core.steps.donor_shares import DonorSharesStep
from .._core.steps.run import Table, advance
from .._docs import documented
from .._read.donor_totals import Totals, read_totals
from .._read.donor_variables import DonorTable, DonorValues, code_outcome
from .._read.frames import as_names
from .._read.population import UNNAMED, expand_covariates
from ._later import LaterStep
from ._messages import log
from ._settings import params_of

_PREDICTORS = [*(f"{kind}_{group}" for kind in ("pct", "n") for group in GROUPS), "pct_module"]


@documented(
    n_total="Each donor's denominator: a mapping or Series by donor, a column of `.obs`, or a DataFrame of donors ×\n"
    "`groupby` levels. By default, all of the donor's cells in the population, those that `expressed_only` dropped\n"
    "included. A donor without a total is left out. One with a total but no cells gets shares of 0; with `groupby`\n"
    "or `mask_obs`, only if a DataFrame gives that total."
)
def donor_shares(adata: AnnData, *, n_total: Totals = None, key: str = "cepip", copy: bool = False) -> AnnData | None:
    """Count each donor's cells in the four groups. Needs :func:`cepip` with a `donor_key`.

    Returns
    -------
    `None`, or the copy. Sets the table `donor_shares` in `.uns[key]`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.donor_shares(adata)
    >>> shares = cepip.get.donor_shares(adata)[["donor", "pct_PostIP"]]
    """
    later = LaterStep("donor_shares", dict(locals()), ("donors",))
    later.donor_labels = later.stored.require_donors()
    later.stored.require_groups()
    warnings: dict[str, tuple[Warning, ...]] = dict.fromkeys(later.runs, ())
    if n_total is not None:
        totals, later.donor_labels = read_totals(later.stored, n_total, later.donor_labels)
        for subset, run in later.runs.items():
            run.tables["donors"], warnings[subset] = _with_totals(
                run.tables["donors"], totals[subset], later.donor_labels
            )
    outputs = {
        subset: {
            name: replace(output, warnings=warnings[subset])
            for name, output in advance(run, [DonorSharesStep()], n_threads=1).items()
        }
        for subset, run in later.runs.items()
    }
    return later.store(outputs, {"n_total": n_total if n_total is None or isinstance(n_total, str) else UNNAMED})


def _with_totals(counted: Table, totals: Floats, donors: pd.Index) -> tuple[Table, tuple[Warning, ...]]:
    n_cells, (has_cells, left_out) = np.zeros(totals.size), np.zeros((2, totals.size), bool)
    at = counted["donor"]
    n_cells[at], has_cells[at], left_out[at] = counted["n_cells"], True, counted["left_out"]
    if (short := totals < n_cells).any():
        raise InputError(
            f"`n_total` is below the number of analysed cells for the donors {listing(donors[short])}. "
            "Give each donor's whole number of cells."
        )
    unmatched = {
        "Donors without `n_total` are left out": has_cells & np.isnan(totals),
        "Donors with `n_total` but no cells have shares of 0": ~has_cells & (totals > 0),
    }
    found = tuple(
        CepipWarning(f"{text}: {listing(donors[which])}.") for text, which in unmatched.items() if which.any()
    )
    return {"donor": np.arange(totals.size), "n_total": totals, "left_out": left_out}, found


@documented(
    outcomes="Numeric, two-level or ordered variables of the donors. Levels are coded 0, 1, … in their order.",
    predictor="A column of :func:`cepip.get.donor_shares`.",
    covariates="Variables of the donors to adjust for. Categorical ones become indicators.",
    donor_table="A table indexed by donor, or the path of one (CSV, TSV or xlsx). Variables that it lacks are\n"
    "taken from columns of `.obs`, which must be constant within each donor.",
    min_donors="The fewest donors with complete data for an outcome to be tested.",
)
def associate(
    adata: AnnData,
    outcomes: str | Sequence[str],
    *,
    predictor: str = AssociateStep.predictor,
    covariates: str | Sequence[str] = (),
    donor_table: DonorTable = None,
    min_donors: int = AssociateStep.min_donors,
    key: str = "cepip",
    copy: bool = False,
) -> AnnData | None:
    """Regress donor outcomes on a donor share, all variables z-scored. Needs :func:`donor_shares`.

    Each outcome uses the donors with complete data for it, and is never its own covariate. The FDR is over the
    outcomes of one subset.

    Returns
    -------
    `None`, or the copy. Sets the tables `associate` and `outcomes` in `.uns[key]`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.donor_shares(adata)
    >>> cepip.tl.associate(adata, ["cognition", "diagnosis"], covariates=["age", "sex"])
    >>> cepip.get.associate(adata)["coding"].tolist()
    ['', 'control = 0, case = 1']
    """
    later = LaterStep("associate", dict(locals()), ("donor_shares",))
    check_choice("predictor", predictor, _PREDICTORS)
    outcomes, covariates = as_names(outcomes, "outcomes"), as_names(covariates, "covariates")
    if not outcomes:
        raise InputError("`outcomes` is empty. Name at least one.")
    donors = DonorValues(later.stored, donor_table)
    outputs = {}
    for subset, run in later.runs.items():
        step = later.build(AssociateStep, variables=_variables(donors, outcomes, covariates, subset))
        output = step(run, 1)
        outputs[subset] = {step.name: replace(output, warnings=donors.warnings + output.warnings)}
    return later.store(outputs, params_of(step) | {"outcomes": outcomes, "covariates": covariates})


def _variables(donors: DonorValues, outcomes: list[str], covariates: list[str], subset: str) -> DonorVariables:
    numbers, codings = {}, {}
    for name in outcomes:
        numbers[name], codings[name] = code_outcome(donors.get(name, "outcomes", subset), name)
        if codings[name]:
            log(subset, f"{name} is coded as {codings[name]}")
    values, terms = expand_covariates({name: donors.get(name, "covariates", subset) for name in covariates})
    return DonorVariables(numbers, codings, values.reshape(len(donors.donors), len(terms)), terms)
