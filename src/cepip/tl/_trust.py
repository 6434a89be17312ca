"""How far to trust a result: its bootstrap, and the test for a bend."""

from anndata import AnnData

from .._core.steps.bend import BendStep
from .._core.steps.stability import StabilityStep
from .._docs import documented
from ._later import LaterStep
from ._settings import Rng, method_steps, seed_from

_LEVEL = "The confidence level of the intervals."


@documented(
    n_resamples="The number of resamples. With fewer than about 50, an interval is just their range, and too narrow.",
    level=_LEVEL,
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
    key: str = "cepip",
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
    later = LaterStep("stability", dict(locals()))
    later.read_covariates()
    if with_module:
        later.stored.require_groups()
    names = ["fit", "inflection_point", *["skcs", "band", "cmrf"] * (with_module and "cmrf" in later.stored.steps)]
    return later.apply(
        later.build(StabilityStep, method_steps=method_steps(later.stored.params, names), seed=seed_from(rng))
    )


@documented(
    n_resamples="The number of sign flips for the test, and of resamples for the interval.",
    level=_LEVEL,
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
    key: str = "cepip",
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
    later = LaterStep("bend", dict(locals()))
    return later.apply(later.build(BendStep, seed=seed_from(rng)))
