"""Screens for partners, and scans of many genes."""

from typing import Any

from ... import get
from ..._core.trust.verdict import percent
from ..._runtime.errors import OK, counted
from ..methods import CEP_IP, CS_CORE, values_read
from ..part import Part, records
from ..text import TOP, Passage, TextTable, first_of, number, p_value, sentence, series

STRENGTHS = {"r": "Adjusted correlation", "rs": "Spearman's correlation", "est": "Correlation by CS-CORE"}
"""The statistic by which each rule orders partners."""

_MAX_ROWS = 2 * TOP
_MAX_SAID = 5


def partner_rule(rule: str, settings: dict[str, Any]) -> str:
    """Say which genes a rule takes."""
    if rule == "rank":
        return f"the genes with Spearman's correlation ≥ {settings['rs']:g} and Kendall's ≥ {settings['tau']:g} in size"
    if rule == "cscore":
        return (
            f"the genes with a CS-CORE correlation ≥ {settings['min_est']:g} in size at an FDR of {settings['fdr']:g}"
        )
    return (
        f"the genes, {settings['n_partners']} at most, with the strongest adjusted correlation at a one-sided FDR of "
        f"{settings['fdr']:g}"
    )


def screen(part: Part) -> Passage:
    """Name the genes with most partners, and their strongest ones."""
    found, rule = part.summary, part.params.get("method", "rank")
    ranking = part.table("ranking").query("n_partners > 0")
    pairs = get.screen(part.stored.adata, key=part.stored.key, subset=part.subset)
    strength = next(name for name in STRENGTHS if name in pairs)
    pairs = pairs.sort_values("z" if rule == "cscore" else strength, key=abs, ascending=False, kind="stable")

    def strongest(goi: str) -> list[str]:
        own = pairs[pairs["goi"] == goi].head(_MAX_SAID)
        return [f"{row['partner']} ({number(row[strength], '+.2f')})" for row in records(own)]

    best = records(ranking)[0]
    finding = f"{best['goi']} has {counted(best['n_partners'], 'partner')}, led by {series(strongest(best['goi']))}."
    if found["n_gois_screened"] > 1:
        finding = (
            f"Of {counted(found['n_gois_screened'], 'gene')} screened in {counted(found['n_cells'], 'cell')}, "
            f"{len(ranking):,} have partners. With most, {finding}"
        )
        table = TextTable(
            f"The genes with most partners.{first_of(_MAX_ROWS, len(ranking))}",
            ["Gene", "Rise with it", "Fall with it", f"Strongest partners ({STRENGTHS[strength]})"],
            [
                [row["goi"], f"{row['n_positive']:,}", f"{row['n_negative']:,}", ", ".join(strongest(row["goi"]))]
                for row in records(ranking.head(_MAX_ROWS))
            ],
        )
    else:
        finding, has_fdr = f"In a screen of {counted(found['n_cells'], 'cell')}, {finding}", "pval_adj" in pairs
        table = TextTable(
            f"The partners of {best['goi']}.{first_of(_MAX_ROWS, len(pairs))}",
            ["Partner", STRENGTHS[strength], *(["FDR"] if has_fdr else [])],
            [
                [row["partner"], number(row[strength], "+.2f"), *([p_value(row["pval_adj"])] if has_fdr else [])]
                for row in records(pairs.head(_MAX_ROWS))
            ],
        )
    caveat = "The screen's rank correlations also count differences between donors and in depth as co-expression."
    chosen = partner_rule(rule, part.params)
    source = f" ({CS_CORE.tag})" if rule == "cscore" else ""
    return Passage(
        "screen",
        [finding],
        [f"Partners are {chosen}.", table],
        [caveat if rule == "rank" else "The screen's FDR rests on the cells, and does not test it in other donors."],
        [values_read(part), f"A screen took as partners {chosen}{source}."],
    )


def check_partners(part: Part) -> Passage:
    """Say how many partners the counts confirm."""
    pairs = part.table("partner_check", "partner", "cscore_confirmed")
    failed = pairs["partner"][~pairs["cscore_confirmed"].astype(bool)]
    text = f"CS-CORE confirms {len(pairs) - len(failed):,} of {counted(len(pairs), 'partner')} from the raw counts."
    if len(failed):
        text += f" It does not confirm {series(failed.unique(), TOP)}."
    method = f"Partners were checked on raw counts with CS-CORE ({CS_CORE.tag})."
    return Passage("checks" if part.stored.kind == "fit" else "screen", details=[text], methods=[method])


def scan(part: Part) -> Passage:
    """Rank the genes by how much they explain."""
    table = part.table("scan").sort_values("de", ascending=False, kind="stable")
    fitted, scanned = table.dropna(subset="de"), counted(len(table), "gene")
    if fitted.empty:
        finding = f"Of {scanned} scanned, none could be analysed: {sentence(table['status'].iloc[0])}"
    else:
        best = series(f"{row['goi']} ({percent(row['de'])})" for row in records(fitted.head(_MAX_SAID)))
        finding = (
            f"Of {scanned} scanned, {len(fitted):,} could be set against their partners, and "
            f"{fitted['ip_x'].count():,} split the cells into states. The strongest, by the share that they explain: "
            f"{best}."
        )
    shown = TextTable(
        f"The scanned genes, by how much they explain.{first_of(_MAX_ROWS, len(table))}",
        ["Gene", "Partners", "Explains", "Inflection point, in log expression", "Shares partners with", "Outcome"],
        [
            [
                row["goi"],
                series(row["partners"].split(", "), 3),
                percent(row["de"]) if row["de"] == row["de"] else "",
                number(row["ip_x"]),
                f"{row['overlap_goi']} ({row['overlap']:.0%})" if row["overlap"] > 0 else "",
                "Finished" if row["status"] == OK.message else f"Stopped: {row['status']}",
            ]
            for row in records(table.head(_MAX_ROWS))
        ],
    )
    trust = "A scan ranks genes, and checks none against chance or depth. Genes that share partners are one finding."
    method = f"In a scan, CEP-IP ({CEP_IP.tag}) was run for each of several genes against the mean of its partners."
    return Passage("scan", [finding], [shown], [trust], [values_read(part), method])
