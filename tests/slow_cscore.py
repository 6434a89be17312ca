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


def slow_cscore(x, depth, covariates, settings, pairs=None):
    """Return `est` and the published `test_stat` for these pairs (by default all), and the genes' coefficients."""
    n_genes = x.shape[1]
    s = depth[:, None]
    c = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0, ddof=1)

    def design(name, t):
        return np.hstack([t, t * c if settings.covariate_level == "z" else c]) if name in settings.adjust else t

    def each_gene(design, y, weights):
        return np.column_stack([wls(design, y[:, j], weights[:, j]) for j in range(n_genes)])

    def floored(m):
        return np.maximum(m, 0.1 * s * x.sum(axis=0) / s.sum()) if settings.method == "robust" else m

    p, q, d = design("mean", s), design("var", s**2), design("covar", s**2)
    beta = each_gene(p, x, np.ones(x.shape))
    m = p @ beta
    gamma = each_gene(q, (x - m) ** 2 - m, np.ones(x.shape))
    theta = beta[0] ** 2 / gamma[0]
    conv = settings.conv or ("q95" if c.size else "max")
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

    v = gamma[0]
    w = guard(floored(m) + s**2 * beta[0] ** 2 / np.median(theta[theta > 0]))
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
    return SimpleNamespace(
        est=est, test_stat=test_stat, mu_beta=beta, sigma2_beta=gamma, iterations=iterations, residuals=x - m, w=w, d=d
    )
