"""What follows the method: donors, conditions, genes and the checks of trust."""

from argparse import Namespace
from functools import partial

import pandas as pd
from anndata import AnnData

from .. import get, tl
from .._core.deg import CONTRASTS, DegSettings
from .._pipeline.steps.associate import AssociateStep
from .._report.checks import run_cheap_checks
from .._store.stored import Stored
from .comparison import Comparison
from .messages import Flags, about
from .output import Findings
from .parser import ASSOCIATION_FLAGS, DEG_FLAGS, given


def follow_up(
    adata: AnnData, found: Findings, comparison: Comparison | None, table: pd.DataFrame | None, options: Namespace
) -> None:
    """Run the later steps on each result, as far as it allows them."""
    notes = found.notes
    if not found.analyses and (options.outcomes or options.deg in {"donor", "cell"}):
        notes.add("There are no states, so neither outcomes nor genes were tested.")
    for key, level in found.analyses.items():
        optional = partial(found.step, level=level)
        has_states = "group" in Stored(adata, key).cell_values
        with about(level):
            if options.checks:
                run_cheap_checks(adata, key, options.n_jobs, notes, level)
            if options.donor_key and (has_states or options.outcomes):
                with optional("The states were not related to the donors", is_asked=bool(options.outcomes)):
                    _relate_to_donors(adata, key, table, options)
            if comparison:
                with optional("The states were not compared"):
                    comparison.run(key, options, notes)
            if options.deg in {"donor", "cell"} or (options.deg is None and options.donor_key and has_states):
                with optional("The genes were not tested between the states", is_asked=options.deg is not None):
                    _test_genes(adata, key, None if options.deg else CONTRASTS[0], options)
    for key in found.programs:
        if comparison and len(get.program_summary(adata, key=key)):
            with found.step("The programs were not compared"):
                comparison.run(key, options, notes)


def _relate_to_donors(adata: AnnData, key: str, table: pd.DataFrame | None, options: Namespace) -> None:
    tl.donor_shares(adata, key=key)
    if options.outcomes:
        with Flags(ASSOCIATION_FLAGS).in_use():
            tl.associate(
                adata,
                options.outcomes,
                covariates=options.donor_covariates,
                adjust_depth=options.adjust_depth,
                donor_table=table,
                min_donors=given(options.min_donors, AssociateStep.min_donors),
                key=key,
            )


def _test_genes(adata: AnnData, key: str, contrast: str | None, options: Namespace) -> None:
    with Flags(DEG_FLAGS).in_use():
        tl.deg(
            adata,
            contrast,
            unit=options.deg or "donor",
            test=options.deg_test,
            min_donors=given(options.min_donors, DegSettings.min_donors),
            key=key,
            n_jobs=options.n_jobs,
        )
