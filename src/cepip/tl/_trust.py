"""How far to trust a result: its controls, its bootstrap, and the test for a bend."""

from collections.abc import Mapping, Sequence
from typing import Any

from anndata import AnnData

from .._core.seeds import Rng, seed_from
from .._core.trust.controls import ControlSettings
from .._docs import documented
from .._pipeline.analysis import Analysis
from .._pipeline.inherited import inherited_expression
from .._pipeline.steps.bend import BendStep
from .._pipeline.steps.controls import ControlsStep
from .._pipeline.steps.stability import StabilityStep

__all__ = ["bend", "controls", "stability"]


@documented(
    gene_sets="Further sets to run the GOI against, by name, such as housekeeping genes.",
    layer="Where the values that the fit read are now, if they have been moved.",
    n_sets="The number of distinct matched random sets.",
    pool_size="Each partner's stand-in is drawn from this many genes nearest to it in mean and detection.",
    n_shuffles="How often the GOI is shuffled, for the null of choosing. By default 99, or what `alpha` needs.",
    alpha="A real relation's two empirical p-values are at most this.",
    min_de="A real relation keeps at least this DE after the adjustment for depth.",
    depth_key="The column of `.obs` with each cell's total count. By default the fit's, or as :doc:`/inputs` says.",
)
def controls(
    adata: AnnData,
    gene_sets: Mapping[Any, Sequence[str]] | None = None,
    *,
    n_sets: int = ControlSettings.n_sets,
    n_shuffles: int | None = ControlSettings.n_shuffles,
    pool_size: int = ControlSettings.pool_size,
    alpha: float = ControlSettings.alpha,
    min_de: float = ControlSettings.min_de,
    depth_key: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    check_values: bool | None = None,
    rng: Rng = 0,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Ask whether the GOI explains its partners better than chance, like genes or depth do. Needs :func:`fit`.

    Reads the log-normalised values that the fit read. The relation counts as real if it passes three checks:

    - Its DE exceeds that of random sets of genes that are as abundant as the partners.
    - Within donors and at equal depth, the partners rise with the GOI more than the best genes of the whole matrix
      do with a shuffled GOI. This allows for partners that were chosen in these same cells, by any screen.
    - Some DE is left after an adjustment for log depth (a cubic).

    Returns
    -------
    `None`, or the copy. Sets the tables `controls` and `shuffles` in `.uns[key]`, and in its summary:

    - `controls_real`, with the reason as `controls_finding`, and in words as `verdict` and `controls_verdict`.
    - `controls_pval` and `controls_median_de`, of the matched sets; `controls_de_depth_adjusted`.
    - `controls_choice_pval`, `controls_effect` and `controls_chance_effect`, of the shuffles.
    - `controls_grouping`, the `.obs` column of labels that the composite follows most, such as the cell type or the
      donor, and `controls_grouping_share`, how much of its variance that explains.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.controls(adata, {"housekeeping": ["HK1", "HK2", "HK3"]}, n_sets=19)
    >>> cepip.get.summary(adata)["controls_finding"][0]
    'real'
    """
    analysis = Analysis(adata, key, copy=copy, n_jobs=n_jobs)
    expression = inherited_expression(
        analysis.stored, layer=layer, use_raw=use_raw, check_values=check_values, n_threads=analysis.n_threads
    )
    return analysis.apply(
        ControlsStep(
            gene_sets=gene_sets,
            n_sets=n_sets,
            n_shuffles=n_shuffles,
            pool_size=pool_size,
            alpha=alpha,
            min_de=min_de,
            depth_key=depth_key,
            expression=expression,
            seed=seed_from(rng),
        )
    )


@documented(
    n_resamples="The number of resamples. With fewer than about 50, an interval is just their range, and too narrow.",
    min_donors="The fewest donors to resample.",
    with_module="`False` leaves out `boot_module`, and so CMRF. That is much faster, and gives the same intervals.",
)
def stability(
    adata: AnnData,
    *,
    n_resamples: int = StabilityStep.n_resamples,
    with_module: bool = StabilityStep.with_module,
    level: float = StabilityStep.level,
    min_donors: int = StabilityStep.min_donors,
    rng: Rng = 0,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Resample the donors, or the cells if there are none, and rerun the method as it was run. Needs an IP.

    The partners stay fixed. Unlike the IP's analytic interval, these intervals allow for differences between donors.
    IPRS grows with the number of cells, so its interval shows only how it would vary in cohorts of this size.

    Returns
    -------
    `None`, or the copy. With the default key, sets:

    - `.obsm["cepip"]`: `boot_trep`, `boot_post_ip` and `boot_module`, the share of a cell's draws in which it had that
      label, among the resamples that got as far.
    - `.uns["cepip"]`: `ip_x_boot_low`, `ip_x_boot_high`, the same for `ip_y`, `de` and `iprs`, `boot_share_with_ip`
      and `boot_unit` in the summary; the table `resamples`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor", cmrf=False)
    >>> cepip.tl.stability(adata, n_resamples=20)
    >>> intervals = cepip.get.stability(adata)
    """
    step = StabilityStep(
        seed_from(rng), n_resamples=n_resamples, level=level, min_donors=min_donors, with_module=with_module
    )
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(step)


@documented(
    n_resamples="The number of sign flips for the test, and of resamples for the interval.",
    alpha="The p at or below which the verdict is that the slope changes.",
    min_donors="With fewer donors, random blocks of their cells take their place.",
)
def bend(
    adata: AnnData,
    *,
    n_resamples: int = BendStep.n_resamples,
    level: float = BendStep.level,
    alpha: float = BendStep.alpha,
    min_donors: int = BendStep.min_donors,
    rng: Rng = 0,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test the curve against a straight line, and locate the break of a two-segment fit. Needs :func:`fit`.

    Donors are the units of both. The break means something only if the test rejects the line.

    Returns
    -------
    `None`, or the copy. Sets `bend_pval`, `bend_x`, `bend_x_low`, `bend_x_high`, `bend_y`, `bend_slope_below`,
    `bend_slope_above`, `bend_unit` and `bend_verdict` in the summary of `.uns[key]`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.bend(adata)
    >>> verdict = cepip.get.bend(adata)["verdict"][0]
    """
    step = BendStep(seed_from(rng), n_resamples=n_resamples, level=level, alpha=alpha, min_donors=min_donors)
    return Analysis(adata, key, copy=copy, n_jobs=n_jobs).apply(step)
