"""Panels of the programs."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from .._core.trust.verdict import percent
from .._runtime.errors import AnalysisError, MissingError, counted, listing
from .canvas import colorbar, describe
from .layout import room, rows_that_fit
from .palette import default_colors
from .style import area, ink, muted, small, stroke
from .text import Ruler, p_text
from .ticks import name_ticks
from .view import View

_MAX_NODES, _EDGES_PER_NODE = 16, 3
_MAX_NAMED_PROGRAMS = 25


def _programs(view: View) -> pd.DataFrame:
    view.need("programs")
    table = view.table("programs").set_index("program")
    if table.empty:
        raise AnalysisError("no set of genes rises together beyond chance.")
    return table.assign(color=default_colors(len(table)))


def _chosen(view: View, program: str | None) -> pd.Series:
    table = _programs(view)
    if program is not None and program not in table.index:
        raise MissingError(f"There is no program {program!r}. The hubs are: {listing(table.index, 30)}.")
    return table.iloc[0 if program is None else table.index.tolist().index(program)]


def _correlations(view: View) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the genes whose correlations are stored, by program, and their matrix."""
    if (pairs := view.table("correlations")).empty:
        raise AnalysisError("these cells are too few to correlate the programs' genes.")
    both = pd.concat([pairs, pairs.rename(columns={"gene_1": "gene_2", "gene_2": "gene_1"})])
    r = both.pivot(index="gene_1", columns="gene_2", values="r")
    genes = view.table("program_genes")
    return genes[genes["gene"].isin(r.index)], r


def heatmap_panel(ax: Axes, view: View) -> None:
    """Draw the correlations of each program's strongest genes, with a bar of the programs."""
    table, (genes, r) = _programs(view), _correlations(view)
    genes = genes.loc[
        genes.sort_values(["is_hub", "weight"], ascending=False).drop_duplicates("gene").index.sort_values()
    ]
    values = r.loc[genes["gene"], genes["gene"]].to_numpy()
    limit = float(np.nanquantile(np.abs(values), 0.99))
    image = ax.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest", aspect="auto")
    colorbar(ax, image, view.adjusted_name)
    sizes = genes.groupby("program", sort=False).size().reindex(table.index)
    starts, width = sizes.cumsum() - sizes - 0.5, 0.035 * len(genes)
    ax.barh(starts, width, sizes, left=-0.5 - 1.3 * width, align="edge", color=table["color"])
    named = sizes.index[:_MAX_NAMED_PROGRAMS]
    name_ticks(ax.yaxis, (starts + sizes / 2)[named], named)
    ax.set(xticks=[], xlim=(-0.5 - 1.3 * width, len(genes) - 0.5), ylim=(len(genes) - 0.5, -0.5))
    ax.tick_params(left=False)
    ax.spines[:].set_visible(False)
    origin = "of the reference," if view.is_projected else f"among {counted(view.summary['n_genes'], 'gene')}"
    text = f"{counted(len(table), 'program')} {origin} in {counted(view.summary['n_cells'], 'cell')}"
    describe(ax, view, "Programs", text, x="their strongest genes")


def network_panel(program: str | None, ax: Axes, view: View) -> None:
    """Draw one program's strongest genes on a circle, with their strongest correlations."""
    row, (genes, r) = _chosen(view, program), _correlations(view)
    genes = genes[genes["program"] == row.name]
    genes = genes[genes["is_hub"] | (np.arange(len(genes)) < min(_MAX_NODES, rows_that_fit(ax) - 1))]
    # In two arcs, at even heights, so that the names have a line each.
    n_rows, number = -(-len(genes) // 2), np.arange(len(genes))
    heights = 1 - (2 * (number // 2) + 1) / n_rows
    places = np.column_stack([np.sqrt(1 - heights**2) * np.where(number % 2, -1, 1), heights])
    first, second = np.triu_indices(len(genes), 1)
    values = r.loc[genes["gene"], genes["gene"]].to_numpy()[first, second]
    edges = np.argsort(-values)[: min(_EDGES_PER_NODE * len(genes), int(np.sum(values > 0)))]
    lines = np.stack([places[first[edges]], places[second[edges]]], axis=1)
    widths = stroke(2.5) * values[edges] / values[edges].max(initial=0)
    ax.add_collection(LineCollection(list(lines), linewidths=widths, colors=muted(), alpha=0.45))
    rims = (stroke(1.4) * genes["is_hub"]).tolist()
    ax.scatter(
        places[:, 0],
        places[:, 1],
        area(160 * genes["weight"]),
        color=row["color"],
        edgecolors=ink(),
        linewidths=rims,
        zorder=3,
    )
    ruler, width = Ruler(small(), "bold"), room(ax)[0]
    short = ruler.shorten_apart(genes["gene"], 0.3 * width)
    names = [short[name] for name in genes["gene"]]
    for name, is_hub, (x, y) in zip(names, genes["is_hub"], places, strict=True):
        ax.annotate(
            name,
            (x, y),
            (np.sign(x) * ruler.size, 0),
            textcoords="offset points",
            size=ruler.size,
            weight="bold" if is_hub else "normal",
            ha="right" if x < 0 else "left",
            va="center",
            parse_math=False,
        )
    reach = width / max(width - 2 * (max(map(ruler.width, names)) + ruler.size), 0.2 * width)
    ax.set(xlim=(-reach, reach), ylim=(-1.05, 1.05), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    note = _program_text(row, view)
    if edges.size:
        note += f"\nLines: correlations of {values[edges].min():.2f} to {values[edges].max():.2f}"
    describe(ax, view, f"The {row.name} program", note)


def _program_text(row: pd.Series, view: View) -> str:
    text = f"{row['size']} genes"
    if np.isfinite(row["mean_r"]):
        text += f", mean correlation {row['mean_r']:.2f}"
    if view.is_projected:
        replicates = view.table("replication").set_index("program")["replicates"][str(row.name)]
        return f"{text}; {'replicates' if replicates else 'not shown to replicate'} here"
    if np.isfinite(row["pval_heldout"]):
        unit = "donors" if view.summary["n_donors"] > 1 else "cells"
        text += f"; in held-out {unit}, {p_text(row['pval_heldout'])}"
    return text


def donors_panel(program: str | None, ax: Axes, view: View) -> None:
    """Draw each donor's mean score of one program."""
    row = _chosen(view, program)
    if view.params["donor_key"] is None:
        tool = "project" if view.is_projected else "programs"
        raise AnalysisError(f"there are no donors. Pass donor_key to cepip.tl.{tool}.")
    scores = view.table("donor_scores")
    scores = scores[scores["program"] == row.name].sort_values("mean")
    places, is_named, reach = np.arange(len(scores)), len(scores) <= rows_that_fit(ax), 1.96 * scores["se"]
    ax.hlines(places, scores["mean"] - reach, scores["mean"] + reach, color=muted(), lw=stroke(0.7))
    ax.scatter(scores["mean"], places, area(16 if len(scores) <= 50 else 4), color=row["color"], lw=0, zorder=3)
    name_ticks(ax.yaxis, places if is_named else (), scores["donor"] if is_named else ())
    ax.set_ylim(-0.8, len(scores) - 0.2)
    note = ""
    if pd.notna(row.get("follows")) and row["follows"]:  # it is not looked for in very few cells
        note = f"Of the cells' annotations, {row['follows']} explains most: {percent(row['follows_share'])}"
    title = f"{row.name} program in {counted(len(scores), 'donor')}"
    describe(ax, view, title, note, x="mean log expression, 95% interval", y="" if is_named else "donors")
