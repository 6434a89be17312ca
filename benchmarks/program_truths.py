"""Data sets whose gene programs are known, and a score for the programs that a method finds in them.

`TRUTHS[name](seed)` has log-normalised values, their counts in a layer, and each program's genes in `uns["truth"]`.
Even seeds take the cells of velmeshev's microglia, which are shallow, and odd seeds those of onek1k's CD4 T cells.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from common import real
from lookalike import lookalike

STRENGTH = 0.7


@cache
def template(parity):
    name, cell_type = [("velmeshev", "Microglia"), ("onek1k", "cd4nc")][parity]
    adata = real(name)
    adata = adata[adata.obs["cell_type"] == cell_type]
    # Plain strings, which every version of anndata writes.
    obs = pd.DataFrame(
        {"donor": pd.Categorical(list(adata.obs["donor"])), "total_counts": adata.obs["total_counts"].to_numpy()},
        list(adata.obs_names),
    )
    return AnnData(adata.layers["counts"].copy(), obs, pd.DataFrame(index=list(adata.var_names)))


def planted(cells, seed, sizes=(8, 15, 30, 60)):
    adata = lookalike(cells, seed, programs=sizes, strength=STRENGTH)
    program = adata.var.pop("program")
    adata.uns["truth"] = {f"p{number}": list(adata.var_names[program == number]) for number in range(len(sizes))}
    return adata


def lognormal(rng, n_cells, correlation):
    """Return activities of mean 1, cells by programs, whose logs have the given correlation matrix."""
    normal = rng.multivariate_normal(np.zeros(len(correlation)), correlation, n_cells)
    return np.exp(STRENGTH * normal - STRENGTH**2 / 2)


def tenths(rng, n_cells):
    """Return three activities of mean 1, each four times as high in its own tenth of the cells."""
    return np.where(rng.permutation(n_cells)[:, None] % 10 == np.arange(3), 4, 1) / 1.3


def harder(seed, activities, size=20, shared=0):
    """Draw counts as `lookalike` does, but with any activities, and `shared` genes in neighbouring programs."""
    rng, cells = np.random.default_rng(seed), template(seed % 2)
    counts, depth = sparse.csr_array(cells.X), cells.obs["total_counts"].to_numpy(float)
    donor = pd.factorize(cells.obs["donor"])[0]
    genes = np.argsort(-counts.sum(axis=0), kind="stable")[:2000]
    counts, names = counts[:, genes], cells.var_names[genes]
    overall = counts.sum(axis=0) / depth.sum()
    of_donor = sparse.csr_array((np.ones(donor.size), (donor, np.arange(donor.size))))
    rates = ((of_donor @ counts).toarray() + 2000 * overall) / ((of_donor @ depth)[:, None] + 2000)
    mean = depth[:, None] * rates[donor] * rng.gamma(5, 1 / 5, (donor.size, genes.size))

    activity, step, truth = activities(rng, donor.size), size - shared, {}
    pool = 5 + rng.permutation(4 * (activity.shape[1] * step + shared))
    for number in range(activity.shape[1]):
        members = np.sort(pool[number * step :][:size])
        mean[:, members] *= activity[:, [number]]
        truth[f"p{number}"] = list(names[members])

    drawn = rng.poisson(mean).astype(np.float32)
    return AnnData(
        sparse.csr_matrix(np.log1p(drawn / depth[:, None] * 1e4)),
        cells.obs.copy(),
        pd.DataFrame(index=names),
        uns={"truth": truth},
        layers={"counts": sparse.csr_matrix(drawn)},
    )


TRUTHS: dict[str, Callable[[int], AnnData]] = {
    "none": lambda seed: planted(template(seed % 2), seed, sizes=()),
    "planted": lambda seed: planted(template(seed % 2), seed),
    "correlated": partial(harder, activities=partial(lognormal, correlation=0.5 + 0.5 * np.eye(3))),
    "opposed": partial(harder, activities=partial(lognormal, correlation=np.kron(np.eye(2), [[1, -1], [-1, 1]]))),
    "overlapping": partial(harder, activities=partial(lognormal, correlation=np.eye(3)), size=25, shared=5),
    "rare": partial(harder, activities=tenths),
}


def timing_data(n_cells):
    """Return the planted truth in 2,000 genes, on microglia drawn with replacement."""
    cells = template(0)
    rows = np.random.default_rng(0).integers(cells.n_obs, size=n_cells)
    return planted(AnnData(cells.X[rows], cells.obs.iloc[rows].set_axis(np.arange(n_cells).astype(str)), cells.var), 0)


def score(truth, found):
    """Return the true programs' mean F1 (NaN if there are none), and the number of false programs.

    `truth` is `uns["truth"]`, and `found` holds lists of genes. They are matched one to one, and a true program that
    is left over scores 0. A found program is false if under half of its genes are in the true programs, taken together.
    """
    true, found = [set(genes) for genes in truth.values()], [set(genes) for genes in found]
    members = set().union(*true)
    n_false = sum(2 * len(genes & members) < len(genes) for genes in found)
    if not true:
        return np.nan, n_false
    f1 = np.array([[2 * len(one & other) / (len(one) + len(other)) for other in found] for one in true])
    return float(f1[linear_sum_assignment(f1, maximize=True)].sum() / len(true)), n_false
