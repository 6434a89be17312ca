"""From the cells' states to genes."""

from anndata import AnnData

from .._core.deg import DegSettings, DegTest, Unit
from .._docs import documented
from .._pipeline.analysis import Analysis
from .._pipeline.inherited import inherited_expression
from .._pipeline.steps.deg import Contrasts, DegStep

__all__ = ["deg"]


@documented(
    contrasts='Pairs of the groups `PostIP`, `PreIP`, `NMPost` and `NMPre`, as `"PostIP_vs_NMPre"` or as a tuple.\n'
    "By default, the two sides of the IP inside and outside the Module, and the Module against the rest on each side.",
    unit='`"donor"` compares the groups within each donor. `"cell"` treats the cells of one donor as independent.',
    test='`"moderated"`, the default by donor, is a t-test whose variances borrow from genes of like abundance\n'
    '(Smyth 2004). `"wilcoxon"` is the R package\'s: the signed-rank test by donor, and the rank-sum test by cell,\n'
    "where it is the only one.",
    size_factors="Have the moderated test compare each gene with the typical one, as DESeq2 and edgeR do, if at least\n"
    "100 genes are tested. Otherwise it compares the values as they were normalised, as the rank tests always do.",
    min_cells="The fewest cells in each group.",
    min_pct="The least share of either group's cells in which a tested gene is above 0.",
    min_cells_donor="The fewest cells that a donor needs in both groups.",
    min_donors="The fewest such donors.",
    min_pct_donors="The least share of those donors in which a tested gene's fold change is not 0.",
    fdr="A significant gene's adjusted p is below this.",
    lfc="A significant gene's absolute log2 fold change is at least this. The moderated test's is a true fold\n"
    "change. The rank tests add 1 to each mean, as R does, so theirs depends on the target sum.",
    depth_key="The column of `.obs` with each cell's total count, by which the moderated test weighs it. By default\n"
    "the fit's, or else it is found as :doc:`/inputs` says.",
    layer="The layer to read. With neither `layer` nor `use_raw`, the source is the one that the fit read.",
)
def deg(
    adata: AnnData,
    contrasts: Contrasts = None,
    *,
    unit: Unit = DegSettings.unit,
    test: DegTest | None = None,
    size_factors: bool = DegSettings.size_factors,
    min_cells: int = DegSettings.min_cells,
    min_pct: float = DegSettings.min_pct,
    min_cells_donor: int = DegSettings.min_cells_donor,
    min_donors: int = DegSettings.min_donors,
    min_pct_donors: float = DegSettings.min_pct_donors,
    fdr: float = DegSettings.fdr,
    lfc: float = DegSettings.lfc,
    depth_key: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    check_values: bool | None = None,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test every gene between groups of `cepip_group`. Needs :func:`cepip`, or :func:`inflection_point`.

    Expects log1p values. The GOI and its partners differ across the IP by construction, and are marked as
    `defines_state`. :doc:`/deg` describes the tests.

    Returns
    -------
    `None`, or the copy. Sets the tables `deg` and `deg_contrasts` in `.uns[key]`. The second has each contrast's
    sizes and counts, and says so if it could not be tested, or has too few donors to reach the FDR.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.deg(adata, "PostIP_vs_PreIP")
    >>> significant = cepip.get.deg(adata).query("significant and not defines_state")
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
        test=test or ("wilcoxon" if unit == "cell" else DegSettings.test),
        size_factors=size_factors,
        min_cells=min_cells,
        min_pct=min_pct,
        min_cells_donor=min_cells_donor,
        min_donors=min_donors,
        min_pct_donors=min_pct_donors,
        fdr=fdr,
        lfc=lfc,
        depth_key=depth_key or analysis.relation.depth_key,
        expression=expression,
        names_source=layer is not None or use_raw is not None,
    )
    return analysis.apply(step)
