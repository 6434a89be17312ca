"""The commands' options. One that is not given takes the library's default."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from .._docs import SHARED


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

FLAGS = {name: f"--{name.replace('_', '-')}" for name in (*METHOD_OPTIONS, "goi", "depth_key")}
FLAGS |= {"folder": "--data", "unit": "--deg"}
DEG_FLAGS = {"test": "--deg-test", "min_donors": "--min-donors"}
ASSOCIATION_FLAGS = {
    "outcomes": "--outcomes",
    "covariates": "--donor-covariates",
    "donor_table": "--donor-table",
    "min_donors": "--min-donors",
}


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
        about = "The folder for the results." + f" Default: {out}" * (out is not None)
        added.add_argument("--out", type=Path, default=out, required=out is None, metavar="DIR", help=about)
        added.add_argument(
            "--no-figures", dest="figures", action="store_false", help="Write the tables and the text only."
        )
        added.add_argument("--quiet", action="store_true", help="Print only warnings and the result.")
        return added

    demo = command("demo", "Run the method on built-in data, and write a report.", Path("cepip-demo"))
    demo.add_argument(
        "--toy", action="store_true", help="Use the simulated cohort, which has donors, instead of PBMCs."
    )
    _add_run_options(command("run", "Run the method on a file, and write a report.", None))
    reproduce = command("reproduce", "Rerun a published analysis, and compare its values.", Path("cepip-reproduce"))
    reproduce.add_argument("study", choices=["seaad", "prostate"])
    reproduce.add_argument(
        "--data", type=Path, metavar="PATH", help="The files' folder. SEA-AD's are otherwise downloaded."
    )
    reproduce.add_argument("--no-deg", dest="deg", action="store_false", help="Leave out differential expression.")
    return parser


def _add_run_options(run: argparse.ArgumentParser) -> None:
    run.add_argument(
        "data", type=Path, metavar="DATA", help="An h5ad file or zarr folder: log values, or counts with --normalize."
    )
    run.add_argument("--goi", required=True, metavar="GENE", help=SHARED["goi"].replace("`", ""))
    run.add_argument("--normalize", action="store_true", help="Analyse log1p of the counts per 10,000.")
    run.add_argument("--depth-key", metavar="NAME", help="The column of .obs with each cell's total count.")
    run.add_argument("--backed", action="store_true", help="Leave the matrix on disk.")
    run.add_argument("--no-h5ad", dest="h5ad", action="store_false", help="Do not write the annotated AnnData.")
    run.add_argument("--no-checks", dest="checks", action="store_false", help="Skip the controls, bend and bootstrap.")

    method = run.add_argument_group("the method")
    for name, options in METHOD_OPTIONS.items():
        method.add_argument(FLAGS[name], help=SHARED[name].replace("`", "").replace("%", "%%"), **options)
    method.add_argument("--no-skcs", dest="skcs", action="store_false", help="Stop after the inflection point.")
    method.add_argument("--no-cmrf", dest="cmrf", action="store_false", help="Stop after the core.")
    method.add_argument("--no-check-values", dest="check_values", action="store_false", help="Accept any values.")

    after = run.add_argument_group("downstream")
    after.add_argument("--deg", choices=["donor", "cell"], help="Test every gene between the groups, by this unit.")
    after.add_argument("--deg-test", choices=["moderated", "wilcoxon"], help="The test of --deg donor (moderated).")
    after.add_argument("--outcomes", help="Donor outcomes to regress on the share of Post-IP cells.", **_NAMES)
    after.add_argument("--donor-covariates", default=(), help="Donor variables to adjust those for.", **_NAMES)
    after.add_argument(
        "--no-adjust-depth", dest="adjust_depth", action="store_false", help="Do not adjust those for depth, as in R."
    )
    after.add_argument("--donor-table", type=Path, metavar="FILE", help="CSV, TSV or xlsx, with a row per donor.")
    after.add_argument(
        "--min-donors", type=int, metavar="N", help="The fewest donors for --outcomes (20) and for --deg donor (5)."
    )
