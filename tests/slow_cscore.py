"""CS-CORE the obvious way: one dense regression for each gene and each pair."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from types import SimpleNamespace

import numpy as np
from scipy.sparse import csr_array


@dataclass
class Blocks:
    """Counts in memory, handed out `size` cells at a time."""

    matrix: csr_array
    size: int = 65_536

    @property
    def shape(self):
        return self.matrix.shape

    def map_cells(self, func):
        for start in range(0, self.shape[0], self.size):
            cells = slice(start, min(start + self.size, self.shape[0]))
            yield func(self.matrix[cells], cells)

    def take_cells(self, positions):
        return Blocks(self.matrix[positions], self.size)


def wls(design, y, weights):
    return np.linalg.solve((design.T * weights) @ design, (design.T * weights) @ y)


def guard(w):
    return np.where(np.isfinite(w) & (w > 0), w, 1)


class Regressions:
    """The designs of the mean (p), the variance (q) and the covariance (d), and the floor of the weights."""

    def __init__(self, x, depth, covariates, settings):
        s = self.s = depth[:, None]
        c = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0, ddof=1)

        def design(name, t):
            return np.hstack([t, t * c if settings.covariate_level == "z" else c]) if name in settings.adjust else t

        self.p, self.q, self.d = design("mean", s), design("var", s**2), design("covar", s**2)
        self.floor = 0.1 * s * x.sum(axis=0) / s.sum() if settings.method == "robust" else -np.inf

    def floored(self, m):
        return np.maximum(m, self.floor)


def slow_cscore(x, depth, covariates, settings, pairs=None):
    """Return `est` and the published `test_stat` for these pairs (by default all), and the genes' coefficients."""
    fit = slow_genes(x, depth, covariates, settings)
    return SimpleNamespace(**vars(fit), **vars(slow_pairs(x, depth, covariates, settings, fit, pairs)))


def slow_genes(x, depth, covariates, settings):
    """Return the genes' coefficients and fitted means, and the number of rounds."""
    model = Regressions(x, depth, covariates, settings)
    s, p, q, floored = model.s, model.p, model.q, model.floored

    def each_gene(design, y, weights):
        return np.column_stack([wls(design, y[:, j], weights[:, j]) for j in range(x.shape[1])])

    beta = each_gene(p, x, np.ones(x.shape))
    m = p @ beta
    gamma = each_gene(q, (x - m) ** 2 - m, np.ones(x.shape))
    theta = beta[0] ** 2 / gamma[0]
    conv = settings.conv or ("q95" if covariates.size else "max")
    iterations = 0
    for _ in range(settings.n_iter + 1):
        iterations += 1
        tau = np.median(theta[theta > 0])
        beta = each_gene(p, x, 1 / guard(floored(m) + s**2 * beta[0] ** 2 / tau))
        m = p @ beta
        gamma = each_gene(q, (x - m) ** 2 - m, 1 / guard((floored(m) + floored(m) ** 2 / tau) ** 2))
        old, theta = theta, beta[0] ** 2 / gamma[0]
        change = np.abs(np.log((theta / old)[(theta > 0) & (old > 0)]))
        if (change.max() if conv == "max" else np.quantile(change, 0.95)) <= settings.eps:
            break
    return SimpleNamespace(mu_beta=beta, sigma2_beta=gamma, means=m, iterations=iterations)


def slow_pairs(x, depth, covariates, settings, fit, pairs=None):
    """Return `est` and the published `test_stat`, given the coefficients of any `fit`."""
    model = Regressions(x, depth, covariates, settings)
    s, d, n_genes = model.s, model.d, x.shape[1]
    m, mu, v = model.p @ fit.mu_beta, fit.mu_beta[0], fit.sigma2_beta[0]
    w = guard(model.floored(m) + s**2 * mu**2 / np.median((mu**2 / v)[v > 0]))
    variance = m + s**2 * v
    est, test_stat = np.full((2, n_genes, n_genes), np.nan)
    for j, k in combinations_with_replacement(range(n_genes), 2) if pairs is None else pairs:
        y = (x[:, j] - m[:, j]) * (x[:, k] - m[:, k])
        sigma = wls(d, y, 1 / (w[:, j] * w[:, k]))[0]
        value = np.clip(sigma / np.sqrt(v[j] * v[k]), -1, 1) if v[j] > 0 and v[k] > 0 else 0
        est[j, k] = est[k, j] = 1 if j == k else value
        u = 1 / (variance[:, j] * variance[:, k])
        radicand = np.linalg.inv((d.T * u) @ d)[0, 0]
        test_stat[j, k] = test_stat[k, j] = wls(d, y, u)[0] / np.sqrt(radicand) if radicand > 0 else np.nan
    return SimpleNamespace(est=est, test_stat=test_stat)
