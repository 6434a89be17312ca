"""Error rates and power of CS-CORE's two tests on simulated counts.

Run as `python benchmarks/cscore_calibration.py`. Counts are Poisson given depth and a gamma expression level.
Genes are independent, except for pairs that are joined by a Gaussian copula to measure power.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from cepip._core.cscore import CscoreSettings, cscore

N_GENES = 300
N_TRUE_PAIRS = 75
N_REPEATS = 4


@dataclass(frozen=True)
class Scenario:
    """How to simulate."""

    name: str
    n_cells: int = 3000
    means: tuple[float, float] = (0.01, 5)  # the range of mean counts per cell
    depth_sd: float = 0.6  # of log depth
    effect: float | None = None  # the SD of log fold changes per SD of a covariate; None for no covariates
    skewed: str = "gamma"
    dispersion_effect: float = 0


SCENARIOS = [
    Scenario("No covariates"),
    Scenario("Heavy-tailed depths", depth_sd=1.2),
    Scenario("Common genes only", means=(0.5, 20)),
    Scenario("300 cells", n_cells=300, means=(0.05, 5)),
    Scenario("Rare genes only (30 to 100 counts)", means=(0.01, 0.033)),
    Scenario("Very rare genes only (5 to 30 counts)", means=(0.0017, 0.01)),
    Scenario("Covariates without effects", effect=0),
    Scenario("Skewed covariate, effects of SD 0.15", effect=0.15),
    Scenario("Skewed covariate, effects of SD 0.3", effect=0.3),
    Scenario("The same, 20,000 cells", effect=0.3, n_cells=20_000),
    Scenario("Skewed covariate, effects of SD 0.6", effect=0.6),
    Scenario("Log-normal covariate, effects of SD 0.15", effect=0.15, skewed="lognormal"),
    Scenario("Log-normal covariate, effects of SD 0.3", effect=0.3, skewed="lognormal"),
    Scenario("Highly expressed genes, 20,000 cells, effects of SD 0.6", 20_000, (2, 50), effect=0.6),
    Scenario("Genes from 1 count up, effects of SD 0.15", means=(0.0005, 1), effect=0.15),
    Scenario("Batch changes the dispersion", effect=0.15, dispersion_effect=2),
]


@dataclass
class OneBlock:
    """Counts in memory."""

    matrix: csr_array

    @property
    def shape(self):
        """Cells and genes."""
        return self.matrix.shape

    def map_cells(self, func):
        """Apply a function to all cells at once."""
        yield func(self.matrix, slice(0, self.shape[0]))


def simulate(scenario, rng):
    n = scenario.n_cells
    depth = np.ceil(rng.lognormal(8, scenario.depth_sd, n))
    mean = np.exp(rng.uniform(*np.log(scenario.means), N_GENES)) * depth[:, None] / depth.mean()
    shape = np.broadcast_to(rng.lognormal(0.5, 0.8, N_GENES), mean.shape)
    covariates = np.empty((n, 0))
    if scenario.effect is not None:
        skewed = rng.gamma(2, 1, n) if scenario.skewed == "gamma" else rng.lognormal(0, 0.7, n)
        covariates = np.column_stack([skewed, rng.random(n) < 0.4])
        standard = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)
        fold = np.exp(standard @ rng.normal(0, scenario.effect, (2, N_GENES)))
        mean = mean * fold / fold.mean(axis=0)
        shape = shape * np.exp(-scenario.dispersion_effect * covariates[:, 1:])

    level = rng.gamma(shape)
    # The pairs are equally hard to find at any number of cells.
    rho = min(0.9, 0.3 * np.sqrt(3000 / n))
    normal = rng.standard_normal((n, 2 * N_TRUE_PAIRS))
    normal[:, 1::2] = rho * normal[:, ::2] + np.sqrt(1 - rho**2) * normal[:, 1::2]
    level[:, : normal.shape[1]] = special.gammaincinv(shape[:, : normal.shape[1]], special.ndtr(normal))
    return OneBlock(csr_array(rng.poisson(mean * level / shape))), depth, covariates


def measure(scenario):
    """Return, for each method, the error rates at 0.05 and 0.001, the power at 0.001 and the share of NaN."""
    first, second = np.triu_indices(N_GENES, 1)
    is_true = (first % 2 == 0) & (second == first + 1) & (second < 2 * N_TRUE_PAIRS)
    rates = {"robust": [], "published": []}
    for seed in range(N_REPEATS):
        data = simulate(scenario, np.random.default_rng(seed))
        for method, found in rates.items():
            result = cscore(*data, CscoreSettings(method=method))
            pval = result.pval[first, second]
            is_tested = ~(result.all_zero[first] | result.all_zero[second])
            null, true = pval[is_tested & ~is_true], pval[is_tested & is_true]
            found.append([np.mean(hits) for hits in (null < 0.05, null < 0.001, true < 0.001, np.isnan(null))])
    return [np.mean(found, axis=0) for found in rates.values()]


def main():
    print("Each entry is robust / published.\n")
    print("| Scenario | Errors at 0.05 | Errors at 0.001 | Power at 0.001 | NaN |")
    print("|---|---|---|---|---|")
    for scenario in SCENARIOS:
        columns = zip(*measure(scenario), (3, 4, 2, 3), strict=True)
        entries = [f"{robust:.{digits}f} / {published:.{digits}f}" for robust, published, digits in columns]
        print("|", " | ".join([scenario.name, *entries]), "|", flush=True)


if __name__ == "__main__":
    main()
