"""What the commands do. Each returns the exit status."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import anndata
import matplotlib

from .. import datasets, get, tl
from .._core.deg import DegSettings
from .._core.errors import InputError
from .._core.partners.screen import ScreenSettings
from .._pipeline.steps.associate import AssociateStep
from .._pipeline.steps.band import BandStep
from .._pipeline.steps.cmrf import CmrfStep
from .._pipeline.steps.fit import FitStep
from .._pipeline.steps.inflection import InflectionStep
from .._pipeline.steps.skcs import SkcsStep
from .._read.donor_table import read_donor_table
from .._read.expression import Expression
from .._report.checks import run_cheap_checks
from .._report.folder import check_folder, last_save
from .._report.prose import verdict
from .._report.saving import save_with
from .._store.stored import Stored
from .files import read_file, write_file
from .messages import Flags, one_line
from .normalise import add_normalised_layer
from .parser import ASSOCIATION_FLAGS, DEG_FLAGS

T = TypeVar("T")

_ANNOTATED = "05_annotated.h5ad"

matplotlib.use("agg")


def demo(options: Namespace) -> int:
    """Analyse scanpy's bundled PBMCs, or the toy."""
    replaces = _open_folder(options)
    if options.toy:
        adata = datasets.toy()
        tl.cepip(adata, "GOI", donor_key="donor")
        tl.donor_shares(adata)
        tl.deg(adata)
        tl.associate(adata, ["cognition", "pathology", "diagnosis"], covariates=["age", "sex"])
    else:
        import scanpy

        adata = scanpy.datasets.pbmc68k_reduced()
        tl.cepip(adata, "HLA-DRA", use_raw=True, expressed_only=True)
    return _report(adata, options, replaces, run_cheap_checks(adata, "cepip", None))


def run(options: Namespace) -> int:
    """Analyse a file."""
    _check_before_work(options)
    replaces = _open_folder(options, [_ANNOTATED] * options.h5ad)
    table = options.donor_table and read_donor_table(
        options.donor_table, [options.donor_key, "donor"], [*options.outcomes, *options.donor_covariates]
    )
    adata = read_file(options.data, backed=options.backed)
    if options.normalize:
        counts = Expression(adata, options.layer, gene_symbols=options.gene_symbols, check_values=options.check_values)
        counts.locate([options.goi], "goi")
        counts.locate(options.partners or [], "partners")
        options.layer = add_normalised_layer(counts, options.depth_key)
    _analyse(adata, options)
    if (summary := get.summary(adata))["de"].isna().all():
        raise InputError(f"No level could be analysed. {summary['subset'][0]!r}: {summary['status'][0]}")
    if options.donor_key:
        tl.donor_shares(adata)
    if options.outcomes:
        with Flags(ASSOCIATION_FLAGS).in_use():
            tl.associate(
                adata,
                options.outcomes,
                covariates=options.donor_covariates,
                adjust_depth=options.adjust_depth,
                donor_table=table,
                min_donors=_given(options.min_donors, AssociateStep.min_donors),
            )
    if options.deg:
        with Flags(DEG_FLAGS).in_use():
            min_donors = _given(options.min_donors, DegSettings.min_donors)
            tl.deg(adata, unit=options.deg, test=options.deg_test, min_donors=min_donors, n_jobs=options.n_jobs)
    notes = run_cheap_checks(adata, "cepip", options.n_jobs) if options.checks else []
    return _report(
        adata, options, replaces, notes, {_ANNOTATED: lambda path: write_file(adata, path)} if options.h5ad else {}
    )


def _analyse(adata: anndata.AnnData, options: Namespace) -> None:
    exclude = options.exclude or []  # a single name may be a column of `.var`
    tl.cepip(
        adata,
        options.goi,
        options.partners,
        donor_key=options.donor_key,
        groupby=options.groupby,
        mask_obs=options.mask_obs,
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
        exclude=exclude[0] if len(exclude) == 1 else exclude,
        n_partners=_given(options.n_partners, ScreenSettings.n_partners),
        min_pct=_given(options.min_pct, ScreenSettings.min_pct),
        min_mean=_given(options.min_mean, ScreenSettings.min_mean),
        k=_given(options.k, FitStep.k),
        ip_k=_given(options.ip_k, InflectionStep.ip_k),
        ip_axis=_given(options.ip_axis, InflectionStep.ip_axis),
        crossing=_given(options.crossing, InflectionStep.crossing),
        s_min=_given(options.s_min, SkcsStep.s_min),
        k_min=_given(options.k_min, SkcsStep.k_min),
        kappa=_given(options.kappa, BandStep.kappa),
        bw=_given(options.bw, BandStep.bw),
        coverage=_given(options.coverage, BandStep.coverage),
        spine_k=_given(options.spine_k, BandStep.spine_k),
        min_spine_cells=_given(options.min_spine_cells, BandStep.min_spine_cells),
        folds=_given(options.folds, CmrfStep.folds),
        repeats=_given(options.repeats, CmrfStep.repeats),
        seed=_given(options.seed, CmrfStep.seed),
    )


def _given(value: T | None, default: T) -> T:
    """Fill in a default that the parser lacks, since `--help` should not wait for the library's imports."""
    return default if value is None else value


def _check_before_work(options: Namespace) -> None:
    if options.data.resolve() == (options.out.expanduser() / _ANNOTATED).resolve():
        raise InputError("The results would replace the input file. Choose another --out.")
    if (options.outcomes or options.deg == "donor") and not options.donor_key:
        raise InputError("--outcomes and --deg donor need --donor-key.")
    if (options.donor_table or options.donor_covariates) and not options.outcomes:
        raise InputError("--donor-table and --donor-covariates need --outcomes.")
    if options.deg_test and options.deg != "donor":
        raise InputError("--deg-test needs --deg donor.")
    if options.min_donors is not None and not (options.outcomes or options.deg == "donor"):
        raise InputError("--min-donors needs --outcomes or --deg donor.")
    if options.normalize and (options.backed or options.use_raw):
        raise InputError("--normalize works on .X or a layer in memory. Leave out --backed and --use-raw.")


def _open_folder(options: Namespace, extra_files: Sequence[str] = ()) -> str:
    """Check the folder before any work, and note which save it holds."""
    options.out = check_folder(options.out, extra_files)
    return last_save(options.out)


def _report(
    adata: anndata.AnnData,
    options: Namespace,
    replaces: str,
    notes: list[str],
    files: dict[str, Callable[[Path], object]] | None = None,
) -> int:
    path = save_with(adata, options.out, figures=options.figures, notes=notes, extra_files=files, replaces=replaces)
    stored = Stored(adata, "cepip")
    for subset in stored.subsets:
        print(f"{subset}: " * (stored.params["groupby"] is not None) + one_line(verdict(stored, subset)))
    print(f"Report: {path}")
    return 0


def reproduce(options: Namespace) -> int:
    """Rerun a published analysis. The status is 1 if a value differs, or is missing, for no known reason."""
    from .._reproduce import compare, output, prostate, seaad

    _open_folder(options)
    if options.study == "seaad":
        check = seaad.reproduce_seaad(options.data, options.out, deg=options.deg, figures=options.figures)
    else:
        check = prostate.reproduce_prostate(options.data, options.out, figures=options.figures)
    for status, note, count in check.value_counts(["status", "note"]).reset_index().to_numpy():
        print(f"{count:4} {status}{f': {note}' if note else ''}")
    print(f"Check table: {output.save_check(check, options.out)}")
    return int((check["status"].isin([compare.DIFFERENT, compare.NOT_RUN]) & ~check["explained"]).any())
