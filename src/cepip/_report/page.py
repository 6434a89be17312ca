"""The report: one HTML page that needs no other file."""

import html
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from .._store.stored import Stored
from .contents import Plot
from .prose import sentences, verdict

_WIDE = {"overview", "band", "rskfcv", "stability", "validate", "programs", "compare"}
_SHOWN = {
    "associate": ["outcome", "n", "beta_std", "ci_low", "ci_high", "pval_adj", "delta_r2", "coding", "status"],
    "compare": ["program", "variable", "level", "trait", "estimate", "ci_low", "ci_high", "pval_adj", "status"],
    "deg_contrasts": ["contrast", "n_first", "n_second", "n_genes", "n_up", "n_down", "status"],
    "programs": ["program", "size", "mean_r", "pval_heldout", "follows", "follows_share"],
    "scan": ["goi", "n_partners", "de", "ip_x", "iprs", "n_module", "overlap_goi", "status"],
}

Figures = Mapping[str, list[tuple[Plot, Path]]]
"""By the key of their result."""


@dataclass(frozen=True)
class _Section:
    """What the page says of one subset of one result."""

    key: str
    heading: str
    verdict: str | None
    sentences: list[str]
    warnings: list[str]
    tables: list[pd.DataFrame]
    figures: list[tuple[Plot, Path]]


def render(
    results: Mapping[Stored, list[str]],
    figures: Figures,
    *,
    notes: list[str],
    outdated: Mapping[str, str],
    left_over: list[str],
    version: str,
) -> str:
    """Return the page for some subsets of each result.

    `notes` are added to the first one's warnings. `outdated` says, by key, why a result is not of the present cells.
    `left_over` are the files of earlier saves that stay in the folder.
    """
    first = next(iter(results))
    return _TEMPLATES.get_template("report.html.jinja").render(
        title=f"Co-expression with {first.params['goi']}" if first.kind == "fit" else "Co-expression",
        verdicts=_verdicts(first, results[first]),
        sections=[
            _section(stored, subset, figures[stored.key], notes if stored is first else [])
            for stored, subsets in results.items()
            for subset in subsets
        ],
        outdated=outdated,
        left_over=left_over,
        version=version,
    )


def _verdicts(stored: Stored, subsets: list[str]) -> pd.DataFrame | None:
    if stored.kind != "fit" or len(subsets) < 2:
        return None
    rows = [(subset, verdict(stored, subset)) for subset in subsets]
    return pd.DataFrame(rows, columns=[stored.params["groupby"], "verdict"])


def _section(stored: Stored, subset: str, figures: list[tuple[Plot, Path]], notes: list[str]) -> _Section:
    stopped = stored.table("status", subset)["status"]
    said = {"ok", *stored.table("summary", subset)["status"]}
    warnings = [*stored.table("warnings", subset)["message"], *stopped[~stopped.isin(said)], *notes]
    return _Section(
        key=stored.key,
        heading=": ".join([stored.key] * (stored.kind != "fit") + [subset] * (stored.subsets != ["all"])),
        verdict=verdict(stored, subset) if stored.kind == "fit" else None,
        sentences=sentences(stored, subset),
        warnings=list(dict.fromkeys(warnings)),
        tables=[
            stored.table(name, subset).filter(columns).head(30) for name, columns in _SHOWN.items() if stored.has(name)
        ],
        figures=[(plot, path) for plot, path in figures if plot.subset == subset],
    )


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() else f"{value:.3g}"
    return str(value)


def _prose(text: str) -> Markup:
    """Escape all but quotes, so that a sentence can be found in the file as it is. Not for attributes."""
    return Markup(html.escape(text, quote=False))


_TEMPLATES = Environment(
    loader=PackageLoader("cepip._report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"cell": _cell, "prose": _prose, "base64": lambda path: b64encode(path.read_bytes()).decode()}
_TEMPLATES.tests["wide"] = lambda plot: plot.label.partition("_")[0] in _WIDE
