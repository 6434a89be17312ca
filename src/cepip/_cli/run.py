"""`cepip run`."""

from argparse import Namespace

import pandas as pd
from anndata import AnnData

from .._pipeline.inherited import CountsLayer
from .._pipeline.messages import logger
from .._read.counts import add_normalised_layer, counts_unless_named, named_counts
from .._read.donor_table import read_donor_table
from .._read.expression import NORMALISED_LAYER, Expression
from .._runtime.errors import InputError
from .._store.stored import result_keys
from .analyse import analyse_gene, analyse_programs, excluded
from .comparison import Comparison
from .downstream import follow_up
from .files import read_file
from .mistakes import check_flags, check_names
from .output import Findings, Output
from .replicate import ReferenceResults
from .where import choose_cells


def main(options: Namespace) -> int:
    """Analyse a file."""
    check_flags(options)
    output = Output.open(options.out, figures=options.figures, annotated=options.h5ad)
    needed = [*options.compare, *options.outcomes, *options.donor_covariates]
    table = options.donor_table and read_donor_table(options.donor_table, [options.donor_key, "donor"], needed)
    replication = options.reference and ReferenceResults.open(options.reference, options.reference_level)
    adata = read_file(options.data, backed=options.backed)
    output.save(adata, found := analyse(adata, options, table, replication), options.data.name)
    if found.mistakes:
        raise InputError(f"{found.mistakes[0]} The rest is saved.")
    return 0


def analyse(
    adata: AnnData, options: Namespace, table: pd.DataFrame | None = None, replication: ReferenceResults | None = None
) -> Findings:
    """Check the names in the options against the data, and then do all that they ask for."""
    if replication:
        options.donor_key = options.donor_key or replication.donor_key_in(adata)
    expression = Expression(adata, options.layer, options.use_raw, options.gene_symbols, options.check_values)
    expression = (_counts_to_normalise(expression, options) if options.normalize else expression).with_symbols()
    cells = choose_cells(adata, options.where, options.mask_obs)
    variables = check_names(expression, cells, table, options)
    expression.allowed(excluded(options))
    comparison = Comparison.plan(expression, variables, options) if options.compare else None
    if options.normalize:
        logger.info("Normalising the counts in %s.", expression.slot)
        has_results = bool(result_keys(adata, "fit") or result_keys(adata, "programs"))
        add_normalised_layer(expression, options.depth_key, may_replace=has_results)
        options.layer, options.use_raw = NORMALISED_LAYER, False
    if replication:
        found = replication.run(adata, cells, options)
    else:
        found = analyse_gene(adata, cells, options) if options.goi else analyse_programs(adata, cells, options)
    follow_up(adata, found, comparison, table, options)
    return found


def _counts_to_normalise(expression: Expression, options: Namespace) -> Expression:
    if options.counts_layer and options.layer is None and not options.use_raw:
        with CountsLayer().in_use():
            return named_counts(expression, options.counts_layer)
    return counts_unless_named(expression)
