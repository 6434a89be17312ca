"""From cells to donors: shares, and their association with outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Floats
from .._core.errors import CepipWarning, InputError, check_choice, listing
from .._core.labels import GROUPS
from .._core.steps.associate import AssociateStep, DonorVariables
from .._core.steps.donor_shares import DonorSharesStep
from .._docs import documented
from .._io.donor_variables import DonorTable, DonorValues, code_outcome, match_donors
from .._io.frames import as_floats, as_names, is_numeric
from .._io.population import UNNAMED, expand_covariates
from ._later import LaterStep
from ._messages import logger, warn
from ._settings import params_of

Totals = str | Mapping[Any, float] | pd.Series | pd.DataFrame | None

_PREDICTORS = [*(f"{kind}_{group}" for kind in ("pct", "n") for group in GROUPS), "pct_module"]


@documented(
    n_total="Each donor's denominator: a mapping or Series by donor, a column of `.obs`, or a DataFrame of donors ×\n"
    "`groupby` levels. Donors without one are left out. By default, all of the donor's cells in the population,\n"
    "including those that `expressed_only` dropped."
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
    donors = DonorValues(later.stored)
    for subset, run in later.runs.items() if n_total is not None else ():
        table = run.tables["donors"]
        totals = _read_totals(n_total, subset, donors)[table["donor"]]
        if (short := totals < table["n_cells"]).any():
            raise InputError(
                f"`n_total` is below the number of analysed cells for the donors "
                f"{listing(donors.donors[table['donor'][short]])}. Give each donor's whole number of cells."
            )
        if (missing := np.isnan(totals)).any():
            warn(
                [
                    CepipWarning(
                        f"Donors without `n_total` are left out: {listing(donors.donors[table['donor'][missing]])}."
                    )
                ]
            )
        run.tables["donors"] = {**table, "n_total": totals}
    return later.apply(DonorSharesStep(), n_total=n_total if n_total is None or isinstance(n_total, str) else UNNAMED)


def _read_totals(n_total: Totals, subset: str, donors: DonorValues) -> Floats:
    if isinstance(n_total, pd.DataFrame):
        by_subset = n_total.rename(columns=str)
        if subset not in by_subset.columns:
            raise InputError(f"`n_total` needs a column for each subset, and has none for {subset!r}.")
        n_total = by_subset[subset]
    if isinstance(n_total, str):
        values = donors.get(n_total, "n_total")
    elif isinstance(n_total, Mapping | pd.Series):
        given = pd.Series(n_total)
        values = given.reset_index(drop=True).reindex(match_donors(given.index, donors.donors, "`n_total`"))
    else:
        raise InputError("`n_total` must say whose each total is. Pass a dict or a Series indexed by donor.")
    if not is_numeric(values) or np.any(np.nan_to_num(as_floats(values), posinf=0.5) % 1):
        raise InputError("`n_total` must hold whole numbers of cells.")
    return as_floats(values)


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
    coded = {name: code_outcome(donors.get(name, "outcomes"), name) for name in outcomes}
    values, terms = expand_covariates({name: donors.get(name, "covariates") for name in covariates})
    variables = DonorVariables(
        outcomes={name: numbers for name, (numbers, _) in coded.items()},
        codings={name: coding for name, (_, coding) in coded.items()},
        covariates=values.reshape(len(donors.donors), len(terms)),
        terms=terms,
    )
    for name, coding in variables.codings.items():
        if coding:
            logger.info("%s is coded as %s", name, coding)
    step = later.build(AssociateStep, variables=variables)
    outputs = {}
    for subset, run in later.runs.items():
        output = step(run, 1)
        outputs[subset] = {step.name: replace(output, warnings=donors.warnings + output.warnings)}
    return later.store(outputs, params_of(step) | {"outcomes": outcomes, "covariates": covariates})
