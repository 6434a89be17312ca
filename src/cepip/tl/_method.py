"""The tools that start an analysis."""

from collections.abc import Sequence

from anndata import AnnData

from .._core.composite import Direction
from .._core.gate.search import Search
from .._core.partners.screen import ScreenSettings
from .._core.seeds import Rng, seed_from
from .._core.smooth.settings import BasisSize, SmootherName
from .._docs import METHOD_SECTIONS, PARTNER_SEARCH, documented
from .._pipeline.relation import Relation, Spine
from .._pipeline.start import PartnerSearch, later_steps, start_analysis
from .._pipeline.steps.band import BandStep
from .._pipeline.steps.cmrf import CmrfStep
from .._pipeline.steps.fit import FitStep
from .._pipeline.steps.inflection import Axis, Crossing, InflectionStep
from .._pipeline.steps.skcs import SkcsStep
from .._pipeline.steps.validate import ValidateStep
from .._read.expression import Exclude, Expression
from .._read.frames import as_names
from .._read.population import Mask, read_population
from .._runtime.parallel import thread_count
from .._store.write import Target

__all__ = ["cepip", "fit"]


@documented(METHOD_SECTIONS, **PARTNER_SEARCH)
def cepip(
    adata: AnnData,
    goi: str,
    partners: str | Sequence[str] | None = None,
    *,
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    covariates: str | Sequence[str] | None = (),
    expressed_only: bool = False,
    direction: Direction = "positive",
    layer: str | None = None,
    exclude: Exclude = None,
    key_added: str = "cepip",
    n_jobs: int | None = None,
    copy: bool = False,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    depth_key: str | None = None,
    check_values: bool = True,
    min_donor_cells: int | None = None,
    n_partners: int = ScreenSettings.n_partners,
    skcs: bool = True,
    cmrf: bool = True,
    rng: Rng = 0,
    rs: float | None = None,
    tau: float | None = None,
    min_pct: float = ScreenSettings.min_pct,
    min_mean: float = ScreenSettings.min_mean,
    min_partner_cells: int = ScreenSettings.min_partner_cells,
    max_cells: int | None = ScreenSettings.max_cells,
    k: BasisSize = FitStep.k,
    k_max: int = FitStep.k_max,
    gamma: float = FitStep.gamma,
    min_donors: int = FitStep.min_donors,
    smoother: SmootherName = FitStep.smoother,
    monotone: bool = FitStep.monotone,
    ip_k: BasisSize = InflectionStep.ip_k,
    ip_axis: Axis = InflectionStep.ip_axis,
    crossing: Crossing = InflectionStep.crossing,
    z: float = InflectionStep.z,
    resid_k: int = InflectionStep.resid_k,
    min_top_cells: int = InflectionStep.min_top_cells,
    falling_p: float = InflectionStep.falling_p,
    s_min: float = SkcsStep.s_min,
    k_min: float = SkcsStep.k_min,
    kappa: float = BandStep.kappa,
    bw: float = BandStep.bw,
    coverage: float = BandStep.coverage,
    spine_k: BasisSize | None = BandStep.spine_k,
    min_spine_cells: int = BandStep.min_spine_cells,
    y_spine: Spine = None,
    folds: int = CmrfStep.folds,
    repeats: int = CmrfStep.repeats,
    seed: int = CmrfStep.seed,
    alpha: float = CmrfStep.alpha,
    search: Search = CmrfStep.search,
) -> AnnData | None:
    """Find the cells that follow a gene's relation with its partners, and split them into a low and a high state.

    Runs :func:`fit`, :func:`inflection_point`, :func:`skcs`, :func:`band`, :func:`cmrf` and :func:`validate` on
    log-normalised values. If a step after the fit cannot go on, the earlier results are kept, and the `status` in
    :func:`cepip.get.summary` says why.

    Most analyses need only the first group of arguments. The rest are rarer choices, and the method's constants.

    Returns
    -------
    `None`, or the copy. With the default key, sets everything that the six steps do:

    - `.obs`: `cepip_ep`, `cepip_trep`, `cepip_ip_side`, `cepip_s_score`, `cepip_k_score`, `cepip_core`,
      `cepip_cell_class`, `cepip_in_module` and `cepip_group`. Cells that were not analysed are NaN, or False.
    - `.obsm["cepip"]`: the record of those and of the other per-cell values, which later steps read.
    - `.uns["cepip"]`: the settings, the summary and the tables. `.uns["<column>_colors"]` for each categorical.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> adata.obs["cepip_group"].cat.categories.tolist()
    ['PreIP', 'NMPre', 'PostIP', 'NMPost']
    """
    steps = [
        InflectionStep(
            ip_k=ip_k,
            ip_axis=ip_axis,
            crossing=crossing,
            z=z,
            resid_k=resid_k,
            min_top_cells=min_top_cells,
            falling_p=falling_p,
        ),
        SkcsStep(s_min=s_min, k_min=k_min),
        BandStep(
            kappa=kappa, bw=bw, coverage=coverage, spine_k=spine_k, min_spine_cells=min_spine_cells, y_spine=y_spine
        ),
        CmrfStep(folds=folds, repeats=repeats, seed=seed, alpha=alpha, search=search),
        ValidateStep(),
    ]
    target = Target(adata, key_added, "fit", copy)
    expression = Expression(adata, layer, use_raw, gene_symbols, check_values, thread_count(n_jobs)).with_symbols()
    return start_analysis(
        target,
        expression,
        read_population(expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key),
        Relation(goi, as_names(covariates, "covariates"), direction, depth_key, expressed_only, min_donor_cells),
        partners,
        PartnerSearch(rs, tau, n_partners, exclude, min_pct, min_mean, min_partner_cells, max_cells, seed_from(rng)),
        FitStep(k=k, k_max=k_max, gamma=gamma, min_donors=min_donors, smoother=smoother, monotone=monotone),
        [step for step in steps if type(step) in later_steps(skcs=skcs, cmrf=cmrf)],
    )


@documented(**PARTNER_SEARCH)
def fit(
    adata: AnnData,
    goi: str,
    partners: str | Sequence[str] | None = None,
    *,
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    expressed_only: bool = False,
    covariates: str | Sequence[str] | None = (),
    direction: Direction = "positive",
    min_donor_cells: int | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    n_partners: int = ScreenSettings.n_partners,
    exclude: Exclude = None,
    depth_key: str | None = None,
    rs: float | None = None,
    tau: float | None = None,
    min_pct: float = ScreenSettings.min_pct,
    min_mean: float = ScreenSettings.min_mean,
    min_partner_cells: int = ScreenSettings.min_partner_cells,
    max_cells: int | None = ScreenSettings.max_cells,
    k: BasisSize = FitStep.k,
    k_max: int = FitStep.k_max,
    gamma: float = FitStep.gamma,
    min_donors: int = FitStep.min_donors,
    smoother: SmootherName = FitStep.smoother,
    monotone: bool = FitStep.monotone,
    rng: Rng = 0,
    check_values: bool = True,
    key_added: str = "cepip",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Fit the partners' mean on the gene of interest, and rank the cells by explanatory power (EP).

    Expects log-normalised values. Every donor weighs the same. Covariates are unpenalised terms, and the composite
    is stored with their centred effects removed. Whatever was stored under `key_added` is replaced.

    Returns
    -------
    `None`, or the copy. With the default key, sets:

    - `.obs`: `cepip_ep` and `cepip_trep`.
    - `.obsm["cepip"]`: `x`, `y`, `fitted`, `subset`; `donor` and `y_unadjusted` where they apply.
    - `.uns["cepip"]`: `k`, `de`, `de_pop` and `n_trep` in the summary; the tables `prss`, `curve`, `spline`,
      `partners`, `donors` and `covariate_effects`, and those of :func:`screen` if it ran.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", ["MOD1", "MOD2", "MOD3"], donor_key="donor")
    >>> adata.obs["cepip_trep"].dtype
    dtype('bool')
    """
    target = Target(adata, key_added, "fit", copy)
    expression = Expression(adata, layer, use_raw, gene_symbols, check_values, thread_count(n_jobs)).with_symbols()
    return start_analysis(
        target,
        expression,
        read_population(expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key),
        Relation(goi, as_names(covariates, "covariates"), direction, depth_key, expressed_only, min_donor_cells),
        partners,
        PartnerSearch(rs, tau, n_partners, exclude, min_pct, min_mean, min_partner_cells, max_cells, seed_from(rng)),
        FitStep(k=k, k_max=k_max, gamma=gamma, min_donors=min_donors, smoother=smoother, monotone=monotone),
    )
