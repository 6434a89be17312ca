"""Panels of the programs."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex

from .._core.errors import AnalysisError, MissingError, listing
from .canvas import INK, MUTED, colorbar, describe, name_ticks, p_text
from .view import View

_MAX_NODES, _EDGES_PER_NODE = 16, 3
_MAX_NAMED_DONORS, _MAX_NAMED_PROGRAMS = 40, 25


def _short(name: str) -> str:
    return name if len(name) <= 15 else f"{name[:14]}…"


def _programs(view: View) -> pd.DataFrame:
    view.need("programs")
    table = view.table("programs").set_index("program")
    if table.empty:
        raise AnalysisError("no set of genes rises together beyond chance.")
    colors = colormaps["tab10" if len(table) <= 10 else "tab20"]
    return table.assign(color=[to_hex(colors(number % colors.N)) for number in range(len(table))])


def _chosen(view: View, program: str | None) -> pd.Series:
    table = _programs(view)
    if program is not None and program not in table.index:
        raise MissingError(f"There is no program {program!r}. The hubs are: {listing(table.index, 30)}.")
    return table.iloc[0 if program is None else table.index.tolist().index(program)]


def _correlations(view: View) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the genes whose correlations are stored, by program, and their matrix."""
    pairs = view.table("correlations")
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
    colorbar(ax, ax.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest"), "adjusted correlation")
    sizes = genes.groupby("program", sort=False).size().reindex(table.index)
    starts, width = sizes.cumsum() - sizes - 0.5, 0.035 * len(genes)
    ax.barh(starts, width, sizes, left=-0.5 - 1.3 * width, align="edge", color=table["color"])
    named = sizes.index[:_MAX_NAMED_PROGRAMS]
    name_ticks(ax.yaxis, (starts + sizes / 2)[named], map(_short, named), size=7)
    ax.set(xticks=[], xlim=(-0.5 - 1.3 * width, len(genes) - 0.5), ylim=(len(genes) - 0.5, -0.5))
    ax.tick_params(left=False)
    ax.spines[:].set_visible(False)
    text = f"{len(table)} among {view.summary['n_genes']:,.0f} genes in {view.summary['n_cells']:,.0f} cells"
    describe(ax, view, "Programs", text, x="their strongest genes")


def network_panel(program: str | None, ax: Axes, view: View) -> None:
    """Draw one program's strongest genes on a circle, with their strongest correlations."""
    row, (genes, r) = _chosen(view, program), _correlations(view)
    genes = genes[genes["program"] == row.name]
    genes = genes[genes["is_hub"] | (np.arange(len(genes)) < _MAX_NODES)]
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(genes)) + 0.5) / len(genes)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    first, second = np.triu_indices(len(genes), 1)
    values = r.loc[genes["gene"], genes["gene"]].to_numpy()[first, second]
    edges = np.argsort(-values)[: min(_EDGES_PER_NODE * len(genes), int(np.sum(values > 0)))]
    lines = np.stack([places[first[edges]], places[second[edges]]], axis=1)
    ax.add_collection(
        LineCollection(list(lines), linewidths=2.5 * values[edges] / values.max(), colors=MUTED, alpha=0.45)
    )
    ax.scatter(
        places[:, 0],
        places[:, 1],
        220 * genes["weight"],
        color=row["color"],
        edgecolors=INK,
        linewidths=(1.4 * genes["is_hub"]).tolist(),
        zorder=3,
    )
    for name, is_hub, angle, place in zip(genes["gene"], genes["is_hub"], angles, places, strict=True):
        is_left = place[0] < -1e-9
        ax.text(
            1.14 * place[0],
            1.14 * place[1],
            _short(name),
            size=7,
            weight="bold" if is_hub else "normal",
            rotation=np.degrees(angle) + 180 * is_left,
            rotation_mode="anchor",
            ha="right" if is_left else "left",
            va="center",
            parse_math=False,
        )
    ax.set(xlim=(-1.8, 1.8), ylim=(-1.8, 1.8), xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set_visible(False)
    text = f"{row['size']} genes, mean r = {row['mean_r']:.2f}; in held-out donors, {p_text(row['pval_heldout'])}"
    edge_text = f"{len(genes)} genes; lines for r from {values[edges].min():.2f} to {values.max():.2f}"
    describe(ax, view, f"The {row.name} program", text, x=edge_text)


def donors_panel(program: str | None, ax: Axes, view: View) -> None:
    """Draw each donor's mean score of one program."""
    row = _chosen(view, program)
    if view.params["donor_key"] is None:
        raise AnalysisError("there are no donors. Pass donor_key to cepip.tl.programs.")
    scores = view.table("donor_scores")
    scores = scores[scores["program"] == row.name].sort_values("mean")
    places, is_named = np.arange(len(scores)), len(scores) <= _MAX_NAMED_DONORS
    ax.hlines(places, scores["mean"] - 1.96 * scores["se"], scores["mean"] + 1.96 * scores["se"], color=MUTED, lw=0.7)
    ax.scatter(scores["mean"], places, 16 if is_named else 4, color=row["color"], zorder=3)
    name_ticks(
        ax.yaxis, places if is_named else (), scores["donor"] if is_named else (), size=6 if len(scores) > 25 else 7
    )
    text = f"Of the columns of .obs, it follows {row['follows']} most ({row['follows_share']:.0%})"
    describe(ax, view, f"Its score in {len(scores):,} donors", text, x="mean log expression, 95% interval")
