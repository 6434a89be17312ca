"""Running the method: on a named gene, or on the strongest program of each cell type."""

from argparse import Namespace
from collections.abc import Sequence

from anndata import AnnData

from .. import get, tl
from .._core.errors import OK, AnalysisError, InputError
from .._core.partners.screen import ScreenSettings
from .._pipeline.messages import logger
from .._pipeline.programs import ProgramSettings
from .._pipeline.steps.band import BandStep
from .._pipeline.steps.cmrf import CmrfStep
from .._pipeline.steps.fit import FitStep
from .._pipeline.steps.inflection import InflectionStep
from .._pipeline.steps.skcs import SkcsStep
from .._report.folder import Names
from .._store.schema import DEFAULT_KEYS
from .messages import about
from .output import Findings
from .parser import given
from .where import Cells

_ANALYSIS, _PROGRAMS = DEFAULT_KEYS["fit"], DEFAULT_KEYS["programs"]
_MAX_TRIED = 5


def analyse_gene(adata: AnnData, cells: Cells, options: Namespace) -> Findings:
    """Run the method on `--goi`, in all levels under one key."""
    _run_method(adata, options.goi, options.partners, options, cells=cells, groupby=options.groupby, key=_ANALYSIS)
    if (summary := get.summary(adata))["de"].isna().all():
        raise InputError(f"No level could be analysed. {summary['subset'][0]!r}: {summary['status'][0]}")
    return Findings({_ANALYSIS: ""})


def analyse_programs(adata: AnnData, cells: Cells, options: Namespace) -> Findings:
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
    found, keys, genes = Findings(programs=[_PROGRAMS]), Names(60), get.programs(adata)
    for taken in DEFAULT_KEYS.values():
        keys(taken)
    for level, own in (cells.by_level(adata, options.groupby) if options.groupby else {"": cells}).items():
        rows = genes[genes["subset"] == level] if level else genes
        gois = rows["program"].unique().tolist()[:_MAX_TRIED]
        if gois and options.program:
            gois = [options.program] if options.program in set(rows["gene"]) else []
            if not gois:
                found.note(level, f"{options.program} is in no program, so the method did not run.")
        if gois:
            key = keys(f"{_ANALYSIS}_{level}") if level else _ANALYSIS
            with about(level):
                _first_that_finishes(adata, gois, options, found, cells=own, level=level, key=key)
    return found


def _first_that_finishes(
    adata: AnnData, gois: Sequence[str], options: Namespace, found: Findings, *, cells: Cells, level: str, key: str
) -> None:
    """Try some programs in turn. If the method finishes on none, keep what it gives for the first that has a curve."""
    stops, fitted = {}, []

    def attempt(goi: str) -> str:
        logger.info("Running the method on the program of %s.", goi)
        partners = get.partners(adata, goi, key=_PROGRAMS, subset=level or None)
        try:
            _run_method(adata, goi, partners, options, cells=cells, groupby=None, key=key)
        except AnalysisError as error:
            return str(error)
        fitted.append(goi)
        found.analyses[key] = level
        return get.summary(adata, key=key)["status"][0]

    for goi in gois:
        if (status := attempt(goi)) == OK.message:
            if stops:
                found.note(
                    level,
                    f"The states are those of the program of {goi}, the strongest on which the method finishes. "
                    + " ".join(f"On that of {hub} it stopped: {why}" for hub, why in stops.items()),
                )
            return
        stops[goi] = status
    if len(fitted) > 1:
        attempt(fitted[0])
    shown = fitted[0] if fitted else gois[0]
    tried = (
        f"any of the {len(gois)} strongest programs. On that of {shown} it stopped"
        if gois[1:]
        else f"{shown}'s program"
    )
    found.note(level, f"The method does not finish on {tried}: {stops[shown]}")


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
    cells: Cells,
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
