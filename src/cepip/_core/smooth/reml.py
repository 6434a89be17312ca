"""REML for a weighted ridge regression with a donor intercept (Wood 2011), from cross-products alone.

Each donor's weights sum to 1. Eliminating the donor intercepts, whose penalty is λ, therefore leaves the
cross-products `within + θ·between` with θ = λ/(1 + λ), and nothing depends on the number of cells or donors.
The response is always the last row and column.
"""

from dataclasses import dataclass

import numpy as np

from ..._runtime.jit import kernel
from ..arrays import Array, Floats, Ints

FREE, CURVATURE, SLOPE, DONOR = -1, 0, 1, 2
"""Which smoothing parameter penalises a column."""


@dataclass(frozen=True)
class Ridge:
    """A fit at the optimal smoothing parameters."""

    coefficients: Floats
    covariance: Floats
    rss: float
    curvature_penalty: float
    edf: float


def fit_ridge(
    within: Floats, between: Floats, penalised_by: Ints, *, n: int, n_donors: int, gamma: float, n_diagonal: int = 0
) -> Ridge:
    """Minimise the REML criterion. `n_donors=0` leaves the donor term out.

    The last `n_diagonal` predictors are free, and orthogonal to each other in both parts. The search eliminates them
    one by one, so its time is linear in their number.
    """
    sizes = np.diag(within + between)[:-1]
    curved, sloped = sizes[penalised_by == CURVATURE], sizes[penalised_by == SLOPE]
    # Each parameter is scanned from where it does nothing to where it removes its term; NaN switches it off.
    scan = np.full((3, 2), np.nan)
    if curved.size:
        scan[CURVATURE] = np.log(max(curved.min(), 1e-18 * curved.max())) - 16, np.log(curved.max()) + 4
    if sloped.size:
        scan[SLOPE] = np.log(sloped[0]) + np.array([-20, 4])
    if n_donors:
        scan[DONOR] = -12, 3
    weight = max(n / gamma - np.count_nonzero(penalised_by == FREE), 0.5) / 2
    n_kept, parts = penalised_by.size - n_diagonal, np.array([within, between])
    kept, gone = np.append(np.arange(n_kept), -1), np.arange(n_kept, penalised_by.size)
    rows = np.concatenate([parts[:, gone[:, None], kept], parts[:, gone, gone, None]], axis=2)
    dense = np.ascontiguousarray(parts[:, kept[:, None], kept])
    problem = dense[0], dense[1], penalised_by[:n_kept], float(n_donors), weight, np.ascontiguousarray(rows)
    penalties = np.exp(_minimise(problem, scan))

    theta = penalties[DONOR] / (1 + penalties[DONOR]) if n_donors else 1.0
    ridge = np.where(penalised_by == FREE, 0.0, penalties[penalised_by])
    system = within + theta * between
    inverse = np.linalg.inv(system[:-1, :-1] + np.diag(ridge))
    coefficients = inverse @ system[:-1, -1]
    contrast = np.append(-coefficients, 1.0)
    rss = max(float(contrast @ (within + theta**2 * between) @ contrast), 0.0)
    edf = ridge.size - ridge @ np.diag(inverse)
    edf += (1 - theta) * (n_donors - theta * np.sum(inverse * between[:-1, :-1]))
    curvature = np.sum((ridge * coefficients**2)[penalised_by == CURVATURE])
    return Ridge(coefficients, inverse * rss / max(n - edf, 1e-9), rss, float(curvature), float(edf))


Problem = tuple[Array, Array, Array, float, float, Array]
"""The last item has the rows of the eliminated columns, within and between, each followed by its diagonal entry."""


@kernel
def _eliminate(rows: Array, column: int, theta: float, multiples: Array) -> float:
    """Return an eliminated column's pivot, and fill in its row divided by that."""
    pivot = max(rows[0, column, -1] + theta * rows[1, column, -1], 1e-15)
    for i in range(multiples.size):
        multiples[i] = (rows[0, column, i] + theta * rows[1, column, i]) / pivot
    return pivot


@kernel
def _cholesky(matrix: Array) -> bool:
    """Factor the lower triangle in place. A pivot lost to rounding is floored, and reported by False."""
    definite = True
    for i in range(matrix.shape[0]):
        for j in range(i + 1):
            value = matrix[i, j]
            for m in range(j):
                value -= matrix[i, m] * matrix[j, m]
            if j < i:
                matrix[i, j] = value / matrix[j, j]
            else:
                floor = 1e-15 * abs(matrix[i, i]) + 1e-300
                definite &= value > floor
                matrix[i, i] = np.sqrt(max(value, floor))
    return definite


@kernel
def _solve(factor: Array, size: int, vector: Array) -> None:
    """Solve in place with the leading `size` rows of a Cholesky factor."""
    for i in range(size):
        for m in range(i):
            vector[i] -= factor[i, m] * vector[m]
        vector[i] /= factor[i, i]
    for i in range(size - 1, -1, -1):
        for m in range(i + 1, size):
            vector[i] -= factor[m, i] * vector[m]
        vector[i] /= factor[i, i]


@kernel
def _criterion(problem: Problem, rho: Array, factor: Array) -> float:
    """Return V at the log penalties `rho`, and leave the penalised system's Cholesky factor in `factor`.

    That has a spare row at its end.
    """
    within, between, penalised_by, n_donors, weight, rows = problem
    p = penalised_by.size
    theta = 1 / (1 + np.exp(-rho[DONOR])) if n_donors else 1.0
    penalties = np.exp(rho[CURVATURE]), np.exp(rho[SLOPE])
    value = -0.5 * n_donors * np.log(theta)
    for i in range(p + 1):
        for j in range(i + 1):
            factor[i, j] = within[i, j] + theta * between[i, j]
        if i < p and penalised_by[i] != FREE:
            factor[i, i] += penalties[penalised_by[i]]
            value -= 0.5 * rho[penalised_by[i]]
    for column in range(rows.shape[1]):
        multiples = factor[p + 1]
        pivot = _eliminate(rows, column, theta, multiples)
        value += 0.5 * np.log(pivot)
        for i in range(p + 1):
            scaled = pivot * multiples[i]
            for j in range(i + 1):
                factor[i, j] -= scaled * multiples[j]
    _cholesky(factor[: p + 1])
    for i in range(p):
        value += np.log(factor[i, i])
    return value + 2 * weight * np.log(factor[p, p])  # the last pivot is the penalised RSS


@kernel
def _derivatives(problem: Problem, rho: Array, factor: Array, gradient: Array, hessian: Array) -> None:
    """Fill in the exact derivatives of V, given the factor at `rho`."""
    _, between, penalised_by, n_donors, weight, rows = problem
    p = penalised_by.size
    theta = 1 / (1 + np.exp(-rho[DONOR])) if n_donors else 1.0
    deviance = factor[p, p] * factor[p, p]
    # change[a] is the system's derivative; its last row then becomes its product with (−β, 1).
    # change[3] is the part of the second derivative in θ that eliminated columns add.
    change, rate = np.zeros((4, p + 1, p + 1)), theta * (1 - theta)
    contrast = np.zeros((1, p + 1))[0]
    for i in range(p + 1):
        for j in range(p + 1):
            change[DONOR, i, j] = rate * between[i, j]
        if i < p and penalised_by[i] != FREE:
            change[penalised_by[i], i, i] = np.exp(rho[penalised_by[i]])
    firsts, multiples = np.zeros((1, 4))[0], factor[p + 1]
    for column in range(rows.shape[1]):
        pivot, moving = _eliminate(rows, column, theta, multiples), rows[1, column]
        firsts[DONOR] += 0.5 * rate * moving[-1] / pivot
        firsts[3] -= 0.5 * (rate * moving[-1] / pivot) ** 2
        for i in range(p + 1):
            rest = moving[i] - moving[-1] * multiples[i]
            for j in range(p + 1):
                change[DONOR, i, j] -= rate * (rest * multiples[j] + multiples[i] * moving[j])
                change[3, i, j] -= 2 * rate * rate * rest * (moving[j] - moving[-1] * multiples[j]) / pivot
    contrast[p] = 1.0
    for i in range(p - 1, -1, -1):
        for m in range(i + 1, p + 1):
            contrast[i] -= factor[m, i] * contrast[m] / factor[i, i]

    pushed = np.zeros((4, p + 1))
    slopes = np.zeros((1, 4))[0]
    for a in range(4 if rows.shape[1] else 3):
        for i in range(p + 1):
            for j in range(p + 1):
                pushed[a, i] += change[a, i, j] * contrast[j]
            slopes[a] += contrast[i] * pushed[a, i] / deviance
        firsts[a] += weight * slopes[a]
        for i in range(p + 1):
            change[a, p, i] = pushed[a, i]
        for i in range(p + 1):
            _solve(factor, p, change[a, i])
        for i in range(p):
            firsts[a] += 0.5 * change[a, i, i]
    for a in range(3):
        gradient[a] = firsts[a]
        for b in range(3):
            hessian[a, b] = -weight * slopes[a] * slopes[b]
            for i in range(p):
                hessian[a, b] -= 2 * weight * pushed[a, i] * change[b, p, i] / deviance
                for j in range(p):
                    hessian[a, b] -= 0.5 * change[a, i, j] * change[b, j, i]
        hessian[a, a] += gradient[a] * (1 - 2 * theta if a == DONOR else 1.0)
    for i in range(p):
        if penalised_by[i] != FREE:
            gradient[penalised_by[i]] -= 0.5
    gradient[DONOR] -= 0.5 * n_donors * (1 - theta)
    hessian[DONOR, DONOR] += 0.5 * n_donors * rate + firsts[3]


@kernel
def _newton(problem: Problem, rho: Array, scan: Array, factor: Array) -> float:
    """Move `rho` to the nearest minimum, or far enough towards infinity, and return V there."""
    work = np.zeros((9, 3))
    gradient, step, trial, hessian, damped = work[0], work[1], work[2], work[3:6], work[6:9]
    rounding = 1e-13 * (1 + problem[4])
    value = _criterion(problem, rho, factor)
    for _ in range(200):
        _derivatives(problem, rho, factor, gradient, hessian)
        moving = 0
        for a in range(3):
            has_room = rho[a] < scan[a, 1] + 24 if gradient[a] < 0 else rho[a] > scan[a, 0] - 10
            if has_room and abs(gradient[a]) > 1e-9 + rounding:
                moving += 1
            else:
                for b in range(3):
                    hessian[a, b] = hessian[b, a] = 0.0
                gradient[a], hessian[a, a] = 0.0, 1.0
        if moving == 0:
            break
        damping = 0.0
        for _ in range(60):
            for a in range(3):
                for b in range(3):
                    damped[a, b] = hessian[a, b]
                damped[a, a] += damping * (abs(hessian[a, a]) + 0.01 * abs(gradient[a]))
                step[a] = -gradient[a]
            if _cholesky(damped):
                break
            damping = max(2 * damping, 0.1)
        _solve(damped, step.size, step)
        longest = max(abs(step[0]), abs(step[1]), abs(step[2]))
        length = min(1.0, 4 / longest)
        while length * longest > 1e-7:
            for a in range(3):
                trial[a] = rho[a] + length * step[a]
            lower = _criterion(problem, trial, factor)
            if lower <= value + rounding:
                break
            length /= 2
        else:
            break
        value = lower
        for a in range(3):
            rho[a] = trial[a]
    return value


@kernel
def _minimise(problem: Problem, scan: Array) -> Array:
    """Scan coarsely and descend from each valley that could hold the minimum: V often has several."""
    factor = np.zeros((problem[2].size + 2, problem[2].size + 1))
    points = (
        20 if scan[CURVATURE, 0] < np.inf else 1,
        5 if scan[SLOPE, 0] < np.inf else 1,
        6 if scan[DONOR, 0] < np.inf else 1,
    )
    # For each slope and curvature penalty: the three log penalties at the best donor penalty, then V.
    profile = np.zeros((points[SLOPE], points[CURVATURE], 4))
    work = np.zeros((2, 3))
    rho, best = work[0], work[1]
    lowest = np.inf
    for s in range(points[SLOPE]):
        for c in range(points[CURVATURE]):
            for d in range(points[DONOR]):
                for a in range(3):
                    if points[a] > 1:
                        rho[a] = scan[a, 0] + (scan[a, 1] - scan[a, 0]) * (c, s, d)[a] / (points[a] - 1)
                value = _criterion(problem, rho, factor)
                if d == 0 or value < profile[s, c, 3]:
                    profile[s, c, 0], profile[s, c, 1], profile[s, c, 2] = rho[0], rho[1], rho[2]
                    profile[s, c, 3] = value
                    lowest = min(lowest, value)
    reach, lowest = lowest + 10, np.inf
    for s in range(points[SLOPE]):
        for c in range(points[CURVATURE]):
            beside = min(profile[s, max(c - 1, 0), 3], profile[s, min(c + 1, points[CURVATURE] - 1), 3])
            if profile[s, c, 3] <= min(beside, reach):
                rho[0], rho[1], rho[2] = profile[s, c, 0], profile[s, c, 1], profile[s, c, 2]
                value = _newton(problem, rho, scan, factor)
                if value < lowest:
                    lowest, best[0], best[1], best[2] = value, rho[0], rho[1], rho[2]
    return best
