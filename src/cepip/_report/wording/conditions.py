"""Donors: their shares of the states, their conditions and their outcomes."""

from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import counted
from ..methods import CS_CORE, adjusted_for
from ..part import Part, records
from ..text import (
    FDR,
    Aside,
    Block,
    Passage,
    Table,
    estimate,
    first_of,
    number,
    p_value,
    sentence,
    series,
    stated,
)
from .relation import group_name

Row = dict[str, Any]

# What is measured, its unit, and how it is written.
_TRAITS = {
    "share": ("share of cells in the high state", "percentage points", ".1f"),
    "level": ("mean expression", "log units", ".2f"),
    "coupling": ("coupling", "", ".2f"),
}
_MAX_SAID = 3
_MAX_ROWS = 12


def donor_shares(part: Part) -> Passage:
    """Say how the donors differ."""
    rows = part.table("donor_shares")
    shares, sizes = rows["pct_PostIP"], rows["n_total"]
    text = (
        f"The {counted(len(rows), 'donor')} have {sizes.min():,} to {sizes.max():,} cells each. Of a donor's cells, "
        f"{shares.min():.0f}% to {shares.max():.0f}% are {group_name(part, 'PostIP')} (median {shares.median():.0f}%)."
    )
    is_alone = not {"compare", "associate"} & set(part.stored.steps)
    return Passage("conditions", details=[text + " No conditions were compared." * is_alone])


def compare(part: Part) -> Passage:
    """Say what differs with each variable, and how large a difference could have been missed."""
    table, samples = part.table("compare"), part.table("compare_samples", "variable", "level", "trait", "donor")
    findings, briefs = [], []
    details: list[Block] = []
    for variable, rows in table.groupby("variable", sort=False):
        own = samples[samples["variable"] == variable]
        finding, brief = _sum_up(part, rows, own)
        findings.append(finding)
        briefs.append(brief)
        details.append(_differences(part, rows, own))
    if (table["pval_adj"] >= FDR).any():
        details.append(
            Aside(
                "“Not clear” does not mean that there is no difference: any value in the interval is compatible with "
                "the data. Donors are the replicates, so more donors narrow it, and more cells do little. Unlike the "
                "FDR, an interval does not allow for the number of tests. A difference weighs donors, and so need not "
                "be that of the means over cells."
            )
        )
    return Passage("conditions", findings, details, methods=[_compare_method(part, table)], brief=" ".join(briefs))


def _measure(part: Part, row: Row) -> str:
    name = _TRAITS[row["trait"]][0]
    if "program" in row:
        return f"{row['program']} program's {name}"
    if row["trait"] == "coupling":
        return f"coupling of {part.goi} and its {part.negated}partners"
    return f"partners' {part.negated}{name}" if row["trait"] == "level" else name


def _spec(row: Row) -> str:
    return _TRAITS[row["trait"]][2] if row["level"] else ".2g"  # a slope has the scale of its variable


def _difference(part: Part, row: Row) -> str:
    size = f"{number(abs(row['estimate']), _spec(row))} {_TRAITS[row['trait']][1]}".strip()
    where = f"in {row['level']} than in {row['reference']}" if row["level"] else f"for each unit of {row['variable']}"
    low, high = (number(row[name], f"+{_spec(row)}") for name in ("ci_low", "ci_high"))
    return (
        f"the {_measure(part, row)} is {size} {'higher' if row['estimate'] > 0 else 'lower'} {where} (95% interval "
        f"{low} to {high}; {stated('FDR', row['pval_adj'])})"
    )


def _design(rows: pd.DataFrame, samples: pd.DataFrame) -> str:
    if not (rows["level"] != "").any():
        return counted(rows["n_donors"].max(), "donor")
    sizes = samples.groupby("level", sort=False)["donor"].nunique()
    paired = rows["n_paired"].max()
    if paired and (sizes == paired).all():
        return f"{counted(paired, 'donor')}, each with {series(sizes.index, 4)}"
    donors = series((f"{size} {level}" for level, size in sizes.items()), 4)
    return f"donors: {donors}" + f", of whom {paired} are in both" * bool(paired)


def _sum_up(part: Part, rows: pd.DataFrame, samples: pd.DataFrame) -> tuple[str, str]:
    """Return the finding for one variable, in full and in brief."""
    variable, tested, are_programs = rows["variable"].iloc[0], rows.dropna(subset="pval"), "program" in rows
    if tested.empty:
        text = f"The {'programs' if are_programs else 'cells'} could not be compared by {variable}"
        return f"{text}: {sentence(rows['status'].iloc[0])}", f"{text}."
    clear = tested[tested["pval_adj"] < FDR].sort_values("pval", kind="stable")
    depth = "at equal depth" if tested["depth_adjusted"].any() else "not adjusted for depth"
    held = f", adjusted for {series(names)}" if (names := part.settings("compare")["covariates"]) else ""
    about = f"{variable} ({_design(tested, samples)}; {depth}{held})"

    def measures(chosen: pd.DataFrame) -> str:
        return series(dict.fromkeys(f"the {_measure(part, row)}" for row in records(chosen)), _MAX_SAID)

    if clear.empty and are_programs:
        text, brief = f"No program differs clearly by {about}", f"No program differs clearly by {variable}."
        text += (
            f", which does not rule it out. The nearest: {_difference(part, records(tested.nsmallest(1, 'pval'))[0])}."
        )
    elif clear.empty:
        text, brief = f"There is no clear difference by {about}", f"No clear difference by {variable}."
        text += f" in {measures(tested)}. That does not rule one out: by the best estimate, "
        text += f"{_difference(part, records(tested)[0])}."
    else:
        text = f"There is a clear difference by {about}: "
        text += f"{'; '.join(_difference(part, row) for row in records(clear.head(_MAX_SAID)))}."
        if len(clear) < len(tested) <= _MAX_SAID and tested["level"].nunique() == 1:
            text += f" It is not clear for {measures(tested.drop(index=clear.index))}."
        elif len(clear) < len(tested) or len(clear) > _MAX_SAID:
            text += f" In all, {len(clear)} of {counted(len(tested), 'comparison')} are clear."
        brief = f"By {variable}, {_difference(part, records(clear)[0])}."
    if (lost := tested[(tested["pval"] >= FDR) & (tested["pval_unadjusted"] < FDR / len(tested))]).size:
        text += f" A difference in {measures(lost)} shows without the adjustment, but cannot be told from one in depth."
    return text, brief


def _differences(part: Part, rows: pd.DataFrame, samples: pd.DataFrame) -> Table:
    variable, has_levels = rows["variable"].iloc[0], bool((rows["level"] != "").any())
    has_depth = bool(rows["depth_adjusted"].any())
    if "program" in rows or len(rows) > _MAX_ROWS:
        rows = rows.sort_values("pval", kind="stable")

    def means(row: Row) -> str:
        own = samples[samples["trait"] == row["trait"]].dropna(subset="value")
        own = own[own["program"] == row["program"]] if "program" in row else own
        sides = (own[own["level"] == row[side]] for side in ("level", "reference"))
        values = [np.average(side["value"], weights=side["n_cells"]) for side in sides]
        if row["trait"] == "coupling" and np.abs(values).max() > 1:  # by noise, and then no correlation to show
            return "Too noisy"
        return " against ".join(number(value, _spec(row)) + "%" * (row["trait"] == "share") for value in values)

    def cells(row: Row) -> list[str]:
        measure = _measure(part, row)
        name = f"{measure[0].upper()}{measure[1:]}" if "program" not in row else measure
        name += f", {row['level']}" * (rows["level"].nunique() > 1 and bool(row["level"]))
        if pd.isna(row["pval"]):
            return [name, *[""] * (2 + has_levels + has_depth), f"Not tested: {row['status']}"]
        spec = f"+{_spec(row)}"
        raw = f"{number(row['estimate_unadjusted'], spec)}, {stated('p', row['pval_unadjusted'])}"
        return [
            name,
            *([means(row)] if has_levels else []),
            f"{estimate(row['estimate'], row['ci_low'], row['ci_high'], spec)} {_TRAITS[row['trait']][1]}".strip(),
            p_value(row["pval_adj"]),
            *[raw if row["depth_adjusted"] else "Not adjusted"] * has_depth,
            "Not clear" if row["pval_adj"] >= FDR else "Higher" if row["estimate"] > 0 else "Lower",
        ]

    levels = rows[rows["level"] != ""]
    what = (
        f"{series(levels['level'].unique(), 4)} against {levels['reference'].iloc[0]}"
        if has_levels
        else "the change for each unit"
    )
    return Table(
        f"{'Programs' if 'program' in rows else 'Differences'} by {variable}: {what}.{first_of(_MAX_ROWS, len(rows))}",
        [
            "Measure",
            *["Means over cells"] * has_levels,
            f"{'Difference' if has_levels else 'Slope'} (95% interval)",
            "FDR",
            *["Difference without depth in the model"] * has_depth,
            "Reading",
        ],
        [cells(row) for row in records(rows.head(_MAX_ROWS))],
    )


def _compare_method(part: Part, table: pd.DataFrame) -> str:
    settings, traits = part.settings("compare"), set(table["trait"])
    names = {
        "share": "the share of cells in the high state",
        "level": "each program's mean score" if "program" in table else f"the partners' {part.negated}mean expression",
        "coupling": f"the coupling of gene and partners (CS-CORE on counts; {CS_CORE.tag})",
    }
    measured = series(name for trait, name in names.items() if trait in traits)
    depth = ["mean log depth" + " (except for coupling)" * ("coupling" in traits)] * bool(table["depth_adjusted"].any())
    return (
        f"With donors as the replicates, {measured} {'were' if len(traits) > 1 else 'was'} compared by "
        f"{series(settings['variables'])} using generalised least squares with donor-clustered (CR2) standard errors"
        f"{adjusted_for([*settings['covariates'], *depth])}, and Benjamini–Hochberg correction."
    )


def associate(part: Part) -> Passage:
    """Say which outcomes go with the donors' shares."""
    table, settings = part.table("associate"), part.settings("associate")
    kind, _, group = settings["predictor"].partition("_")
    cells = "Module cells" if group == "module" else group_name(part, group)
    predictor = f"{'share' if kind == 'pct' else 'number'} of {cells}"
    tested = table.dropna(subset="pval").sort_values("pval", kind="stable")
    has_depth = "depth_adjusted" in table and bool(table["depth_adjusted"].any())

    def said(row: Row) -> str:
        low, high = number(row["ci_low"], "+.2f"), number(row["ci_high"], "+.2f")
        return (
            f"{_outcome(row)}: standardised slope {number(row['beta_std'], '+.2f')} (95% interval {low} to {high}; "
            f"{stated('FDR', row['pval_adj'])}; {counted(row['n'], 'donor')})"
        )

    clear, depth = tested[tested["pval_adj"] < FDR], "at equal depth" if has_depth else "not adjusted for depth"
    if tested.empty:
        brief = finding = f"No outcome could be tested: {sentence(table['status'].iloc[0])}"
    elif clear.empty:
        brief = f"No outcome, of {len(tested)} tested, clearly goes with a donor's {predictor}."
        finding = f"{brief[:-1]} ({depth}), which does not rule it out. The nearest is {said(records(tested)[0])}."
    else:
        brief = f"A donor's {predictor} goes with {series(clear['outcome'], _MAX_SAID)}."
        finding = f"{brief[:-1]}, of {counted(len(tested), 'outcome')} tested ({depth}). For "
        finding += f"{'; for '.join(said(row) for row in records(clear.head(_MAX_SAID)))}."
    details: list[Block] = [
        _outcomes(table, predictor),
        Aside(
            "A standardised slope is the change of the outcome, in standard deviations, for one standard deviation "
            "more of the share. It reads like a correlation, and does not show a cause."
        ),
    ]
    if lines := max(table.get("read_as_numbers", [""]), key=len):
        details.append(f"Read as numbers, by a straight line: {lines}.")
    method = (
        f"The outcomes ({series(settings['outcomes'])}) were regressed on each donor's {predictor} by least squares "
        f"on standardised variables{adjusted_for([*settings['covariates'], *['mean log depth'] * has_depth])}, with "
        "Benjamini–Hochberg correction."
    )
    return Passage("conditions", [finding], details, methods=[method], brief=brief)


def _outcome(row: Row) -> str:
    return row["outcome"] + f" ({row['coding']})" * bool(row["coding"])


def _outcomes(table: pd.DataFrame, predictor: str) -> Table:
    def reading(row: Row) -> str:
        if pd.isna(row["pval"]):
            return f"Not tested: {row['status']}"
        return "Not clear" if row["pval_adj"] >= FDR else f"{'Rises' if row['beta_std'] > 0 else 'Falls'} with it"

    return Table(
        f"Outcomes against a donor's {predictor}.{first_of(_MAX_ROWS, len(table))}",
        ["Outcome", "Donors", "Standardised slope (95% interval)", "FDR", "Explains, beyond covariates", "Reading"],
        [
            [
                _outcome(row),
                number(row["n"], ",.0f"),
                estimate(row["beta_std"], row["ci_low"], row["ci_high"]),
                p_value(row["pval_adj"]),
                number(row["delta_r2"], ".0%"),
                reading(row),
            ]
            for row in records(table.sort_values("pval", kind="stable").head(_MAX_ROWS))
        ],
    )
