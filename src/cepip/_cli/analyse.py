"""Running the method: on a named gene, or on the strongest program of each cell type."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from anndata import AnnData

from .. import get, tl
from .._core.partners.screen import ScreenSettings
from .._pipeline.messages import logger
from .._pipeline.programs import ProgramSettings
from .._pipeline.steps.band import BandStep
from .._pipeline.steps.cmrf import CmrfStep
from .._pipeline.steps.fit import FitStep
from .._pipeline.steps.inflection import InflectionStep
from .._pipeline.steps.skcs import SkcsStep
from .._report.folder import Names
from .._runtime.errors import OK, AnalysisError, InputError
from .._store.schema import DEFAULT_KEYS
from .._store.stored import Stored
from .messages import about
from .output import Findings
from .parser import given
from .where import Selection

_ANALYSIS, _PROGRAMS = DEFAULT_KEYS["fit"], DEFAULT_KEYS["programs"]
_MAX_TRIED = 5


class _Attempt(NamedTuple):
    """How the method went on one program."""

    goi: str
    status: str
    has_curve: bool
    raised: list[warnings.WarningMessage]


def analyse_gene(adata: AnnData, cells: Selection, options: Namespace) -> Findings:
    """Run the method on `--goi`, in all levels under one key."""
    _run_method(adata, options.goi, options.partners, options, cells=cells, groupby=options.groupby, key=_ANALYSIS)
    _check_any_level(get.summary(adata), "de")
    return Findings({_ANALYSIS: ""})


def analyse_programs(adata: AnnData, cells: Selection, options: Namespace) -> Findings:
    """Find the programs, and run the method on one in each level. Each has its own GOI, and so its own key."""
    tl.programs(
        adata,
        donor_key=options.donor_key,
        groupby=options.groupby,
        mask_obs=cells.as_column(adata),
        n_genes=given(options.n_genes, ProgramSettings.n_genes),
        min_size=given(options.min_size, ProgramSettings.min_size),
        max_size=given(options.max_size, ProgramSettings.max_size),
        max_cells=given(options.max_cells, ProgramSettings.max_cells),
        covariates=options.covariates or (),
        exclude=excluded(options),
        depth_key=options.depth_key,
        layer=options.layer,
        use_raw=options.use_raw,
        gene_symbols=options.gene_symbols,
        check_values=options.check_values,
        n_jobs=options.n_jobs,
    )
    _check_any_level(get.summary(adata, key=_PROGRAMS), "n_programs")
    found, keys, genes = Findings(programs=[_PROGRAMS]), Names(60), get.programs(adata)
    for taken in DEFAULT_KEYS.values():
        keys(taken)
    for level, own in (cells.by_level(adata, options.groupby) if options.groupby else {"": cells}).items():
        rows = genes[genes["subset"] == level] if options.groupby else genes
        gois = rows["program"].unique().tolist()[:_MAX_TRIED]
        if gois and options.program:
            wanted = Stored(adata, _PROGRAMS, "programs").gene_label(options.program)
            gois = [wanted] if wanted in set(rows["gene"]) else []
            if not gois:
                found.notes.add(f"{options.program} is in no program, so the method did not run.", level=level)
        if gois:
            key = keys(f"{_ANALYSIS}_{level}") if options.groupby else _ANALYSIS
            with (
                about(level),
                found.notes.optional("The method did not run", level=level, may_refuse=True),
            ):
                is_stored, note = _run_on_first_that_finishes(adata, gois, options, cells=own, level=level, key=key)
                if is_stored:
                    found.analyses[key] = level
                if note:
                    found.notes.add(note, level=level)
    return found


def _check_any_level(summary: pd.DataFrame, result: str) -> None:
    if result not in summary or summary[result].isna().all():
        raise InputError(f"No level could be analysed. {summary['subset'][0]!r}: {summary['status'][0]}")


def _run_on_first_that_finishes(
    adata: AnnData, gois: Sequence[str], options: Namespace, *, cells: Selection, level: str, key: str
) -> tuple[bool, str]:
    """Try some programs in turn. If the method finishes on none, keep what it gives for the first that has a curve.

    Returns whether there is an analysis, and what has to be said of the choice.
    """

    def attempt(goi: str) -> _Attempt:
        logger.info("Running the method on the program of %s.", goi)
        partners = get.partners(adata, goi, key=_PROGRAMS, subset=level if options.groupby else None)
        with warnings.catch_warnings(record=True) as raised:  # they matter only if this attempt is kept
            try:
                _run_method(adata, goi, partners, options, cells=cells, groupby=None, key=key)
            except AnalysisError as error:
                return _Attempt(goi, str(error), False, [])
        return _Attempt(goi, get.summary(adata, key=key)["status"][0], True, raised)

    tried: list[_Attempt] = []
    for goi in gois:
        tried.append(kept := attempt(goi))
        if kept.status == OK.message:
            break
    else:
        fitted = [each for each in tried if each.has_curve]
        kept = attempt(fitted[0].goi) if fitted[1:] else [*fitted, *tried][0]
    for warning in kept.raised:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    return kept.has_curve, _explain(kept, tried)


def _explain(kept: _Attempt, tried: Sequence[_Attempt]) -> str:
    if kept.status != OK.message:
        lead = f"The method does not finish on any of the {len(tried)} strongest programs. " if tried[1:] else ""
        return f"{lead}On the program of {kept.goi}, the method stopped early: {kept.status}"
    if stops := [f"On that of {each.goi} it stopped: {each.status}" for each in tried[:-1]]:
        lead = f"The states are those of the program of {kept.goi}, the strongest on which the method finishes."
        return " ".join([lead, *stops])
    return ""


def excluded(options: Namespace) -> str | list[str]:
    """Return `--exclude`, where a single name may be a column of `.var`."""
    names = options.exclude or []
    return names[0] if len(names) == 1 else names


def _run_method(
    adata: AnnData,
    goi: str,
    partners: list[str] | None,
    options: Namespace,
    *,
    cells: Selection,
    groupby: str | None,
    key: str,
) -> None:
    tl.cepip(
        adata,
        goi,
        partners,
        donor_key=options.donor_key,
        groupby=groupby,
        mask_obs=cells.as_column(adata),
        key_added=key,
        depth_key=options.depth_key,
        min_donor_cells=options.min_donor_cells,
        layer=options.layer,
        use_raw=options.use_raw,
        gene_symbols=options.gene_symbols,
        check_values=options.check_values,
        expressed_only=options.expressed_only,
        rs=options.rs,
        tau=options.tau,
        max_cells=options.max_cells,
        skcs=options.skcs,
        n_jobs=options.n_jobs,
        cmrf=options.skcs and options.cmrf,
        covariates=options.covariates or (),
        direction=options.direction or "positive",
        exclude=excluded(options),
        n_partners=given(options.n_partners, ScreenSettings.n_partners),
        min_pct=given(options.min_pct, ScreenSettings.min_pct),
        min_mean=given(options.min_mean, ScreenSettings.min_mean),
        k=given(options.k, FitStep.k),
        ip_k=given(options.ip_k, InflectionStep.ip_k),
        ip_axis=given(options.ip_axis, InflectionStep.ip_axis),
        crossing=given(options.crossing, InflectionStep.crossing),
        s_min=given(options.s_min, SkcsStep.s_min),
        k_min=given(options.k_min, SkcsStep.k_min),
        kappa=given(options.kappa, BandStep.kappa),
        bw=given(options.bw, BandStep.bw),
        coverage=given(options.coverage, BandStep.coverage),
        spine_k=given(options.spine_k, BandStep.spine_k),
        min_spine_cells=given(options.min_spine_cells, BandStep.min_spine_cells),
        folds=given(options.folds, CmrfStep.folds),
        repeats=given(options.repeats, CmrfStep.repeats),
        seed=given(options.seed, CmrfStep.seed),
    )
