"""Mistakes in the flags and in the names of columns, which are caught before the long work."""

from argparse import Namespace
from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._core.deg import DegSettings
from .._pipeline.start import later_steps
from .._pipeline.steps.associate import AssociateStep
from .._pipeline.steps.fit import FitStep
from .._read.expression import Expression
from .._read.frames import as_floats, column, is_numeric
from .._runtime.errors import InputError, arg, check_number
from .._runtime.parallel import thread_count
from .messages import Flags
from .output import ANNOTATED
from .parser import ASSOCIATION_FLAGS, COMPARISON_FLAGS, DEG_FLAGS, FLAGS, METHOD_OPTIONS, PROGRAM_OPTIONS
from .variables import Variables
from .where import Selection

_OF_A_GOI = ("partners", "direction", "rs", "tau", "n_partners", "min_pct", "min_mean")
_OF_ANY_RUN = {"donor_key", "groupby", "mask_obs", "layer", "gene_symbols", "use_raw", "n_jobs"}


def check_flags(options: Namespace) -> None:
    """Refuse flags that contradict each other, would do nothing, or are out of range."""
    inputs = [path.resolve() for path in (options.data, options.reference) if path is not None]
    if (options.out / ANNOTATED).resolve() in inputs:
        raise InputError("The results would replace an input file. Choose another --out.")
    _check_analysis(options)
    _check_downstream(options)
    _check_ranges(options)


def _check_analysis(options: Namespace) -> None:
    if options.reference:
        if options.compare and not options.reference.exists():
            raise InputError(
                f"--reference: there is no file {str(options.reference)!r}. To name a control, use --baseline."
            )
        fitting = ["goi", *PROGRAM_OPTIONS, *(name for name in METHOD_OPTIONS if name not in _OF_ANY_RUN)]
        stops = [f"--no-{name}" for name in ("skcs", "cmrf") if not getattr(options, name)]
        if flags := _given(options, fitting) + stops:
            raise InputError(
                f"--reference fits nothing: it takes its genes and settings from that file. {_drop(flags)}"
            )
    elif options.scale or options.reference_level:
        raise InputError("--scale and --reference-level need --reference.")
    elif options.goi and (flags := _given(options, PROGRAM_OPTIONS)):
        raise InputError(f"With --goi, no programs are searched for. {_drop(flags)}")
    elif not options.goi and (flags := _given(options, _OF_A_GOI)):
        raise InputError(f"{', '.join(flags)}: without --goi, the partners are a program's genes. Name a --goi.")


def _check_donors(options: Namespace) -> None:
    needing_donors = _given(options, ["compare", "outcomes"]) + (["--deg donor"] if options.deg == "donor" else [])
    if needing_donors and not options.donor_key:
        raise InputError(f"Donors are the replicates of {' and '.join(needing_donors)}, so these need --donor-key.")


def _check_downstream(options: Namespace) -> None:
    if not options.reference or options.donor_table:  # a reference may name the donors
        _check_donors(options)
    if (options.donor_table or options.donor_covariates) and not (options.outcomes or options.compare):
        raise InputError("--donor-table and --donor-covariates need --compare or --outcomes.")
    if (options.baseline or (options.counts_layer and not options.normalize)) and not options.compare:
        raise InputError("--baseline and --counts-layer need --compare.")
    tests_donors = options.donor_key and options.deg in {None, "donor"}
    if options.deg_test and not tests_donors:
        raise InputError("--deg-test needs --deg donor.")
    if options.min_donors is not None and not (options.outcomes or tests_donors):
        raise InputError("--min-donors needs --outcomes or --deg donor.")
    for name in [*options.compare, *options.outcomes]:
        if name in (options.covariates or ()):
            raise InputError(f"--covariates {name} would erase the difference that is to be tested. Leave it out.")
    if options.groupby in options.compare:
        raise InputError(
            f"--groupby {options.groupby} gives each level its own threshold, which erases the difference that "
            "--compare tests. Leave it out."
        )
    if options.compare and options.donor_key in [*options.compare, *options.donor_covariates]:
        raise InputError(
            f"{options.donor_key!r} names the donors, which are the replicates, and are paired without being asked. "
            "Remove it from --compare and --donor-covariates."
        )


def _check_ranges(options: Namespace) -> None:
    """Have the steps check their settings now, since the search for programs comes before them."""
    settings = {name: value for name in METHOD_OPTIONS if (value := getattr(options, name)) is not None}
    FitStep.from_params(settings)
    for step in later_steps(skcs=True, cmrf=True):
        step.from_params(settings)
    thread_count(options.n_jobs)
    check_number("min_donor_cells", options.min_donor_cells or 0, 0, whole=True)
    if options.min_donors is not None:
        with Flags(DEG_FLAGS).in_use():
            DegSettings(min_donors=options.min_donors)
            if options.outcomes:
                AssociateStep(options.outcomes, min_donors=options.min_donors)


def _given(options: Namespace, names: Iterable[str]) -> list[str]:
    values = {FLAGS[name]: getattr(options, name) for name in names}
    return [flag for flag, value in values.items() if value is not None and value is not False and value != []]


def _drop(flags: list[str]) -> str:
    return f"Leave out {', '.join(flags)}."


def check_names(expression: Expression, cells: Selection, table: pd.DataFrame | None, options: Namespace) -> Variables:
    """Refuse genes and columns that are not there, and columns that are incomplete in the chosen cells."""
    adata = expression.adata
    _check_donors(options)
    for argument in ("goi", "program", "partners"):
        if names := getattr(options, argument):
            expression.locate(np.ravel(names).tolist(), argument, allow_obs=argument != "program")
    chosen = cells.mask
    if options.groupby:
        chosen = chosen & column(adata.obs, options.groupby, "groupby").notna().to_numpy()
        if not chosen.any():
            raise InputError(f"--groupby: {options.groupby!r} is missing in all of these cells.")
    for argument in ("donor_key", "depth_key", "covariates"):
        for name in np.ravel(getattr(options, argument) or []).tolist():
            _check_complete(column(adata.obs, name, argument)[chosen], argument)
    variables = Variables(adata, table, options.donor_key, np.flatnonzero(chosen))
    named = {"variables": options.compare, "outcomes": options.outcomes, "covariates": options.donor_covariates}
    with Flags(ASSOCIATION_FLAGS | COMPARISON_FLAGS).in_use():
        for argument, names in named.items():
            for name in names:
                variables.check(name, argument)
    return variables


def _check_complete(values: pd.Series, argument: str) -> None:
    if missing := np.count_nonzero(values.isna()):
        raise InputError(
            f"{arg(argument)}: {values.name!r} is missing in {missing:,} cells. "
            f"Leave them out with --where '{values.name}!=NA'."
        )
    if is_numeric(values) and (infinite := np.count_nonzero(np.isinf(as_floats(values)))):
        raise InputError(
            f"{arg(argument)}: {values.name!r} is infinite in {infinite:,} cells. "
            f"Leave them out with --where '{values.name}>-inf' '{values.name}<inf'."
        )
