"""The programs."""

from ..._pipeline.program_results import Programs
from ..._runtime.errors import counted
from ..methods import adjusted_for, values_read
from ..part import Part, records
from ..text import FDR, TOP, Aside, Passage, TextTable, first_of, number, series, stated

_MAX_ROWS = 2 * TOP
_GENES_SAID, _GENES_SHOWN = 5, 8


def programs(part: Part) -> Passage:
    """Name the programs by their strongest genes, and say which hold in other donors."""
    found, params = part.summary, part.params
    if part.stored.is_projected:
        hubs = part.table("programs")["program"]
        text = f"These cells were scored for {counted(len(hubs), 'program')} of {part.reference}: {series(hubs, TOP)}."
        return Passage("programs", [text], brief="")
    among = part.result("programs", Programs).searched
    methods = [
        values_read(part),
        f"Programs of {params['min_size']} to {params['max_size']} genes were sought among up to {params['n_genes']:,} "
        f"of the most detected genes, from their correlations{' within donors' if params['donor_key'] else ''}"
        f"{adjusted_for(['a cubic in log depth', *params['covariates']])}; each was sought again in half of the "
        f"{'donors' if params['donor_key'] else 'cells'} and tested in the other half.",
    ]
    if not found["n_programs"]:
        text = f"No program was found among {among}: no set of genes rises together beyond chance."
        trust = "More cells, or deeper sequencing, might still show programs."
        return Passage("programs", [text], trust=[trust], methods=methods, brief="No program was found.")
    rows, genes = records(part.table("programs")), part.table("program_genes").groupby("program")["gene"].agg(list)
    first, others = rows[0], [row["program"] for row in rows[1:]]
    brief = f"{counted(len(rows), 'program')} {'were' if others else 'was'} found"
    finding = (
        f"{brief} among {among}. {'The strongest' if others else 'It'} is named after {first['program']}, and has "
        f"{first['size']} genes, led by {series(genes[first['program']][:_GENES_SAID])}."
    )
    if others:
        finding += f" The other hubs: {series(others, _GENES_SAID)}."
    halves = "donors" if found["n_donors"] > 1 else "cells"
    n_held = sum(row["pval_heldout"] < FDR for row in rows)
    trust = f"Programs that hold when sought in half of the {halves} and tested in the rest: {n_held} of {len(rows)}."
    table = TextTable(
        f"The programs, strongest first: both size and correlation count.{first_of(_MAX_ROWS, len(rows))}",
        [
            "Hub",
            "Genes",
            "Strongest genes",
            "Mean adjusted correlation",
            f"Holds in other {halves}",
            "Annotation it follows",
        ],
        [
            [
                row["program"],
                str(row["size"]),
                ", ".join(genes[row["program"]][:_GENES_SHOWN]),
                number(row["mean_r"]),
                _holds(row["pval_heldout"]),
                f"{row['follows']} (explains {row['follows_share']:.0%})" if row["follows"] else "None",
            ]
            for row in rows[:_MAX_ROWS]
        ],
    )
    aside = Aside(
        "A program need not be regulation. RNA from other cells, doublets and subtypes also make genes rise together, "
        "so read the genes. A program's expression is a mean in which its strongest genes weigh most."
    )
    return Passage(
        "programs", [finding], [table, aside], [trust], methods, brief=f"{brief}, led by {first['program']}."
    )


def _holds(p: float) -> str:
    return "Not tested" if p != p else f"{'Yes' if p < FDR else 'Not clearly'} ({stated('p', p)})"
