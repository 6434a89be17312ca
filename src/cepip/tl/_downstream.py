"""From the cells' states to donors and genes."""

from collections.abc import Sequence

from anndata import AnnData

from .._core.deg import DegSettings, Unit
from .._docs import documented
from .._pipeline.analysis import Analysis, inherited_expression
from .._pipeline.steps.associate import AssociateStep, Predictor
from .._pipeline.steps.deg import Contrasts, DegStep
from .._pipeline.steps.donor_shares import DonorSharesStep
from .._read.donor_variables import DonorTable
from .._read.frames import as_names
from .._store.donors import DonorTotals

__all__ = ["associate", "deg", "donor_shares"]


@documented(
    n_total="Each donor's denominator: a mapping or Series by donor, a column of `.obs`, or a DataFrame of donors ×\n"
    "`groupby` levels. By default, all of the donor's cells in the population, those that `expressed_only` dropped\n"
    "included. A donor without a total is left out. One with a total but no cells gets shares of 0; with `groupby`\n"
    "or `mask_obs`, only if a DataFrame gives that total."
)
def donor_shares(
    adata: AnnData, *, n_total: DonorTotals = None, key: str = "cepip", copy: bool = False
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
    step = AssociateStep(
        as_names(outcomes, "outcomes"), as_names(covariates, "covariates"), predictor, min_donors, donor_table
    )
    return Analysis(adata, key, copy=copy).apply(step)


@documented(
    contrasts='Pairs of the groups `PostIP`, `PreIP`, `NMPost` and `NMPre`, as `"PostIP_vs_NMPre"` or as a tuple.\n'
    "By default, the two sides of the IP inside and outside the Module, and the Module against the rest on each side.",
    unit='`"donor"` tests per-donor fold changes with the signed-rank test. `"cell"` uses the rank-sum test, and\n'
    "treats the cells of one donor as independent.",
    min_cells="The fewest cells in each group.",
    min_pct="The least share of either group's cells in which a tested gene is above 0.",
    min_cells_donor="The fewest cells that a donor needs in both groups.",
    min_donors="The fewest such donors.",
    min_pct_donors="The least share of those donors in which a tested gene's fold change is not 0.",
    fdr="A significant gene's adjusted p is below this.",
    lfc="A significant gene's absolute log2 fold change is at least this.",
    layer="The layer to read. With neither `layer` nor `use_raw`, the source is the one that the fit read.",
)
def deg(
    adata: AnnData,
    contrasts: Contrasts = None,
    *,
    unit: Unit = DegSettings.unit,
    min_cells: int = DegSettings.min_cells,
    min_pct: float = DegSettings.min_pct,
    min_cells_donor: int = DegSettings.min_cells_donor,
    min_donors: int = DegSettings.min_donors,
    min_pct_donors: float = DegSettings.min_pct_donors,
    fdr: float = DegSettings.fdr,
    lfc: float = DegSettings.lfc,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    check_values: bool | None = None,
    key: str = "cepip",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test every gene between groups of `cepip_group`. Needs :func:`cepip`, or :func:`inflection_point`.

    Expects log1p values. The GOI and its partners differ across the IP by construction.

    Returns
    -------
    `None`, or the copy. Sets the tables `deg` and `deg_contrasts` in `.uns[key]`. The second has each contrast's
    sizes and counts, or why it could not be tested.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.deg(adata, "PostIP_vs_PreIP")
    >>> significant = cepip.get.deg(adata).query("significant")
    """
    analysis = Analysis(adata, key, copy=copy, n_jobs=n_jobs)
    expression = inherited_expression(
        analysis.stored,
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        check_values=check_values,
        n_threads=analysis.n_threads,
    )
    step = DegStep(
        contrasts=contrasts,
        unit=unit,
        min_cells=min_cells,
        min_pct=min_pct,
        min_cells_donor=min_cells_donor,
        min_donors=min_donors,
        min_pct_donors=min_pct_donors,
        fdr=fdr,
        lfc=lfc,
        expression=expression,
        names_source=layer is not None or use_raw is not None,
    )
    return analysis.apply(step)
