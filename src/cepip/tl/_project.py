"""Replication: a finished analysis, applied to other cells."""

import os
from dataclasses import replace

from anndata import AnnData

from .._core.seeds import Rng, seed_from
from .._docs import documented
from .._pipeline.project import Reference, project_analysis, project_programs
from .._pipeline.steps.project import ProjectionScale, ProjectStep
from .._read.expression import Expression
from .._read.population import Mask, read_population
from .._runtime.errors import InputError, arg
from .._runtime.parallel import thread_count
from .._store.write import Target

__all__ = ["project"]


@documented(
    adata="The new cells, as log-normalised values.",
    reference="The AnnData that holds the result, or the path of its h5ad file or zarr folder. Its matrix is not read.",
    donor_key="The column of `.obs` that names each cell's donor. By default the reference's, if there is one here.",
    key='The name of the reference\'s result: an analysis, or programs. By default `"cepip"`, or else its only one.',
    scale='`"absolute"` keeps the thresholds. `"rank"` maps these cells\' quantiles to the reference\'s, for another\n'
    "assay. By default it is absolute, unless the median depths differ more than twofold: then you must choose.\n"
    "Programs have no thresholds, and ignore it.",
    subset="One level of the reference's `groupby`, to be applied to all the chosen cells.",
    groupby="A column of `.obs`, each of whose levels is tested on its own. If the reference had a `groupby`, this\n"
    "defaults to it, and levels are matched by name.",
    mask_obs="The cells to project, as a boolean array or column. By default the reference's column, if it is here.",
    gene_symbols="A column of `.var` with the names that the genes are matched by: here, in the reference, or in both.",
    key_added="The name to store the result under. By default, that of the reference's.",
)
def project(
    adata: AnnData,
    reference: AnnData | str | os.PathLike[str],
    *,
    donor_key: str | None = None,
    key: str | None = None,
    scale: ProjectionScale | None = None,
    subset: object | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    depth_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    check_values: bool = True,
    rng: Rng = 0,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Label new cells by a finished analysis, or score them for programs, and test whether the finding holds in them.

    Nothing is refitted, and the reference is not changed. See :doc:`/replication`.

    Returns
    -------
    `None`, or the copy. Sets what :func:`cepip` or :func:`programs` sets, so that later steps follow as usual.
    :func:`cepip.get.summary` says whether it `replicates`, and :func:`cepip.get.project` has the whole test.

    Examples
    --------
    >>> import cepip
    >>> reference, new = cepip.datasets.toy(), cepip.datasets.simulate(1000, 300, 12, rng=1)
    >>> cepip.tl.cepip(reference, "GOI", donor_key="donor")
    >>> cepip.tl.project(new, reference, donor_key="donor")
    >>> cepip.get.summary(new)["replicates"].tolist()
    [True]
    """
    known = Reference(reference, key, subset)
    key = known.stored.key
    target = Target(adata, key if key_added is None else key_added, known.stored.kind, copy)
    if adata is reference and target.key == key and not copy:
        raise InputError(f"This would replace the reference's result. Pass {arg('copy', True)}, or a `key_added`.")
    step = ProjectStep(known.file, key, known.subset, scale, seed_from(rng))
    expression = Expression(adata, layer, use_raw, None, check_values, thread_count(n_jobs))
    expression = replace(expression, gene_symbols=known.gene_symbols(gene_symbols, expression)).with_symbols()
    depth_key = known.inherited("depth_key", depth_key, adata.obs.columns)
    population = read_population(
        expression,
        mask_obs=known.inherited("mask_obs", None, adata.obs.columns) if mask_obs is None else mask_obs,
        groupby=known.groupby(groupby, adata),
        donor_key=known.inherited("donor_key", donor_key, adata.obs.columns),
        depth_key=depth_key,
    )
    run = project_analysis if target.kind == "fit" else project_programs
    return run(target, expression, population, known, step, gene_symbols=gene_symbols, depth_key=depth_key)
