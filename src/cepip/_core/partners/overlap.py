"""How much the partners of several GOIs overlap."""

import numpy as np
from scipy import sparse

from ..arrays import Floats, Ints


def overlaps(modules: list[Ints]) -> tuple[Ints, Floats, Ints]:
    """Return each set's most similar other (or −1), their Jaccard index, and how many others it overlaps."""
    sizes = np.array([genes.size for genes in modules])
    members = np.unique(np.concatenate(modules), return_inverse=True)[1]
    membership = sparse.csr_array(
        (np.ones(members.size), members, np.append(0, np.cumsum(sizes))), (sizes.size, members.size + 1)
    )
    shared = (membership @ membership.T).tocoo()
    other = shared.row != shared.col
    first, second, count = shared.row[other], shared.col[other], shared.data[other]
    jaccard = sparse.csr_array((count / (sizes[first] + sizes[second] - count), (first, second)), shared.shape)
    n_others = np.diff(jaccard.indptr)
    return np.where(n_others > 0, jaccard.argmax(axis=1), -1), jaccard.max(axis=1).toarray().ravel(), n_others
