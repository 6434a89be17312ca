"""From the cells' states to donors."""

from collections.abc import Sequence

from anndata import AnnData

from .._docs import documented
from .._pipeline.analysis import Analysis
from .._pipeline.steps.associate import AssociateStep, Predictor
from .._pipeline.steps.donor_shares import DonorSharesStep
from .._read.donor_variables import Baseline, DonorTable
from .._read.frames import as_names
from .._store.donors import DonorTotals

__all__ = ["associate", "donor_shares"]


@documented(
    n_total="Each donor's denominator: a mapping or Series by donor, a column of `.obs`, or a DataFrame of donors ×\n"
    "`groupby` levels. By default, all of the donor's cells in the population, those that `expressed_only` dropped\n"
    "included. A donor without a total is left out. One with a total but no cells gets shares of 0; with `groupby`\n"
    "or `mask_obs`, only if a DataFrame gives that total."
)
def donor_shares(
    adata: AnnData, *, n_total: DonorTotals = None, key: str | None = None, copy: bool = False
) -> AnnData | None:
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
    return Analysis(adata, key, copy=copy).apply(DonorSharesStep(n_total))


@documented(
    outcomes="Numeric, two-level or ordered variables of the donors. Levels are coded 0, 1, … in their order.",
    reference="The level that is coded 0, or a dict of them by outcome. Of ordered levels, the first or the last.",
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
    predictor: Predictor = AssociateStep.predictor,
    covariates: str | Sequence[str] | None = (),
    reference: Baseline = None,
    adjust_depth: bool = AssociateStep.adjust_depth,
    depth_key: str | None = None,
    donor_table: DonorTable = None,
    min_donors: int = AssociateStep.min_donors,
    key: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Regress donor outcomes on a donor share, all variables z-scored. Needs :func:`donor_shares`.

    Each outcome uses the donors with complete data for it, and is never its own covariate. The FDR is over the
    outcomes of one subset. Shares follow sequencing depth, so they are taken :doc:`at equal depth </compare>`;
    `adjust_depth=False` gives the R package's result.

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
    step = AssociateStep(
        outcomes=as_names(outcomes, "outcomes"),
        covariates=as_names(covariates, "covariates"),
        predictor=predictor,
        min_donors=min_donors,
        donor_table=donor_table,
        reference=reference,
        adjust_depth=adjust_depth,
        depth_key=depth_key,
    )
    return Analysis(adata, key, copy=copy).apply(step)
