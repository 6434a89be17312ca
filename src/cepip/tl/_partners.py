"""Finding partners, checking them, and running the method for many GOIs."""

from collections.abc import Mapping, Sequence
from typing import Any

from anndata import AnnData

from .._core.partners.rules import Rule
from .._core.partners.screen import ScreenSettings
from .._core.seeds import Rng, seed_from
from .._docs import COUNTS_LAYER, SCREEN_KEY, documented
from .._pipeline.check_partners import run_check
from .._pipeline.counts import CountSource, PartnerRule
from .._pipeline.inherited import inherited_expression, inherited_population
from .._pipeline.relation import Relation
from .._pipeline.scan import run_scan, screen_for
from .._pipeline.screen import Screener, run_screen
from .._pipeline.start import later_steps
from .._read.counts import counts_unless_named
from .._read.expression import Exclude, Expression
from .._read.frames import as_names
from .._read.population import Mask, read_population
from .._runtime.parallel import thread_count
from .._store.stored import open_screen
from .._store.write import Target

__all__ = ["check_partners", "scan", "screen"]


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
    method: Rule = "rank",
    n_partners: int = ScreenSettings.n_partners,
    exclude: Exclude = None,
    min_est: float = PartnerRule.min_est,
    fdr: float = ScreenSettings.fdr,
    covariates: str | Sequence[str] | None = (),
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
    and a partner is a gene with a high and significant estimate, a valid variance and enough counts. The estimates
    are within donors, if there is a `donor_key`, and the partners with the most evidence come first.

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
    target = Target(adata, key_added, "screen", copy)
    settings = ScreenSettings(
        rs=rs,
        tau=tau,
        negative=method != "adjusted" if negative is None else negative,
        min_pct=min_pct,
        min_mean=min_mean,
        min_partner_cells=min_partner_cells,
        min_donor_cells=min_donor_cells,
        max_cells=max_cells,
        n_partners=n_partners,
        fdr=fdr,
    )
    expression = Expression(adata, layer, use_raw, gene_symbols, check_values, thread_count(n_jobs))
    expression = (counts_unless_named(expression) if method == "cscore" else expression).with_symbols()
    screener = Screener(
        expression,
        read_population(expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key),
        None if goi is None else expression.resolve(as_names(goi, "goi"), "goi"),
        settings,
        exclude=exclude,
        seed=seed_from(rng),
        strata=strata,
        covariates=as_names(covariates, "covariates"),
        depth_key=depth_key,
    )
    return run_screen(target, screener, method, PartnerRule(min_est, fdr))


@documented(
    key=SCREEN_KEY,
    layer=COUNTS_LAYER,
    mask_obs="Needed only if the screen was given an array as its mask: that array.",
    min_est="A confirmed partner's estimate is at least this, in the direction of its rank correlation.",
    fdr="A confirmed partner's p, adjusted over the screen's pairs, is below this.",
)
def check_partners(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    depth_key: str | None = None,
    covariates: str | Sequence[str] | None = (),
    min_est: float = PartnerRule.min_est,
    fdr: float = PartnerRule.fdr,
    mask_obs: Mask = None,
    check_values: bool = True,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Check a screen's partners with CS-CORE, which sequencing depth does not inflate. Needs :func:`screen`.

    Expects raw counts, and uses all cells of the screen's population, within its donors if it had any.

    Returns
    -------
    `None`, or the copy. Sets the table `partner_check` in `.uns[key]`. :func:`cepip.get.screen` then has the columns
    `cscore_est`, `cscore_pval`, `cscore_pval_adj` and `cscore_confirmed`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata, "GOI")
    >>> cepip.tl.check_partners(adata, layer="counts", depth_key="total_counts")
    >>> bool(cepip.get.screen(adata)["cscore_confirmed"].all())
    True
    """
    stored = open_screen(adata, key)
    target = Target(adata, stored.key, stored.kind, copy)
    expression = inherited_expression(
        stored, layer=layer, use_raw=use_raw, check_values=check_values, n_threads=thread_count(n_jobs)
    )
    expression = counts_unless_named(expression)
    population = inherited_population(stored, expression, mask_obs=mask_obs, depth_key=depth_key)
    source = CountSource(expression, depth_key, as_names(covariates, "covariates"))
    return run_check(target, stored, population, source, PartnerRule(min_est, fdr))


@documented(
    gois="The GOIs. By default, all for which the screen found positive partners, or the programs' hubs.",
    screen_key="The screen, or the programs, that give the partners. Where the arguments that choose cells and\n"
    "values are `None`, they "
    "are the screen's; others do not change its partners. Without a screen of `gois`, they are screened here, in\n"
    "each subset, as :func:`cepip` would.",
    settings='Further arguments of :func:`cepip` that set the method, such as `{"crossing": "first"}`.',
)
def scan(
    adata: AnnData,
    gois: str | Sequence[str] | None = None,
    *,
    screen_key: str = "cepip_screen",
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    expressed_only: bool = False,
    covariates: str | Sequence[str] | None = (),
    min_donor_cells: int | None = None,
    depth_key: str | None = None,
    skcs: bool = True,
    cmrf: bool = True,
    settings: Mapping[str, Any] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    check_values: bool | None = None,
    key_added: str = "cepip_scan",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Run the method for many GOIs, each with its positive partners, and keep a row of each.

    Expects log-normalised values. Nothing is written to `.obs`: run :func:`cepip` for the GOIs worth a closer look.

    Returns
    -------
    `None`, or the copy. Sets `.uns[key_added]`, with the table `scan`. Read it with :func:`cepip.get.scan`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata, donor_key="donor")
    >>> cepip.tl.scan(adata, cmrf=False)
    >>> best = cepip.get.scan(adata).nlargest(3, "de")
    """
    target, names = Target(adata, key_added, "scan", copy), None if gois is None else as_names(gois, "gois")
    screen, n_threads = screen_for(adata, screen_key, names), thread_count(n_jobs)
    if screen is None:
        expression = Expression(adata, layer, bool(use_raw), gene_symbols, check_values is not False, n_threads)
        expression = expression.with_symbols()
        population = read_population(
            expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key
        )
    else:
        if screen.params.get("method") == "cscore":  # which read counts, and the method cannot use those
            use_raw, check_values = bool(use_raw), check_values is not False
        expression = inherited_expression(
            screen,
            layer=layer,
            use_raw=use_raw,
            gene_symbols=gene_symbols,
            check_values=check_values,
            n_threads=n_threads,
        )
        population = inherited_population(
            screen, expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key
        )
    relation = Relation(
        "",
        as_names(covariates, "covariates"),
        depth_key=depth_key,
        expressed_only=expressed_only,
        min_donor_cells=min_donor_cells,
    )
    steps = later_steps(skcs=skcs, cmrf=cmrf)
    return run_scan(target, expression, population, relation, names, screen, steps, settings or {})
