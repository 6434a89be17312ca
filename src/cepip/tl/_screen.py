"""The partner screen."""

from collections.abc import Sequence

from anndata import AnnData

from .._core.blocks.scale import COUNTS
from .._core.errors import InputError, check_choice
from .._core.parallel import thread_count
from .._core.partners.screen import ScreenSettings
from .._core.steps.run import Output
from .._docs import LOG_DEPTH, documented
from .._read.expression import Exclude, Expression
from .._read.frames import as_names
from .._read.population import Mask, read_labels, read_population
from .._store import slots
from .._store.record import build_entry
from .._store.write import check_writable, write_entry
from ._counts import CountInput
from ._cscore_partners import PartnerRule, screen_counts
from ._later import for_each_subset
from ._messages import announce
from ._partners import Screener
from ._settings import Rng, params_of, pick, seed_from


@documented(
    goi="One or several genes, or numeric columns of `.obs`. `None` screens every gene.",
    negative="Also keep partners whose correlations are at or below the thresholds' negatives. By default they are\n"
    'kept, except by `method="adjusted"`, which is one-sided.',
    min_donor_cells="Leave out donors with fewer cells.",
    strata="A column of `.obs` whose levels get equal shares of `max_cells`.",
    method='`"rank"`, the published thresholds, which suit deep data; `"adjusted"`, which asks for evidence within\n'
    'donors and at equal depth; or `"cscore"`, which reads counts.',
    min_est="With CS-CORE, the least estimate of a partner.",
    fdr="A partner's adjusted p is below this. The rank screen has none.",
    covariates="Numeric or categorical columns of `.obs` to adjust for. The rank screen cannot.",
    depth_key=f"{LOG_DEPTH} CS-CORE's default is the sum over all genes.",
)
def screen(
    adata: AnnData,
    goi: str | Sequence[str] | None = None,
    *,
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    rs: float = ScreenSettings.rs,
    tau: float = ScreenSettings.tau,
    negative: bool | None = None,
    min_pct: float = ScreenSettings.min_pct,
    min_mean: float = ScreenSettings.min_mean,
    min_partner_cells: int = ScreenSettings.min_partner_cells,
    min_donor_cells: int = ScreenSettings.min_donor_cells,
    max_cells: int | None = ScreenSettings.max_cells,
    strata: str | None = None,
    method: str = "rank",
    n_partners: int = ScreenSettings.n_partners,
    exclude: Exclude = None,
    min_est: float = PartnerRule.min_est,
    fdr: float = ScreenSettings.fdr,
    covariates: str | Sequence[str] = (),
    depth_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    rng: Rng = 0,
    check_values: bool = True,
    key_added: str = "cepip_screen",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find partner genes: those that pass a Spearman and a Kendall threshold with a gene of interest.

    Expects log-normalised values, and zeros count in both correlations. With `method="adjusted"`, partners are the
    `n_partners` strongest of the genes whose correlation, adjusted for donors, depth and covariates, passes a one-sided
    `fdr`; a GOI that is named need not pass `min_pct` or `min_mean`. With `method="cscore"` it expects counts,
    and a partner is a gene with a high and significant estimate, a valid variance and enough counts.

    Returns
    -------
    `None`, or the copy. Sets `.uns[key_added]`, with the tables `screen` and `ranking`. Read it with
    :func:`cepip.get.screen`, :func:`cepip.get.ranking` and :func:`cepip.get.partners`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata, donor_key="donor")
    >>> "MOD1" in cepip.get.partners(adata, "GOI")
    True
    """
    arguments = dict(locals())
    check_writable(adata, key_added, slots.SCREEN, copy=copy)
    check_choice("method", method, ("rank", "adjusted", "cscore"))
    arguments["negative"] = method != "adjusted" if negative is None else negative
    if method == "rank" and (as_names(covariates, "covariates") or depth_key is not None):
        raise InputError('The rank screen cannot adjust for `covariates` or `depth_key`. Pass `method="adjusted"`.')
    settings, rule, seed = pick(ScreenSettings, arguments), pick(PartnerRule, arguments), seed_from(rng)
    expression = pick(Expression, arguments, n_threads=thread_count(n_jobs))
    population = read_population(adata, arguments)
    names = as_names(goi, "goi")
    if goi is not None and not names:
        raise InputError("`goi` is empty. Name at least one, or pass `goi=None` to screen every gene.")
    expression.locate(names, "goi", allow_obs=method != "cscore")
    levels = None if strata is None else read_labels(adata, strata, population.cells, "strata")[0]
    allowed, terms = expression.allowed(exclude), as_names(covariates, "covariates")
    screener = Screener(expression, population, names or None, allowed, settings, seed, levels, terms, depth_key)

    def screen_subset(subset: str) -> Output:
        if method == "cscore":
            counts = CountInput.read(expression, population.cells[screener.positions(subset)], arguments)
            return screen_counts(counts, screener.open(counts.cells, COUNTS), rule)
        screen, found = screener.by_rank(subset) if method == "rank" else screener.by_evidence(subset)
        return screen.tabulate(found)

    outputs = for_each_subset(slots.SCREEN, population.subsets, screen_subset)
    announce(outputs)
    params = {"goi": names or None, "strata": strata, "seed": seed, "method": method}
    params |= {"covariates": terms, "depth_key": depth_key, "exclude": expression.labels[~allowed].tolist()}
    if method == "cscore":
        params |= params_of(rule)
    params |= params_of(settings) | expression.params | population.params
    return write_entry(adata, key_added, build_entry(slots.SCREEN, outputs, {slots.SCREEN: params}), copy=copy)
