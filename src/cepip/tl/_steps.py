"""The steps after the fit, one tool each. A rerun clears the steps that were built on it."""

from anndata import AnnData

from .._core.gate.search import Search
from .._core.seeds import Rng, seed_from
from .._core.smooth.settings import BasisSize
from .._docs import documented
from .._pipeline.analysis import Analysis
from .._pipeline.relation import Spine
from .._pipeline.steps.band import BandStep
from .._pipeline.steps.class_tests import ClassTestsStep
from .._pipeline.steps.cmrf import CmrfStep
from .._pipeline.steps.inflection import Axis, Crossing, InflectionStep
from .._pipeline.steps.skcs import SkcsStep
from .._pipeline.steps.validate import ValidateStep

__all__ = ["band", "class_tests", "cmrf", "inflection_point", "skcs", "validate"]


@documented()
def inflection_point(
    adata: AnnData,
    *,
    ip_k: BasisSize = InflectionStep.ip_k,
    ip_axis: Axis = InflectionStep.ip_axis,
    crossing: Crossing = InflectionStep.crossing,
    z: float = InflectionStep.z,
    resid_k: int = InflectionStep.resid_k,
    min_top_cells: int = InflectionStep.min_top_cells,
    falling_p: float = InflectionStep.falling_p,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the inflection point (IP), where the top-EP cells' residuals turn positive. Needs :func:`fit`.

    The IP splits the cells into a low and a high state. It lies near where the curve passes the mean composite, and
    is not a change of slope: :func:`bend` tests for that.

    Returns
    -------
    `None`, or the copy. With the default key, sets:

    - `.obs`: `cepip_ip_side`, and `cepip_group` with the TREP cells standing in for the Module.
    - `.obsm["cepip"]`: `top_ep`; with a fixed `ip_k`, also `ip_fitted` and `ip_trep`.
    - `.uns["cepip"]`: the IP, its interval and IPRS in the summary; the tables `residual_curve`, `crossings` and
      (with a fixed `ip_k`) `ip_curve`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.inflection_point(adata, ip_axis="x")
    """
    step = InflectionStep(
        ip_k=ip_k,
        ip_axis=ip_axis,
        crossing=crossing,
        z=z,
        resid_k=resid_k,
        min_top_cells=min_top_cells,
        falling_p=falling_p,
    )
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(step)


@documented()
def skcs(
    adata: AnnData,
    *,
    s_min: float = SkcsStep.s_min,
    k_min: float = SkcsStep.k_min,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Select the core: the cells that agree with both Spearman's and Kendall's correlation. Needs :func:`fit`.

    Returns
    -------
    `None`, or the copy. With the default key, sets:

    - `.obs`: `cepip_s_score`, `cepip_k_score` and `cepip_core`.
    - `.obsm["cepip"]`: `core_ep` and `core_trep`, from a refit on the core.
    - `.uns["cepip"]`: `rho`, `tau`, `n_core` and the refit's `core_*` in the summary; the table `core_curve`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.skcs(adata, k_min=0.4)
    """
    step = SkcsStep(s_min=s_min, k_min=k_min)
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(step)


@documented()
def band(
    adata: AnnData,
    *,
    kappa: float = BandStep.kappa,
    bw: float = BandStep.bw,
    coverage: float = BandStep.coverage,
    spine_k: BasisSize | None = BandStep.spine_k,
    min_spine_cells: int = BandStep.min_spine_cells,
    y_spine: Spine = None,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Lay a band around the core's spine on the rank scale. Needs :func:`inflection_point` and :func:`skcs`.

    Core cells in the band are the anchors. Other cells in it are the candidates of :func:`cmrf`.

    Returns
    -------
    `None`, or the copy. With the default key, sets:

    - `.obsm["cepip"]`: `u`, `v`, `spine`, `delta_adapt`, `pass_stage1`, and `y_spine` if given.
    - `.uns["cepip"]`: `delta_base`, `n_anchors`, `n_candidates` and more in the summary; the table `spine`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor", cmrf=False)
    >>> cepip.tl.band(adata, kappa=0.25)
    """
    step = BandStep(
        kappa=kappa, bw=bw, coverage=coverage, spine_k=spine_k, min_spine_cells=min_spine_cells, y_spine=y_spine
    )
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(step)


@documented()
def cmrf(
    adata: AnnData,
    *,
    folds: int = CmrfStep.folds,
    repeats: int = CmrfStep.repeats,
    seed: int = CmrfStep.seed,
    alpha: float = CmrfStep.alpha,
    search: Search = CmrfStep.search,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Remove the worst candidates until the rest predict as well as the anchors alone. Needs :func:`band`.

    The anchors and the candidates that remain are the Module.

    Returns
    -------
    `None`, or the copy. With the default key, sets:

    - `.obs`: `cepip_cell_class`, `cepip_in_module` and `cepip_group`.
    - `.obsm["cepip"]`: the candidates' `gate_residual` and `removal_order`.
    - `.uns["cepip"]`: `n_removed`, `n_module` and `gate_*` in the summary; the tables `gate_history`, `gate_folds`,
      `gate_strata` and `gate_curves`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor", cmrf=False)
    >>> cepip.tl.band(adata)
    >>> cepip.tl.cmrf(adata, repeats=20)
    """
    step = CmrfStep(folds=folds, repeats=repeats, seed=seed, alpha=alpha, search=search)
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(step)


@documented()
def validate(
    adata: AnnData, *, key: str | None = None, n_jobs: int | None = None, copy: bool = False
) -> AnnData | None:
    """Refit the curve on the Module, and count the anchors that keep their label. Needs :func:`cmrf`.

    Returns
    -------
    `None`, or the copy. With the default key, sets:

    - `.obsm["cepip"]`: `validate_group`.
    - `.uns["cepip"]`: `validate_*` in the summary; the tables `validate_curve`, `validate_prss` and `validation`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.cmrf(adata, seed=1)
    >>> cepip.tl.validate(adata)
    """
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(ValidateStep())


@documented(
    jt_permutations="Permutations of the Jonckheere-Terpstra test; 0 gives the asymptotic p.",
    hoeffding_permutations="Permutations of Hoeffding's test, likewise.",
    dcor_permutations="Permutations of the distance-correlation test, likewise.",
    max_permuted_cells="With more analysed cells than this, every p is asymptotic.",
)
def class_tests(
    adata: AnnData,
    *,
    jt_permutations: int = ClassTestsStep.jt_permutations,
    hoeffding_permutations: int = ClassTestsStep.hoeffding_permutations,
    dcor_permutations: int = ClassTestsStep.dcor_permutations,
    max_permuted_cells: int = ClassTestsStep.max_permuted_cells,
    rng: Rng = 0,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test the classes' order by distance from the spine, and dependence in the Recovered cells. Needs :func:`cmrf`.

    The classes were cut from these same quantities, so the tests describe them and do not confirm them.

    Returns
    -------
    `None`, or the copy. Sets the table `class_tests` in `.uns[key]`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.class_tests(adata)
    >>> cepip.get.class_tests(adata)["test"].tolist()
    ['jonckheere_terpstra', 'hoeffding', 'distance_correlation']
    """
    step = ClassTestsStep(
        seed_from(rng), jt_permutations, hoeffding_permutations, dcor_permutations, max_permuted_cells
    )
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(step)
