"""The real populations, and look-alikes of them, on which tests are calibrated."""

from itertools import product

import numpy as np

from common import real
from lookalike import lookalike

POPULATIONS = {
    "velmeshev": ("AST-FB", "Endothelial", "Microglia"),
    "onek1k": ("cd4nc", "bmem", "monoc"),
    "microglia": (None,),
}


def population(name, cell_type):
    adata = real(name)
    return adata if cell_type is None else adata[adata.obs["cell_type"] == cell_type].copy()


def populations():
    for name, cell_types in POPULATIONS.items():
        for cell_type in cell_types:
            yield f"{name} {cell_type or ''}", population(name, cell_type)


def scenarios():
    """Yield a label, a function that draws a data set, and the donor key."""
    templates = {"shallow": population("velmeshev", "Microglia"), "deep": population("microglia", None)}
    for template in templates.values():
        template.X = template.layers.pop("counts")
    templates["deep"].X = 10 * templates["deep"].X  # about 16,000 counts a cell
    templates["deep"].obs["total_counts"] *= 10
    for (depth, template), n_cells, donors in product(templates.items(), (200, 1000, 5000), (True, False)):

        def draw(seed, template=template, n_cells=n_cells, donors=donors, **truth):
            cells = np.random.default_rng(seed).choice(template.n_obs, n_cells, replace=n_cells > template.n_obs)
            return lookalike(template[cells], seed, donor_means=donors, **truth)

        yield f"{depth}, {n_cells:,} cells, {'with' if donors else 'no'} donors", draw, "donor" if donors else None
