"""Donors: their shares of the states, their conditions and their outcomes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..._runtime.errors import counted
from ..._store.schema import MEAN, UNITS
from ..methods import CS_CORE, adjusted_for
from ..part import Part, records
from ..text import (
    FDR,
    Aside,
    Block,
    Passage,
    TextTable,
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

# By unit: what is measured, the unit in a sentence, and how it is written.
_UNITS = {
    UNITS["share"]: ("share of cells in the high state", "percentage points", ".1f"),
    UNITS["level"]: ("expression", "log2", ".2f"),
    MEAN: ("mean expression", "log units", ".2f"),
    UNITS["coupling"]: ("coupling", "", ".2f"),
}
_NOTABLE_DEPTH = 1.25
_MAX_SAID = 3
_MAX_ROWS = 12
_THINNED = " (after thinning the samples to equal depth)"


def donor_shares(part: Part) -> Passage:
    """Say how the donors differ."""
    rows = part.table("donor_shares")
    shares, sizes = rows["pct_PostIP"], rows["n_total"]
    text = (
        f"The {counted(len(rows), 'donor')} have {sizes.min():,} to {sizes.max():,} cells each. Of a donor's cells, "
        f"{shares.min():.0f}% to {shares.max():.0f}% are {group_name(part, 'PostIP')} (median {shares.median():.0f}%)."
    )
    if not {"compare", "associate"} & set(part.stored.steps):
        text += " No conditions were compared."
    return Passage("conditions", details=[text])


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
        details += [_differences(part, rows, own), *_depths(rows)]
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
    name = _UNITS[row["unit"]][0]
    if "program" in row:
        return f"{row['program']} program's {name}"
    if row["trait"] == "coupling":
        return f"coupling of {part.goi} and its {part.negated}partners"
    return f"partners' {part.negated}{name}" if row["trait"] == "level" else name


def _spec(row: Row) -> str:
    return _UNITS[row["unit"]][2] if row["level"] else ".2g"  # a slope has the scale of its variable


def _difference(part: Part, row: Row) -> str:
    size, unit = number(abs(row["estimate"]), _spec(row)), _UNITS[row["unit"]][1]
    where = f"in {row['level']} than in {row['reference']}" if row["level"] else f"for each unit of {row['variable']}"
    notes = []
    if row["unit"] == UNITS["level"] and row["level"]:
        fold = 2 ** abs(row["estimate"])
        notes.append(f"log2 fold change {number(row['estimate'], '+.2f')}")
        size, unit = f"{fold:.{2 if fold < 2 else 1 if fold < 10 else 0}f}-fold", ""
    elif row["unit"] == UNITS["level"]:
        unit = "log2 units"
    if pd.notna(row["pval"]):
        low, high = (number(row[name], f"+{_spec(row)}") for name in ("ci_low", "ci_high"))
        notes += [f"95% interval {low} to {high}", stated("FDR", row["pval_adj"])]
    size = f"{size} {unit}".strip()
    text = f"the {_measure(part, row)} is {size} {'higher' if row['estimate'] > 0 else 'lower'} {where}"
    return f"{text} ({'; '.join(notes)})" if notes else text


def _design(rows: pd.DataFrame, samples: pd.DataFrame) -> str:
    if not (rows["level"] != "").any():
        return counted(rows["n_donors"].max(), "donor")
    sizes = samples.groupby("level", sort=False)["donor"].nunique()
    paired = rows["n_paired"].max()
    if paired and (sizes == paired).all():
        return f"{counted(paired, 'donor')}, each with {series(sizes.index, 4)}"
    donors = f"donors: {series((f'{size} {level}' for level, size in sizes.items()), 4)}"
    return f"{donors}, of whom {paired} are in both" if paired else donors


def _is_by_thinning(part: Part, step: str) -> bool:
    """Release 0.2.0 made the donors' mean log depth a covariate instead."""
    return "equal_depth_by" in part.settings(step)


def _about(part: Part, rows: pd.DataFrame, samples: pd.DataFrame) -> str:
    notes, follow_depth = [_design(rows, samples)], rows[rows["unit"].isin([UNITS["share"], MEAN])]
    if rows["depth_adjusted"].any() and not _is_by_thinning(part, "compare"):
        notes.append("with depth as a covariate, which can mislead: run the comparison again")
    elif not follow_depth["depth_adjusted"].all():
        notes.append("not adjusted for depth")
    if names := part.settings("compare")["covariates"]:
        notes.append(f"adjusted for {series(names)}")
    return f"{rows['variable'].iloc[0]} ({'; '.join(notes)})"


def _sum_up(part: Part, rows: pd.DataFrame, samples: pd.DataFrame) -> tuple[str, str]:
    """Return the finding for one variable, in full and in brief."""
    variable, tested, are_programs = rows["variable"].iloc[0], rows.dropna(subset="pval"), "program" in rows
    if tested.empty:
        return _without_tests(part, rows, samples)
    is_clear = tested["pval_adj"] < FDR
    clear = tested[is_clear & ~tested["could_be_ambient"]].sort_values("pval", kind="stable")
    ambient, about = tested[is_clear & tested["could_be_ambient"]], _about(part, tested, samples)

    def measures(chosen: pd.DataFrame) -> str:
        return series(dict.fromkeys(f"the {_measure(part, row)}" for row in records(chosen)), _MAX_SAID)

    if clear.empty:
        lead = "No program differs clearly" if are_programs else "There is no clear difference"
        text, brief = f"{lead} by {about}", f"{lead if are_programs else 'No clear difference'} by {variable}."
        if (unclear := tested[~is_clear]).empty:
            text += "."
        elif are_programs:
            nearest = records(unclear.nsmallest(1, "pval"))[0]
            text += f", which does not rule it out. The nearest: {_difference(part, nearest)}."
        else:
            text += f" in {measures(unclear)}. That does not rule one out: by the best estimate, "
            text += f"{_difference(part, records(unclear)[0])}."
    else:
        text = f"There is a clear difference by {about}: "
        text += f"{'; '.join(_difference(part, row) for row in records(clear.head(_MAX_SAID)))}."
        if not is_clear.all() and len(tested) <= _MAX_SAID and tested["level"].nunique() == 1:
            text += f" It is not clear for {measures(tested[~is_clear])}."
        elif len(clear) < len(tested) or len(clear) > _MAX_SAID:
            text += f" In all, {len(clear)} of {counted(len(tested), 'comparison')} are clear."
        brief = f"By {variable}, {_difference(part, records(clear)[0])}."
    if len(ambient):
        text += f" RNA from other cell types could account for the difference in {measures(ambient)}."
    return text, brief


def _without_tests(part: Part, rows: pd.DataFrame, samples: pd.DataFrame) -> tuple[str, str]:
    variable, why = rows["variable"].iloc[0], sentence(rows["status"].iloc[0])
    levels = rows[rows["trait"] == "level"].dropna(subset="estimate")
    if levels.empty:
        text = f"The {'programs' if 'program' in rows else 'cells'} could not be compared by {variable}"
        return f"{text}: {why}", f"{text}."
    largest = _difference(part, records(levels.loc[[levels["estimate"].abs().idxmax()]])[0])
    text = f"The differences by {_about(part, levels, samples)} are estimates only, and may be chance: {why}"
    return f"{text} {'The largest: ' if len(levels) > 1 else 'As estimated, '}{largest}.", f"No test by {variable}."


def _depths(rows: pd.DataFrame) -> Iterator[str]:
    """Say where the groups differ in depth."""
    for row in records(rows.dropna(subset="depth_ratio").drop_duplicates(["level", "reference"])):
        if (fold := max(row["depth_ratio"], 1 / row["depth_ratio"])) >= _NOTABLE_DEPTH:
            sides = [row["level"] or f"the upper half by {row['variable']}", row["reference"] or "the lower half"]
            deeper, other = sides if row["depth_ratio"] > 1 else sides[::-1]
            yield f"The cells of {deeper} have {fold:.1f} times the sequencing depth of those of {other}."


def _differences(part: Part, rows: pd.DataFrame, samples: pd.DataFrame) -> TextTable:
    variable, has_levels = rows["variable"].iloc[0], bool((rows["level"] != "").any())
    pairs = rows[rows["level"] != ""].drop_duplicates(["level", "reference"])
    if "program" in rows or len(rows) > _MAX_ROWS:
        rows = rows.assign(size=-rows["estimate"].abs()).sort_values(["pval", "size"], kind="stable")

    def name(row: Row) -> str:
        measure = _measure(part, row)
        measure = measure if "program" in row else f"{measure[0].upper()}{measure[1:]}"
        return f"{measure}, {row['level']} against {row['reference']}" if len(pairs) > 1 and row["level"] else measure

    def means(row: Row) -> str:
        if pd.isna(row["estimate"]) or row["unit"] == UNITS["level"]:
            return ""
        own = samples[samples["trait"] == row["trait"]].dropna(subset="value")
        own = own[own["program"] == row["program"]] if "program" in row else own
        sides = (own[own["level"] == row[side]] for side in ("level", "reference"))
        values = [np.average(side["value"], weights=side["n_cells"]) for side in sides]
        if row["trait"] == "coupling" and np.abs(values).max() > 1:  # by noise, and then no correlation to show
            return "Too noisy"
        return " against ".join(
            number(value, _spec(row)) + ("%" if row["trait"] == "share" else "") for value in values
        )

    def difference(row: Row) -> str:
        size = estimate(row["estimate"], row["ci_low"], row["ci_high"], f"+{_spec(row)}")
        return f"{size} {_UNITS[row['unit']][1]}".strip() if size else ""

    def unadjusted(row: Row) -> str:
        if not row["depth_adjusted"] or pd.isna(row["estimate_unadjusted"]):
            return ""
        size = number(row["estimate_unadjusted"], f"+{_spec(row)}")
        return size if pd.isna(row["pval_unadjusted"]) else f"{size}, {stated('p', row['pval_unadjusted'])}"

    def reading(row: Row) -> str:
        if pd.isna(row["pval"]):
            return f"Not tested: {row['status']}"
        if row["pval_adj"] >= FDR:
            return "Not clear"
        return "Could be other cells' RNA" if row["could_be_ambient"] else "Higher" if row["estimate"] > 0 else "Lower"

    writers: dict[str, Callable[[Row], str]] = {
        "Measure": name,
        **({"Means over cells": means} if has_levels else {}),
        f"{'Difference' if has_levels else 'Slope'} (95% interval)": difference,
        "FDR": lambda row: p_value(row["pval_adj"]),
        "At the depths as they are": unadjusted,
        "Reading": reading,
    }
    columns = {heading: [*map(write, records(rows.head(_MAX_ROWS)))] for heading, write in writers.items()}
    columns = {heading: texts for heading, texts in columns.items() if any(texts)}
    what = series((f"{row['level']} against {row['reference']}" for row in records(pairs)), 4)
    caption = (
        f"{'Programs' if 'program' in rows else 'Differences'} by {variable}: {what or 'the change for each unit'}."
    )
    return TextTable(caption + first_of(_MAX_ROWS, len(rows)), list(columns), list(zip(*columns.values(), strict=True)))


def _compare_method(part: Part, table: pd.DataFrame) -> str:
    settings, units = part.settings("compare"), set(table["unit"])
    owner = "each program's" if "program" in table else f"the partners' {part.negated}".strip()
    is_thinned, covariates = _is_by_thinning(part, "compare"), list(settings["covariates"])
    has_depth = table["depth_adjusted"].any()
    names = {
        UNITS["share"]: "the share of cells in the high state" + (_THINNED if has_depth and is_thinned else ""),
        UNITS["level"]: f"{owner} log2 expression (summed counts over size-factor-scaled depth)",
        MEAN: f"{owner} mean expression",
        UNITS["coupling"]: f"the coupling of the genes (CS-CORE on counts; {CS_CORE.tag})",
    }
    if has_depth and not is_thinned:
        covariates.append("mean log depth (except for coupling)")
    return (
        f"With donors as the replicates, {series(name for unit, name in names.items() if unit in units)} "
        f"{'were' if len(units) > 1 else 'was'} compared by {series(settings['variables'])} using generalised least "
        f"squares with donor-clustered (CR2) standard errors{adjusted_for(covariates)}, and Benjamini–Hochberg "
        "correction."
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
    is_thinned = has_depth and _is_by_thinning(part, "associate")
    covariates = [*settings["covariates"], *(["mean log depth"] if has_depth and not is_thinned else [])]
    if has_depth and not is_thinned:
        depth = "with depth as a covariate, which can mislead: run the test again"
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
        f"The outcomes ({series(settings['outcomes'])}) were regressed on each donor's {predictor}"
        f"{_THINNED if is_thinned else ''} by least squares on standardised variables{adjusted_for(covariates)}, with "
        "Benjamini–Hochberg correction."
    )
    return Passage("conditions", [finding], details, methods=[method], brief=brief)


def _outcome(row: Row) -> str:
    return f"{row['outcome']} ({row['coding']})" if row["coding"] else row["outcome"]


def _outcomes(table: pd.DataFrame, predictor: str) -> TextTable:
    def reading(row: Row) -> str:
        if pd.isna(row["pval"]):
            return f"Not tested: {row['status']}"
        return "Not clear" if row["pval_adj"] >= FDR else f"{'Rises' if row['beta_std'] > 0 else 'Falls'} with it"

    return TextTable(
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
