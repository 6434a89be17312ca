"""The partner screen."""

from collections.abc import Sequence

from anndata import AnnData

from .._core.errors import InputError, check_choice
from .._core.parallel import thread_count
from .._core.screen import ScreenSettings
from .._core.steps.run import Output
from .._docs import documented
from .._io import slots
from .._io.expression import Expression
from .._io.frames import as_names
from .._io.population import Mask, read_labels, read_population
from .._io.record import build_entry
from .._io.write import check_writable, write_entry
from ._counts import CountInput
from ._cscore_partners import PartnerRule, screen_counts
from ._later import for_each_subset
from ._messages import announce
from ._partners import ScreenInput, screened_cells
from ._settings import Rng, params_of, pick, seed_from


@documented(
    goi="One or several genes, or numeric columns of `.obs`. `None` screens every gene.",
    negative="Also keep partners whose correlations are at or below the thresholds' negatives.",
    min_donor_cells="Leave out donors with fewer cells.",
    strata="A column of `.obs` whose levels get equal shares of `max_cells`.",
    method='`"rank"`, or `"cscore"`, which reads counts and is not inflated by sequencing depth.',
    min_est="With CS-CORE, the least estimate of a partner.",
    fdr="With CS-CORE, a partner's adjusted p is below this.",
    covariates="With CS-CORE, numeric or categorical columns of `.obs` to adjust for.",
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
    negative: bool = ScreenSettings.negative,
    min_pct: float = ScreenSettings.min_pct,
    min_mean: float = ScreenSettings.min_mean,
    min_partner_cells: int = ScreenSettings.min_partner_cells,
    min_donor_cells: int = ScreenSettings.min_donor_cells,
    max_cells: int | None = ScreenSettings.max_cells,
    strata: str | None = None,
    method: str = "rank",
    min_est: float = PartnerRule.min_est,
    fdr: float = PartnerRule.fdr,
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

    Expects log-normalised values, and zeros count in both correlations. With `method="cscore"` it expects counts,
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
    check_choice("method", method, ("rank", "cscore"))
    if method == "rank" and (as_names(covariates, "covariates") or depth_key is not None):
        raise InputError('The rank screen cannot adjust for `covariates` or `depth_key`. Pass `method="cscore"`.')
    settings, rule, seed = pick(ScreenSettings, arguments), pick(PartnerRule, arguments), seed_from(rng)
    expression = pick(Expression, arguments, n_threads=thread_count(n_jobs))
    population = read_population(adata, arguments)
    names = as_names(goi, "goi")
    if goi is not None and not names:
        raise InputError("`goi` is empty. Name at least one, or pass `goi=None` to screen every gene.")
    gois = None if goi is None else (names, expression.locate(names, "goi", allow_obs=method == "rank"))
    levels = None if strata is None else read_labels(adata, strata, population.cells, "strata")[0]

    def screen_subset(subset: str) -> Output:
        cells = population.cells[screened_cells(population, population.subsets[subset], levels, settings, seed)]
        if method == "rank":
            return ScreenInput.read(expression, cells, gois, settings).by_rank()
        return screen_counts(CountInput.read(expression, cells, arguments), gois, settings, rule)

    outputs = for_each_subset(slots.SCREEN, population.subsets, screen_subset)
    announce(outputs)
    params = {"goi": names or None, "strata": strata, "seed": seed, "method": method}
    if method == "cscore":
        params |= params_of(rule) | {"covariates": as_names(covariates, "covariates"), "depth_key": depth_key}
    params |= params_of(settings) | expression.params | population.params
    return write_entry(adata, key_added, build_entry(slots.SCREEN, outputs, {slots.SCREEN: params}), copy=copy)
