"""The relation over all cells, and the states that it defines."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..._core.labels import GROUPS, POST_IP, readable
from ..._core.trust.verdict import percent
from ..._pipeline.steps.fit import Fit
from ..._runtime.errors import OK, counted
from ..._store.programs import partners_in_programs
from ..._store.stored import Stored, result_keys
from ..methods import CEP_IP, adjusted_for, values_read
from ..part import Part, records
from ..text import MAX_NAMED, TOP, Block, Passage, TextTable, first_of, number, p_value, sentence, series
from .screens import STRENGTHS, partner_rule


def group_name(part: Part, group: str) -> str:
    """Put one of the four groups into words."""
    chosen = "Module" if part.stored.entry["uses_cmrf"] else "TREP"
    return f"{'high' if 'Post' in group else 'low'}-state {'non-' if group.startswith('NM') else ''}{chosen} cells"


def fit(part: Part) -> Passage:
    """Say how much the GOI explains, and of which genes."""
    found, goi, partners = part.summary, part.goi, part.table("partners")["partner"].tolist()
    if part.stored.is_projected:
        return _projected(part, partners)
    whose = f"the mean expression of its {len(partners)} partners ({series(partners, 5)})"
    explains = f"{goi} explains {percent(found['de'])}"
    if "de_boot_low" in found:
        level, low, high = part.settings("stability")["level"], found["de_boot_low"], found["de_boot_high"]
        explains += f" ({level:.0%} interval {max(low, 0):.0%} to {max(high, 0):.0%})"
    within = " within donors" if found.get("n_donors", 0) >= part.params["min_donors"] else ""
    text = f"Over all {counted(found['n_cells'], 'cell')}, {explains} of the variation{within} in "
    text += whose if len(partners) > 1 else partners[0]
    if "controls_de_depth_adjusted" in found:
        text += f", and {percent(found['controls_de_depth_adjusted'])} at equal sequencing depth"
    findings = [f"{text}.{part.result('fit', Fit).adjustment()}{_direction(part)}"]
    origin, method = _origin(part, partners)
    details: list[Block] = [f"{origin} They are {series(partners, MAX_NAMED)}.", *_partner_table(part, partners)]
    trust = [found["verdict"]]
    if found["status"] != OK.message and "ip_x" in found:  # otherwise the findings have the reason
        trust.append(f"It stopped because {sentence(found['status'])}")
    if not found.get("n_donors"):
        trust.append("No donors were named, so the cells count as independent, and it may not hold in other people.")
    return Passage(
        "relation",
        findings,
        details if len(partners) > 1 else [],
        trust,
        [values_read(part), method, _curve_method(part)],
        brief=f"{explains} of the variation in {series(partners, 3)}.",
    )


def _projected(part: Part, partners: list[str]) -> Passage:
    size, n_donors = counted(part.summary["reference_n_cells"], "cell"), part.summary.get("reference_n_donors")
    size += f" of {counted(n_donors, 'donor')}" if n_donors else ""
    finding = (
        f"The relation of {part.goi} to its {counted(len(partners), 'partner')} ({series(partners, 5)}) was learned in "
        f"{part.reference}, from {size}. Its curve and threshold label these cells, and nothing was refitted."
    )
    details = [f"The partners are {series(partners, MAX_NAMED)}."]
    if _is_by_rank(part):
        details.append("These cells were placed on the reference's scale by rank, so the states' sizes follow from it.")
    return Passage("relation", [finding], details, [part.summary["verdict"]], brief="")


def _is_by_rank(part: Part) -> bool:
    return part.stored.is_projected and part.settings("project")["scale"] == "rank"


def _direction(part: Part) -> str:
    is_negated = part.params["direction"] == "negative"
    negation = " Their mean was negated for the analysis, so high means less of them." if is_negated else ""
    if not part.summary.get("controls_real") or not (effect := part.summary.get("controls_effect")):
        return negation
    text = f" Cells with more {part.goi} have {'more' if (effect > 0) != is_negated else 'less'} of the partners."
    return text + negation


def _origin(part: Part, partners: list[str]) -> tuple[str, str]:
    """Say where the partners came from: for the reader, and for the methods."""
    if screen := part.params["screen"]:
        rule = partner_rule(part.summary.get("partner_rule", "rank"), screen)
        return f"The partners were found in these same cells: {rule}.", f"Partners were {rule}."
    adata = part.stored.adata
    for programs in (Stored(adata, key, "programs") for key in result_keys(adata, "programs")):
        genes = programs.table("program_genes", part.subset if part.subset in programs.subsets else None, ["gene"])
        for subset in genes["subset"][genes["gene"] == part.goi].unique():
            _, of_gene = partners_in_programs(programs, subset)
            if set(of_gene.get(part.goi, ())) == set(partners):
                return (
                    f"The partners are the other genes of the program that {part.goi} is in.",
                    "One gene of a program was the gene of interest, and its other genes were the partners.",
                )
    return "The partners were named by whoever ran the analysis.", "The partners were specified by name."


def _partner_table(part: Part, partners: list[str]) -> Iterator[TextTable]:
    pairs = part.table("screen", "partner").drop_duplicates("partner").set_index("partner").reindex(partners).head(TOP)
    if columns := [name for name in STRENGTHS if name in pairs and pairs[name].notna().any()]:
        has_fdr = "pval_adj" in pairs and bool(pairs["pval_adj"].notna().any())
        yield TextTable(
            f"How closely each partner follows {part.goi}.{first_of(TOP, len(partners))}",
            ["Partner", *(STRENGTHS[name] for name in columns), *(["FDR"] if has_fdr else [])],
            [
                [gene, *(number(row[name]) for name in columns), *([p_value(row["pval_adj"])] if has_fdr else [])]
                for gene, row in zip(partners, records(pairs), strict=False)
            ],
        )


def _curve_method(part: Part) -> str:
    params = part.params
    if params.get("smoother") == "pygam":
        spline = "monotone P-spline (pyGAM)" if params["monotone"] else "P-spline (pyGAM)"
    else:
        size = f"chosen from 3 to {params['k_max']} by penalised residual sum of squares"
        spline = f"thin-plate regression spline (REML, γ = {params['gamma']:g}; basis size "
        spline += f"{params['k'] if isinstance(params['k'], int) else size})"
    n_donors = part.summary.get("n_donors", 0)
    donors = ", with equal weight for each donor" if n_donors else ""
    if n_donors >= params["min_donors"]:
        donors += " and a penalised donor intercept"
    return (
        f"Following CEP-IP ({CEP_IP.tag}), the partners' {part.negated}mean "
        f"expression was regressed on the gene of interest by a {spline}{donors}{adjusted_for(params['covariates'])}; "
        "the share explained is the deviance explained."
    )


def states(part: Part) -> Passage:
    """Say where the cells are split, and how many fall on each side."""
    found, axis = part.summary, part.params["ip_axis"]
    measure = f"the partners' {part.negated}mean" if axis == "y" else part.goi
    threshold = f"{measure} is at least {number(found[f'ip_{axis}'])}"
    if f"ip_{axis}_boot_low" in found:
        low, high = (number(found[f"ip_{axis}_boot_{end}"]) for end in ("low", "high"))
        threshold += f" ({part.settings('stability')['level']:.0%} interval {low} to {high})"
    crossing = (
        "first"
        if part.params["crossing"] == "first"
        else f"first supported (z > {part.params['z']:g}), or else the best supported,"
    )
    methods = [
        f"Cells were split into a low and a high state, by {'the gene of interest' if axis == 'x' else measure}, at "
        f"the inflection point: the {crossing} upward crossing of zero by the residuals of the best-explained cells."
    ]
    scale = "on the reference's scale, to which its rank maps it" if _is_by_rank(part) else "in log expression"
    rule = f"A cell is in the high state if {threshold}, {scale}."
    if not (cells := _cells(part)).size:
        return Passage("states", [rule], methods=methods, brief="")
    is_high = cells["ip_side"] == POST_IP
    meaning = "the partners' mean is low" if part.negated and axis == "y" else f"{measure} is high"
    finding = (
        f"{is_high.mean():.0%} of the cells ({is_high.sum():,}) are in the high state, where {meaning}, and "
        f"the other {(~is_high).sum():,} in the low state."
    )
    if "donor" in cells and len(shares := is_high.groupby(cells["donor"]).mean()) > 1:
        finding += f" By donor, the high state has {shares.min():.0%} to {shares.max():.0%} of the cells."
    where = f"The curve reaches that threshold, the inflection point, at {part.goi} = {number(found['ip_x'])}."
    details: list[Block] = [f"{rule} {where}" if axis == "y" else rule, _state_table(part, cells)]
    return Passage("states", [finding], details, methods=methods, brief="")


def _cells(part: Part) -> pd.DataFrame:
    """Return the cells' values, if they are at hand. In format 1, edits of `.obs` can have taken the labels."""
    names = [] if part.outdated else [name for name in part.stored.cell_values if name in part.stored.per_cell]
    if "ip_side" not in names:
        return pd.DataFrame()
    cells = pd.DataFrame({name: part.values(name) for name in ("x", "y", "ip_side", "group", "donor") if name in names})
    if _is_by_rank(part):
        cells = cells.assign(x=part.values("x_observed"), y=part.values("y_observed"))
    cells["y"] *= -1 if part.negated else 1
    return cells.drop(columns="group") if "group" in cells and (cells["group"] < 0).all() else cells


def _state_table(part: Part, cells: pd.DataFrame) -> TextTable:
    def row(name: str, label: str, chosen: pd.Series) -> list[str]:
        means = cells[["x", "y"]][chosen].mean() if chosen.any() else [np.nan] * 2
        return [name, label, f"{chosen.sum():,} ({chosen.mean():.0%})", *map(number, means)]

    rows, names = [], readable("group", uses_cmrf=bool(part.stored.entry["uses_cmrf"]))
    for state, side, groups in (("High", POST_IP, ("PostIP", "NMPost")), ("Low", 1 - POST_IP, ("PreIP", "NMPre"))):
        rows.append(
            row(f"{state} state", f"ip_side = {'Post-IP' if side == POST_IP else 'Pre-IP'}", cells["ip_side"] == side)
        )
        for group in groups if "group" in cells else ():
            rows.append(row(f"– {names[group]}", f"group = {group}", cells["group"] == GROUPS.index(group)))
    return TextTable(
        f"The states of the {counted(len(cells), 'cell')}, with their mean log expression.",
        ["State", "Label in the saved data", "Cells", part.goi, "Partners"],
        rows,
    )
