"""The one-dimensional thin-plate regression spline (Wood 2003), as piecewise cubics."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..._runtime.jit import kernel, vector_kernel
from ..arrays import Array, Floats, Ints
from ..rsample import sample
from ..tables import Table

MAX_KNOTS = 2000


@dataclass(frozen=True)
class Cubics:
    """Piecewise cubic functions that share their pieces. The first piece extends to the left of the second."""

    starts: Floats
    coefficients: Floats
    """Pieces × powers 0 to 3 of (x − start) × functions."""

    def __call__(self, x: Floats) -> Floats:
        """Evaluate every function: points × functions."""
        return _evaluate(self.starts, self.coefficients, np.array(x, np.float64, ndmin=1))

    @classmethod
    def from_table(cls, table: Table) -> "Cubics":
        """Rebuild one function from `to_table`."""
        return cls(np.array(table["start"]), np.stack([table[f"c{power}"] for power in range(4)], axis=1)[:, :, None])

    def to_table(self) -> Table:
        """Tabulate the pieces of the first function."""
        return {"start": self.starts} | {f"c{power}": self.coefficients[:, power, 0] for power in range(4)}

    def combine(self, weights: Floats) -> "Cubics":
        """Return the weighted sum of the functions."""
        pieces = self.starts.size
        return Cubics(self.starts, (self.coefficients.reshape(4 * pieces, -1) @ weights).reshape(pieces, 4, 1))


@kernel
def _bin(value: float, origin: float, scale: float, n_bins: int) -> int:
    place = (value - origin) * scale
    return int(min(place, n_bins - 1)) if place > 0 else 0


@vector_kernel
def _evaluate(starts: Array, coefficients: Array, x: Array) -> Array:
    """Look each point's piece up in even bins, and bisect only among the few that start in its bin."""
    n_bins = min(2 * starts.size, x.size // 2) + 1
    scale = (n_bins - 1) / max(starts[-1] - starts[0], 1e-300)
    last_before = np.zeros(n_bins + 1, np.int64)
    for piece in range(starts.size):
        last_before[_bin(starts[piece], starts[0], scale, n_bins) + 1] = piece
    for place in range(n_bins):
        last_before[place + 1] = max(last_before[place], last_before[place + 1])
    values = np.empty((x.size, coefficients.shape[2]))
    for i in range(x.size):
        place = _bin(x[i], starts[0], scale, n_bins)
        piece = last_before[place]
        width = last_before[place + 1] - piece + 1
        while width > 1:
            half = width >> 1
            piece += half * (starts[np.uint64(piece + half)] <= x[i])
            width -= half
        t = x[i] - starts[piece]
        for j in range(coefficients.shape[2]):
            upper = coefficients[piece, 2, j] + t * coefficients[piece, 3, j]
            values[i, j] = coefficients[piece, 0, j] + t * (coefficients[piece, 1, j] + t * upper)
    return values


@dataclass(frozen=True)
class Basis:
    """The functions 1, x and Σⱼ uⱼ|x − κⱼ|³ for the leading eigenvectors u of |κᵢ − κⱼ|³."""

    functions: Cubics
    eigenvalues: Floats
    constraints: Floats
    """[1, κ]ᵀU, to which the curved coefficients must be orthogonal."""

    def curved_columns(self, k: int) -> Floats:
        """Return the k − 2 mixtures of the first k curved functions whose curvature penalty is a plain ridge."""
        null_space = np.linalg.svd(self.constraints[:, :k])[2][2:].T
        penalty, rotation = np.linalg.eigh(null_space.T @ (self.eigenvalues[:k, None] * null_space))
        # Knots that differ only by rounding give directions without curvature.
        return null_space @ rotation / np.sqrt(np.maximum(penalty, 1e-14 * abs(self.eigenvalues[0])))


def thin_plate_basis(distinct_x: Floats, k: int) -> Basis:
    """Build the basis on sorted distinct values. It serves every size up to `k`."""
    knots = distinct_x if distinct_x.size <= MAX_KNOTS else distinct_x[_knot_positions(distinct_x.size)]
    centre, scale = knots.mean(), knots.std()
    scaled = (knots - centre) / scale
    eigenvalues, vectors = _leading_eigenpairs(scaled, k)
    coefficients = _piece_coefficients(scaled, vectors, scale)
    constraints = np.stack([vectors.sum(axis=1), vectors @ scaled])
    return Basis(Cubics(np.append(knots[0], knots), coefficients), eigenvalues, constraints)


@lru_cache(maxsize=32)
def _knot_positions(count: int) -> Ints:
    return np.sort(sample(count, MAX_KNOTS, seed=1))


def _leading_eigenpairs(knots: Floats, k: int) -> tuple[Floats, Floats]:
    """Return the k eigenvalues of largest size, and their vectors as rows."""
    steps = k + 12 + k // 4
    while 2 * steps < knots.size:
        diagonal, beside, krylov = _lanczos(knots, steps)
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[:-1], -1))
        top = np.argsort(-np.abs(values))[:k]
        residuals = np.abs(beside[-1] * vectors[-1, top])
        if np.all(residuals <= 1e-9 * np.abs(values[top]) + 1e-17 * abs(values[top[0]])):
            return values[top], vectors[:, top].T @ krylov[:-1]
        steps *= 2
    values, vectors = np.linalg.eigh(np.abs(knots[:, None] - knots) ** 3)
    top = np.argsort(-np.abs(values))[:k]
    return values[top], np.ascontiguousarray(vectors[:, top].T)


@kernel
def _signed_moments(knots: Array, weights: Array, out: Array) -> None:
    """Fill out[i, m] with Σⱼ ±wⱼκⱼᵐ, where the first i knots count as plus and the others as minus."""
    m0 = m1 = m2 = m3 = 0.0
    for i in range(knots.size):
        term = weights[i] * knots[i]
        m0, m1, m2, m3 = m0 - weights[i], m1 - term, m2 - term * knots[i], m3 - term * knots[i] * knots[i]
    out[0, 0], out[0, 1], out[0, 2], out[0, 3] = m0, m1, m2, m3
    for i in range(knots.size):
        term = 2 * weights[i] * knots[i]
        m0, m1, m2, m3 = m0 + 2 * weights[i], m1 + term, m2 + term * knots[i], m3 + term * knots[i] * knots[i]
        out[i + 1, 0], out[i + 1, 1], out[i + 1, 2], out[i + 1, 3] = m0, m1, m2, m3


@kernel
def _cubed_distances(moments: Array, piece: int, t: float) -> float:
    return ((moments[piece, 0] * t - 3 * moments[piece, 1]) * t + 3 * moments[piece, 2]) * t - moments[piece, 3]


@kernel
def _piece_coefficients(knots: Array, vectors: Array, scale: float) -> Array:
    """Expand the basis functions about each piece's start, in the units of unscaled x."""
    coefficients = np.zeros((knots.size + 1, 4, 2 + vectors.shape[0]))
    moments = np.empty((knots.size + 1, 4))
    unit = 1 / scale
    for j in range(vectors.shape[0]):
        _signed_moments(knots, vectors[j], moments)
        for piece in range(knots.size + 1):
            t = knots[max(piece - 1, 0)]
            m0, m1, m2 = moments[piece, 0], moments[piece, 1], moments[piece, 2]
            coefficients[piece, 0, 2 + j] = _cubed_distances(moments, piece, t)
            coefficients[piece, 1, 2 + j] = 3 * ((m0 * t - 2 * m1) * t + m2) * unit
            coefficients[piece, 2, 2 + j] = 3 * (m0 * t - m1) * unit * unit
            coefficients[piece, 3, 2 + j] = m0 * unit * unit * unit
    for piece in range(knots.size + 1):
        coefficients[piece, 0, 0] = 1.0
        coefficients[piece, 0, 1] = knots[max(piece - 1, 0)]
        coefficients[piece, 1, 1] = unit
    return coefficients


@vector_kernel
def _lanczos(knots: Array, steps: int) -> tuple[Array, Array, Array]:
    """Tridiagonalise |κᵢ − κⱼ|³, whose product with a vector takes linear time."""
    n = knots.size
    krylov = np.zeros((steps + 1, n))
    diagonal, beside = np.zeros(steps), np.zeros(steps)
    moments = np.empty((n + 1, 4))
    for step in range(steps + 1):
        new = krylov[step]
        if step == 0:
            for i in range(n):
                new[i] = np.sin(1.0 + 0.7 * i * i)  # any vector without symmetry
        else:
            _signed_moments(knots, krylov[step - 1], moments)
            for i in range(n):
                new[i] = _cubed_distances(moments, i, knots[i])
        # Eigenvalues fall as j⁻⁴, so one pass of Gram-Schmidt is not enough.
        for _ in range(2):
            for earlier in range(step - 1, -1, -1):
                old = krylov[earlier]
                overlap = 0.0
                for i in range(n):
                    overlap += old[i] * new[i]
                for i in range(n):
                    new[i] -= overlap * old[i]
                if earlier == step - 1:
                    diagonal[earlier] += overlap
        norm = 0.0
        for i in range(n):
            norm += new[i] * new[i]
        norm = np.sqrt(norm)
        for i in range(n):
            new[i] /= norm + 1e-300
        if step > 0:
            beside[step - 1] = norm
    return diagonal, beside, krylov
