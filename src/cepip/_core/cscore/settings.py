"""The options of CS-CORE."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..._runtime.errors import check_choice, check_number
from ..._runtime.limits import check_count

Regression = Literal["mean", "var", "covar"]
CovariateLevel = Literal["z", "x"]
Method = Literal["robust", "published"]
Test = Literal["jackknife", "permutation"]
Convergence = Literal["max", "q95"]


@dataclass(frozen=True)
class CscoreSettings:
    """The options of CS-CORE.

    Attributes
    ----------
    adjust
        The regressions that take covariates, among "mean", "var" and "covar".
    covariate_level
        "z" if covariates act on expression, and so scale with depth; "x" if they act on the counts.
    method
        "published" is the R package's. "robust" keeps the weights positive and calibrates the test.
    conv
        Whether the largest change of a gene ("max") or the 0.95 quantile ("q95") must fall to `eps`.
        None is "max" without covariates and "q95" with them.
    n_iter
        At most `n_iter + 1` rounds of reweighting are run, as in the R package.
    eps
        The change in log dispersion at which reweighting stops.
    min_counts
        Genes with fewer counts in all are flagged as rare.
    mean_floor
        In the weights of "robust", a fitted mean is at least this share of what depth alone predicts.
    """

    adjust: Regression | Sequence[Regression] = ("mean", "var", "covar")
    covariate_level: CovariateLevel = "z"
    method: Method = "robust"
    conv: Convergence | None = None
    n_iter: int = 10
    eps: float = 0.05
    min_counts: float = 100
    mean_floor: float = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "adjust", (self.adjust,) if isinstance(self.adjust, str) else tuple(self.adjust))
        for regression in self.adjust:
            check_choice("adjust", regression, Regression)
        check_choice("covariate_level", self.covariate_level, CovariateLevel)
        check_choice("method", self.method, Method)
        if self.conv is not None:
            check_choice("conv", self.conv, Convergence)
        check_count("n_iter", self.n_iter, 0)
        check_number("eps", self.eps, 0)
        check_number("min_counts", self.min_counts, 0)
        check_number("mean_floor", self.mean_floor, 0.001, 1)
