"""The genes that differ between the groups."""

from typing import Any

import pandas as pd

from ..._core.size_factors import MIN_GENES
from ..._runtime.errors import OK, counted
from ..methods import SMYTH
from ..part import Part, records
from ..text import TOP, Aside, Block, Passage, TextTable, first_of, number, p_value, sentence, series
from .relation import group_name

_MAX_SAID = 5


def contrast_name(part: Part, contrast: str) -> str:
    """Put a pair of groups into words."""
    return " against ".join(group_name(part, group) for group in contrast.split("_vs_"))


def deg(part: Part) -> Passage:
    """Name the clearest genes of the first contrast that was tested, and count those of the others."""
    contrasts, settings = records(part.table("deg_contrasts")), part.settings("deg")
    tested = [row for row in contrasts if row["code"] != "stopped"]
    if not tested:
        return Passage("genes", [f"No genes could be tested: {sentence(contrasts[0]['status'])}"], brief="")
    genes, main = part.table("deg"), tested[0]
    genes = genes[genes["significant"].astype(bool) & ~genes["defines_state"].astype(bool)]
    own = genes[genes["contrast"] == main["contrast"]]
    sides = {"higher": own[own["log2fc"] > 0], "lower": own[own["log2fc"] < 0]}
    by_donor = settings["unit"] == "donor"
    about = f"{counted(main['n_genes'], 'gene')} tested "
    about += (
        f"within the {counted(main['n_paired_donors'], 'donor')} with enough cells of both" if by_donor else "by cell"
    )
    finding = f"In {contrast_name(part, main['contrast'])} ({about}), and apart from {part.goi} and its partners, "
    if own.empty:
        why = "That does not show that none differs" if main["code"] == OK.code else "The test is inconclusive"
        finding += (
            f"no gene differs clearly. {why}{sentence(': ' + main['status']) if main['code'] != OK.code else '.'}"
        )
    else:
        finding += " and ".join(_count_side(side, rows) for side, rows in sides.items()) + "."
    details: list[Block] = [_top_genes(part, main["contrast"], side, rows) for side, rows in sides.items() if len(rows)]
    details.append(_how_to_read(settings, min(row["n_genes"] for row in tested)))
    if len(contrasts) > 1:
        details.append(_all_contrasts(part, contrasts, genes))
    trust = [] if by_donor else ["Genes were tested by cell, which overstates the evidence if cells share donors."]
    return Passage("genes", [finding], details, trust, [_method(settings)], brief="")


def _how_to_read(settings: dict[str, Any], n_genes: int) -> Aside:
    said = [
        f"A gene is counted if its FDR is below {settings['fdr']:g} and it changes at least "
        f"{2 ** settings['lfc']:.2f}-fold.",
        "The gene of interest and its partners define the states, so they differ by construction and are left out.",
    ]
    if settings.get("fold_change") != "ratio":
        said.append("Folds are of 1 + the mean, which understates those of scarce genes.")
    if not (settings["test"] == "moderated" and settings["size_factors"] and n_genes >= MIN_GENES):
        said.append("Values are shares of a cell's counts: where abundant genes rise, all others seem to fall.")
    return Aside(" ".join(said))


def _fold(log2fc: float) -> str:
    return f"{2 ** abs(log2fc):.1f}-fold"


def _count_side(side: str, rows: pd.DataFrame) -> str:
    if rows.empty:
        return f"none is clearly {side}"
    first, *others = records(rows.head(_MAX_SAID))
    names = series([f"{first['gene']} at {_fold(first['log2fc'])}", *(row["gene"] for row in others)])
    lead = "most clearly " if len(rows) > _MAX_SAID else ""
    return f"{counted(len(rows), 'gene')} {'is' if len(rows) == 1 else 'are'} {side} ({lead}{names})"


def _top_genes(part: Part, contrast: str, side: str, rows: pd.DataFrame) -> TextTable:
    first, second = (group_name(part, group) for group in contrast.split("_vs_"))
    return TextTable(
        f"Genes that are {side} in {first} than in {second}, clearest first.{first_of(TOP, len(rows))}",
        ["Gene", side.capitalize(), "FDR", "Cells with it"],
        [
            [
                row["gene"],
                _fold(row["log2fc"]),
                p_value(row["pval_adj"]),
                f"{number(row['pct_first'], '.0%')} against {number(row['pct_second'], '.0%')}",
            ]
            for row in records(rows.head(TOP))
        ],
    )


def _all_contrasts(part: Part, contrasts: list[dict[str, Any]], genes: pd.DataFrame) -> TextTable:
    def cells(row: dict[str, Any]) -> list[str]:
        own, is_tested = genes[genes["contrast"] == row["contrast"]], row["code"] != "stopped"
        sizes = [f"{(sign * own['log2fc'] > 0).sum():,}" if is_tested else "" for sign in (1, -1)]
        remark = f"{'Inconclusive' if is_tested else 'Not tested'}: {row['status']}"
        return [
            contrast_name(part, row["contrast"]).replace(" cells", ""),
            f"{row['n_first']:,} and {row['n_second']:,}",
            *sizes,
            ", ".join(own["gene"].head(_MAX_SAID)) if row["code"] == OK.code else remark,
        ]

    headings = ["Groups", "Cells", "Genes higher", "Genes lower", "Clearest"]
    return TextTable("Every pair of groups that was compared.", headings, [cells(row) for row in contrasts])


def _method(settings: dict[str, Any]) -> str:
    if settings["unit"] != "donor":
        test = "between groups of cells by the Wilcoxon rank-sum test, with cells as the replicates"
    elif settings["test"] == "moderated":
        test = f"between groups of cells within donors, by a moderated t-test ({SMYTH.tag}) of the donors' differences"
    else:
        test = "between groups of cells within donors, by the Wilcoxon signed-rank test of the donors' fold changes"
    return (
        f"Genes were compared {test}, and called at a Benjamini–Hochberg FDR of {settings['fdr']:g} and an absolute "
        f"log2 fold change of {settings['lfc']:g}."
    )
