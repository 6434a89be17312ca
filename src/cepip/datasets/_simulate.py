"""Simulated cohorts with a known module."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import expit

from .._core.arrays import Floats
from .._docs import documented
from .._runtime.errors import check_number
from .._runtime.limits import MAX_SIMULATED_VALUES, check_count, check_product
from .._runtime.memory import check_fits

_N_PARTNERS, _N_OPPOSED, _N_HOUSEKEEPING = 8, 2, 8
_N_NAMED = 1 + _N_PARTNERS + _N_OPPOSED + _N_HOUSEKEEPING
_N_ABUNDANT = 60
_LIBRARY = 5000
_BLOCK_VALUES = 2**22


def toy() -> AnnData:
    """Return a small simulated cohort: `simulate(2000, 300, 24)`, the same every time.

    Returns
    -------
    See :func:`simulate`.

    Examples
    --------
    >>> import cepip
    >>> cepip.datasets.toy().shape
    (2000, 300)
    """
    return simulate(2000, 300, 24)


@documented(
    n_cells="The number of cells.",
    n_genes=f"The number of genes, at least {_N_NAMED}.",
    n_donors="The number of donors.",
    effect="How strongly the module's genes follow its activity. With 0, they share only sequencing depth.",
    depth_sd="The standard deviation of log sequencing depth.",
)
def simulate(
    n_cells: int = 2000,
    n_genes: int = 300,
    n_donors: int = 24,
    *,
    effect: float = 1.0,
    depth_sd: float = 0.35,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate UMI counts of a cohort in which one module's activity varies between cells and donors.

    `GOI` and `MOD1` to `MOD8` rise with the activity, `NEG1` and `NEG2` fall, and `HK1` to `HK8` and the genes
    `G1`, `G2`, … ignore it. In a tenth of the cells the GOI does not follow the others. Donors whose activity is
    higher have lower `cognition`, more `pathology`, and more often the `diagnosis` "case".

    Returns
    -------
    - `.X`: `log1p` of counts per 10,000, sparse. `.layers["counts"]`: the counts.
    - `.obs`: `donor`, `cell_type`, `total_counts` (of a library that has more genes than these), the true `activity`
      and `follows_module`; and by donor `age`, `sex`, `cognition`, `pathology` and `diagnosis`.
    - `.var`: `role`, which is "goi", "partner", "opposed", "housekeeping" or "background".

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.simulate(500, 50, 10, rng=1)
    """
    check_count("n_cells", n_cells, 1)
    check_count("n_genes", n_genes, _N_NAMED)
    check_product(MAX_SIMULATED_VALUES, n_cells=n_cells, n_genes=n_genes)
    check_number("n_donors", n_donors, 1, n_cells, whole=True)
    check_number("effect", effect, -10, 10)
    check_number("depth_sd", depth_sd, 0, 3)
    check_fits(
        _memory_needed(n_cells, n_genes), f"Simulating {n_cells:,} × {n_genes:,}", "Ask for fewer cells or genes."
    )
    rng = np.random.default_rng(rng)
    sizes = 1 + rng.multinomial(n_cells - n_donors, rng.dirichlet(np.full(n_donors, 12.0)))
    donor, burden = np.repeat(np.arange(n_donors), sizes), rng.normal(size=n_donors)
    activity = 0.45 * burden[donor] + 0.9 * rng.normal(size=n_cells)
    follows = rng.random(n_cells) > 0.1
    depth = np.round(_LIBRARY * rng.lognormal(0, depth_sd, n_cells)) + 1

    goi = 14 * np.exp(0.95 * effect * np.where(follows, activity, rng.normal(size=n_cells)))
    levels = rng.uniform(14, 36, _N_PARTNERS), rng.uniform(12, 18, _N_OPPOSED)
    # As in real data, most genes are rarely detected; a few are as abundant as the module's.
    abundant = min(n_genes - _N_NAMED, _N_ABUNDANT)
    others = np.concatenate(
        [rng.lognormal(2.6, 0.5, _N_HOUSEKEEPING + abundant), rng.lognormal(-2.6, 1.4, n_genes - _N_NAMED - abundant)]
    )
    blocks = []
    for start in range(0, n_cells, max(1, _BLOCK_VALUES // n_genes)):
        cells = slice(start, start + max(1, _BLOCK_VALUES // n_genes))
        drive = effect * activity[cells, None]
        module = np.hstack(
            [goi[cells, None], levels[0] * (0.06 + 1.6 * expit(2 * drive - 0.6)), levels[1] * np.exp(-drive)]
        )
        means = np.hstack([module, np.broadcast_to(others, (len(drive), others.size))]) * (
            depth[cells, None] / _LIBRARY
        )
        means[:, : _N_NAMED + abundant] *= rng.gamma(20, 1 / 20, (len(drive), _N_NAMED + abundant))
        blocks.append(sparse.csr_matrix(rng.poisson(means), dtype=np.float32))
    counts = sparse.vstack(blocks, format="csr")
    total = np.maximum(depth, np.asarray(counts.sum(axis=1)).ravel())
    logged = counts.copy()
    logged.data *= np.repeat((1e4 / total).astype(np.float32), np.diff(counts.indptr))
    np.log1p(logged.data, out=logged.data)

    obs = _donor_table(burden, rng).iloc[donor].set_axis(pd.Index([f"cell{i}" for i in range(n_cells)], dtype=object))
    obs["cell_type"] = _categorical(rng.integers(2, size=n_cells), ["A", "B"])
    obs = obs.assign(total_counts=total, activity=activity, follows_module=follows)
    return AnnData(logged, obs, _gene_table(n_genes), uns={"log1p": {"base": None}}, layers={"counts": counts})


def _memory_needed(n_cells: int, n_genes: int) -> float:
    """Estimate the peak bytes: of the non-zeros, the cells' and the genes' tables, and one dense block."""
    detected = 0.15 * n_genes + 0.85 * min(n_genes, _N_NAMED + _N_ABUNDANT)
    return n_cells * (28 * detected + 200) + 200 * n_genes + 32 * min(float(n_cells) * n_genes, _BLOCK_VALUES)


def _categorical(codes: np.ndarray, levels: list[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))


def _donor_table(burden: Floats, rng: np.random.Generator) -> pd.DataFrame:
    n = burden.size
    return pd.DataFrame(
        {
            "donor": _categorical(np.arange(n), [f"D{i + 1:0{len(str(n))}}" for i in range(n)]),
            "age": np.round(rng.normal(78, 7, n)),
            "sex": _categorical(rng.permutation(n) % 2, ["F", "M"]),
            "cognition": np.round(24 - 3 * burden + rng.normal(0, 2, n), 1),
            "pathology": np.round(3 + 0.6 * burden + rng.normal(0, 1, n), 2),
            "diagnosis": _categorical((burden + rng.normal(0, 0.7, n) > 0).astype(int), ["control", "case"]),
        }
    )


def _gene_table(n_genes: int) -> pd.DataFrame:
    counts = {"MOD": _N_PARTNERS, "NEG": _N_OPPOSED, "HK": _N_HOUSEKEEPING, "G": n_genes - _N_NAMED}
    names = ["GOI", *(f"{prefix}{i + 1}" for prefix, count in counts.items() for i in range(count))]
    roles = _categorical(
        np.repeat(range(5), [1, *counts.values()]), ["goi", "partner", "opposed", "housekeeping", "background"]
    )
    return pd.DataFrame({"role": roles}, pd.Index(names, dtype=object))
