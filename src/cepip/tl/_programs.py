"""Programs: what varies together, without naming a gene."""

from collections.abc import Sequence

from anndata import AnnData

from .._core.seeds import Rng, seed_from
from .._docs import documented
from .._pipeline.programs import ProgramSettings, run_programs
from .._read.expression import Exclude, Expression
from .._read.frames import as_names
from .._read.population import Mask, read_population
from .._runtime.parallel import thread_count
from .._store.write import Target

__all__ = ["programs"]


@documented(
    n_genes="How many genes are searched: those that are detected in most cells.",
    min_size="The fewest genes of a program.",
    max_size="The most genes of a program. Of a larger set, the strongest are kept.",
    max_cells="Search a random sample of this many cells in each subset, or with `None` all. Every cell gets scores.",
    exclude="Genes that are kept out of the programs: names, or a boolean array or column of `.var`.",
)
def programs(
    adata: AnnData,
    *,
    donor_key: str | None = None,
    groupby: str | None = None,
    mask_obs: Mask = None,
    n_genes: int = ProgramSettings.n_genes,
    min_size: int = ProgramSettings.min_size,
    max_size: int = ProgramSettings.max_size,
    max_cells: int | None = ProgramSettings.max_cells,
    covariates: str | Sequence[str] | None = (),
    exclude: Exclude = None,
    depth_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    check_values: bool = True,
    rng: Rng = 0,
    key_added: str = "cepip_programs",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the sets of genes that rise together within donors and at equal depth, or that there are none.

    Expects log-normalised values, of one cell type or with `groupby`. A program is named after its hub: its most
    central gene that is detected well enough to be a GOI. A gene may be in more than one. See :doc:`/programs`.

    Returns
    -------
    `None`, or the copy. Sets:

    - `.obsm[key_added]`: each cell's scores, in a column for each hub. They are NaN outside its subsets.
    - `.uns[key_added]`: the tables that :func:`cepip.get.programs` and :func:`cepip.get.program_summary` return.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.programs(adata, donor_key="donor")
    >>> cepip.get.program_summary(adata)["size"].tolist()
    [9]
    >>> cepip.tl.scan(adata, screen_key="cepip_programs")
    """
    target = Target(adata, key_added, "programs", copy)
    settings = ProgramSettings(
        n_genes, min_size, max_size, max_cells, as_names(covariates, "covariates"), depth_key, seed_from(rng)
    )
    expression = Expression(adata, layer, use_raw, gene_symbols, check_values, thread_count(n_jobs)).with_symbols()
    population = read_population(
        expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key
    )
    return run_programs(target, expression, population, settings, exclude)
