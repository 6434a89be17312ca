"""The commands' options. One that is not given takes the library's default."""

import argparse
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from .._docs import SHARED

T = TypeVar("T")


def _size(text: str) -> int | str:
    return int(text) if text.isdigit() else text


_NAMES: dict[str, Any] = {"nargs": "+", "metavar": "NAME"}
_SWITCH: dict[str, Any] = {"action": "store_true"}

METHOD_OPTIONS: dict[str, dict[str, Any]] = {
    "partners": _NAMES,
    **{name: {"metavar": "NAME"} for name in ("donor_key", "groupby", "mask_obs", "layer", "gene_symbols")},
    **dict.fromkeys(("use_raw", "expressed_only"), _SWITCH),
    "covariates": _NAMES,
    "exclude": _NAMES,
    "direction": {"choices": ["positive", "negative"]},
    "ip_axis": {"choices": ["y", "x"]},
    "crossing": {"choices": ["supported", "first"]},
    **{name: {"type": _size, "metavar": "K"} for name in ("k", "ip_k", "spine_k")},
    **{
        name: {"type": float, "metavar": "X"}
        for name in ("rs", "tau", "min_pct", "min_mean", "s_min", "k_min", "kappa", "bw", "coverage")
    },
    **{
        name: {"type": int, "metavar": "N"}
        for name in (
            "n_partners",
            "max_cells",
            "min_donor_cells",
            "min_spine_cells",
            "folds",
            "repeats",
            "seed",
            "n_jobs",
        )
    },
}
"""Those that `cepip run` hands to `tl.cepip`."""

_HELP = {
    "partners": "Genes or numeric .obs columns, whose mean is the composite. By default they are screened for.",
    "groupby": "A column of .obs, such as the cell type. Each level is analysed on its own.",
    "mask_obs": "A boolean column of .obs that marks the cells to use.",
    "exclude": "Genes that are kept out of programs and screens: names, or a boolean column of .var.",
    "max_cells": "Search for programs or partners in a random sample of this many cells.",
    "n_jobs": "Threads; -1 is all. By default, 1.",
}
"""Where the library's description speaks of Python."""

PROGRAM_OPTIONS: dict[str, dict[str, Any]] = {
    "program": {"metavar": "GENE", "help": "Run the method on this gene and its program, instead of the strongest."},
    "n_genes": {"type": int, "metavar": "N", "help": "How many of the most detected genes are searched (2000)."},
    "min_size": {"type": int, "metavar": "N", "help": "The fewest genes of a program (5)."},
    "max_size": {"type": int, "metavar": "N", "help": "The most genes of a program (60)."},
}

_OWN = ("goi", "depth_key", "where", "scale", "reference", "compare", "outcomes")
FLAGS = {name: f"--{name.replace('_', '-')}" for name in (*METHOD_OPTIONS, *PROGRAM_OPTIONS, *_OWN)}
FLAGS |= {"folder": "--data", "unit": "--deg", "subset": "--reference-level"}
COMPARISON_FLAGS = {
    "variables": "--compare",
    "reference": "--baseline",
    "covariates": "--donor-covariates",
    "donor_table": "--donor-table",
    "counts_layer": "--counts-layer",
}
DEG_FLAGS = {"test": "--deg-test", "min_donors": "--min-donors"}
ASSOCIATION_FLAGS = {
    "outcomes": "--outcomes",
    "covariates": "--donor-covariates",
    "donor_table": "--donor-table",
    "min_donors": "--min-donors",
}


def _path(text: str) -> Path:
    """Expand a `~`, which shells leave alone after `=` or in quotes."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  # pathlib's raises for a name such as ~old.h5ad


def given(value: T | None, default: T) -> T:
    """Fill in a default that the parser lacks, since `--help` should not wait for the library's imports."""
    return default if value is None else value


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cepip: error: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `cepip`."""
    parser = _Parser(prog="cepip", description="Co-expression at the level of single cells.")
    parser.add_argument("--version", action="version", version=f"cepip {version('cepip')}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, out: Path | None) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        about = "The folder for the results." + (f" Default: {out}" if out is not None else "")
        added.add_argument("--out", type=_path, default=out, required=out is None, metavar="DIR", help=about)
        added.add_argument(
            "--no-figures", dest="figures", action="store_false", help="Write the tables and the text only."
        )
        added.add_argument("--quiet", action="store_true", help="Print only warnings and the result.")
        return added

    demo = command("demo", "Run the method on built-in data, and write a report.", Path("cepip-demo"))
    demo.add_argument(
        "--toy", action="store_true", help="Use the simulated cohort, which has donors, instead of PBMCs."
    )
    _add_run_options(command("run", "Find what varies together in a file, or replicate it, and write a report.", None))
    reproduce = command("reproduce", "Rerun a published analysis, and compare its values.", Path("cepip-reproduce"))
    reproduce.add_argument("study", choices=["seaad", "prostate"])
    reproduce.add_argument(
        "--data", type=_path, metavar="PATH", help="The files' folder. SEA-AD's are otherwise downloaded."
    )
    reproduce.add_argument("--no-deg", dest="deg", action="store_false", help="Leave out differential expression.")
    return parser


def _add_run_options(run: argparse.ArgumentParser) -> None:
    run.usage = "%(prog)s DATA --out DIR [--normalize] [--donor-key NAME] [--where COLUMN=VALUE] [options]"
    run.add_argument(
        "data", type=_path, metavar="DATA", help="An h5ad file or zarr folder: log values, or counts with --normalize."
    )
    run.add_argument("--no-h5ad", dest="h5ad", action="store_false", help="Do not write the annotated AnnData.")

    def add(group: "argparse._ArgumentGroup", *names: str) -> None:
        for name in names:
            about = (_HELP.get(name) or SHARED[name]).replace("`", "").replace("%", "%%")
            group.add_argument(FLAGS[name], help=about, **remaining.pop(name))

    remaining = dict(METHOD_OPTIONS)
    data = run.add_argument_group("values and cells")
    data.add_argument("--normalize", action="store_true", help="Find the counts, and analyse log1p of them per 10,000.")
    data.add_argument(
        "--where",
        action="append",
        nargs="+",
        default=[],
        metavar="CONDITION",
        help="The cells to use, by columns of .obs: cell_type=B,NK 'age>=50' 'batch!=3'. All conditions must hold.",
    )
    add(data, "donor_key", "groupby", "mask_obs", "layer", "use_raw", "gene_symbols", "covariates", "exclude")
    data.add_argument("--depth-key", metavar="NAME", help="The column of .obs with each cell's total count.")
    data.add_argument("--backed", action="store_true", help="Leave the matrix on disk.")
    data.add_argument("--no-check-values", dest="check_values", action="store_false", help="Accept any values.")

    programs = run.add_argument_group("programs, without --goi")
    for name, options in PROGRAM_OPTIONS.items():
        programs.add_argument(FLAGS[name], **options)

    states = run.add_argument_group("states")
    states.add_argument("--goi", metavar="GENE", help=SHARED["goi"].replace("`", "") + " By default, a program's hub.")
    add(states, "partners", "expressed_only", "direction")
    states.add_argument(
        "--no-checks", dest="checks", action="store_false", help="Skip the controls, bend and bootstrap."
    )

    _add_differences(run.add_argument_group("conditions, outcomes and genes"))

    again = run.add_argument_group("replication")
    again.add_argument(
        "--reference", type=_path, metavar="FILE", help="Apply the results in this file, such as 05_annotated.h5ad."
    )
    again.add_argument(
        "--scale", choices=["absolute", "rank"], help="Keep its thresholds, or match quantiles, as for another assay."
    )
    again.add_argument(
        "--reference-level", metavar="LEVEL", help="Apply one level of its --groupby to all the chosen cells."
    )

    method = run.add_argument_group("the method's settings")
    add(method, *remaining)
    method.add_argument("--no-skcs", dest="skcs", action="store_false", help="Stop after the inflection point.")
    method.add_argument("--no-cmrf", dest="cmrf", action="store_false", help="Stop after the core.")


def _add_differences(group: "argparse._ArgumentGroup") -> None:
    names: dict[str, Any] = {"default": [], "action": "extend", **_NAMES}
    group.add_argument("--compare", help="Variables of donors or samples to compare, such as a diagnosis.", **names)
    group.add_argument(
        "--baseline",
        help="The level that the others are compared with, or VARIABLE=LEVEL. By default one that reads like a "
        "control; without one, every pair is compared.",
        default=[],
        action="extend",
        nargs="+",
        metavar="LEVEL",
    )
    group.add_argument(
        "--counts-layer", metavar="NAME", help="The layer with the counts, or X or raw. They are usually found."
    )
    group.add_argument("--outcomes", help="Donor outcomes to regress on the share of Post-IP cells.", **names)
    group.add_argument("--donor-covariates", help="Variables to adjust --compare and --outcomes for.", **names)
    group.add_argument(
        "--no-adjust-depth",
        dest="adjust_depth",
        action="store_false",
        help="Take the shares at the depths as they are, as in R.",
    )
    group.add_argument("--donor-table", type=_path, metavar="FILE", help="CSV, TSV or xlsx, with a row per donor.")
    group.add_argument(
        "--deg",
        choices=["donor", "cell", "none"],
        help="Test genes in all four contrasts, by this unit. By default, only the high state against the low.",
    )
    group.add_argument("--deg-test", choices=["moderated", "wilcoxon"], help="The test by donor (moderated).")
    group.add_argument(
        "--min-donors", type=int, metavar="N", help="The fewest donors for --outcomes (20) and for testing genes (5)."
    )
