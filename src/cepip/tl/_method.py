"""The tools that start an analysis."""

from collections.abc import Sequence

from anndata import AnnData

from .._core.arrays import Floats
from .._core.partners.screen import ScreenSettings as Screen
from .._core.steps.band import BandStep as Band
from .._core.steps.cmrf import CmrfStep as Cmrf
from .._core.steps.fit import FitStep as Fit
from .._core.steps.inflection import InflectionStep as Inflection
from .._core.steps.skcs import SkcsStep as Skcs
from .._docs import LOG_DEPTH, documented
from .._read.expression import Exclude
from .._read.population import Mask
from ._settings import Rng, step_names
from ._start import start_analysis

_DOCS = {
    "partners": "Genes or numeric `.obs` columns, whose mean is the composite. `None` screens for them: with the\n"
    'published rank thresholds if three genes pass those, and otherwise by evidence, as `method="adjusted"` of\n'
    ":func:`screen` does.",
    "rs": "The least Spearman correlation of a partner. Giving it, or `tau`, asks for the rank screen alone, where\n"
    "the two default to 0.6 and 0.5.",
    "depth_key": LOG_DEPTH,
}


@documented(**_DOCS)
def cepip(
    adata: AnnData,
    goi: str,
    partners: str | Sequence[str] | None = None,
    *,
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    expressed_only: bool = False,
    covariates: str | Sequence[str] = (),
    direction: str = "positive",
    min_donor_cells: int | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    skcs: bool = True,
    cmrf: bool = True,
    n_partners: int = Screen.n_partners,
    exclude: Exclude = None,
    depth_key: str | None = None,
    rs: float | None = None,
    tau: float | None = None,
    min_pct: float = Screen.min_pct,
    min_mean: float = Screen.min_mean,
    min_partner_cells: int = Screen.min_partner_cells,
    max_cells: int | None = Screen.max_cells,
    k: int | str = Fit.k,
    k_max: int = Fit.k_max,
    gamma: float = Fit.gamma,
    min_donors: int = Fit.min_donors,
    smoother: str = Fit.smoother,
    monotone: bool = Fit.monotone,
    ip_k: int | str = Inflection.ip_k,
    ip_axis: str = Inflection.ip_axis,
    crossing: str = Inflection.crossing,
    z: float = Inflection.z,
    resid_k: int = Inflection.resid_k,
    min_top_cells: int = Inflection.min_top_cells,
    falling_p: float = Inflection.falling_p,
    s_min: float = Skcs.s_min,
    k_min: float = Skcs.k_min,
    kappa: float = Band.kappa,
    bw: float = Band.bw,
    coverage: float = Band.coverage,
    spine_k: int | str | None = Band.spine_k,
    min_spine_cells: int = Band.min_spine_cells,
    y_spine: str | Sequence[str] | Floats | None = None,
    folds: int = Cmrf.folds,
    repeats: int = Cmrf.repeats,
    seed: int = Cmrf.seed,
    alpha: float = Cmrf.alpha,
    search: str = Cmrf.search,
    rng: Rng = 0,
    check_values: bool = True,
    key_added: str = "cepip",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the cells that follow a gene's relation with its partners, and split them into a low and a high state.

    Runs :func:`fit`, :func:`inflection_point`, :func:`skcs`, :func:`band`, :func:`cmrf` and :func:`validate` on
    log-normalised values. If a step after the fit cannot go on, the earlier results are kept, and the `status` in
    :func:`cepip.get.summary` says why.

    Returns
    -------
    `None`, or the copy. With the default key, sets everything that the six steps do:

    - `.obs`: `cepip_ep`, `cepip_trep`, `cepip_ip_side`, `cepip_s_score`, `cepip_k_score`, `cepip_core`,
      `cepip_cell_class`, `cepip_in_module` and `cepip_group`. Cells that were not analysed are NaN, or False.
    - `.obsm["cepip"]`: the other per-cell values.
    - `.uns["cepip"]`: the settings, the summary and the tables. `.uns["<column>_colors"]` for each categorical.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> adata.obs["cepip_group"].cat.categories.tolist()
    ['PreIP', 'NMPre', 'PostIP', 'NMPost']
    """
    return start_analysis(dict(locals()), step_names(skcs=skcs, cmrf=cmrf))


@documented(**_DOCS)
def fit(
    adata: AnnData,
    goi: str,
    partners: str | Sequence[str] | None = None,
    *,
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    expressed_only: bool = False,
    covariates: str | Sequence[str] = (),
    direction: str = "positive",
    min_donor_cells: int | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    n_partners: int = Screen.n_partners,
    exclude: Exclude = None,
    depth_key: str | None = None,
    rs: float | None = None,
    tau: float | None = None,
    min_pct: float = Screen.min_pct,
    min_mean: float = Screen.min_mean,
    min_partner_cells: int = Screen.min_partner_cells,
    max_cells: int | None = Screen.max_cells,
    k: int | str = Fit.k,
    k_max: int = Fit.k_max,
    gamma: float = Fit.gamma,
    min_donors: int = Fit.min_donors,
    smoother: str = Fit.smoother,
    monotone: bool = Fit.monotone,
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
    return start_analysis(dict(locals()), ["fit"])
