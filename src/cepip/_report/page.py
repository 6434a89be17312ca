"""The report: one HTML page that needs no other file."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path

import pandas as pd

from .._store.stored import Stored
from .contents import Plot
from .prose import sentences, verdict

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2937; background: #fff; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #d1d5db; margin-top: 2.5rem }
.verdict { font-weight: 600; background: #eef2ff; border-left: 4px solid #4f46e5; padding: .7rem 1rem }
.warnings { background: #fffbeb; border-left: 4px solid #e69f00; padding: .7rem 1rem .7rem 2rem }
.figures { display: flex; flex-wrap: wrap; gap: 1.5rem }
figure { margin: 0; flex: 0 1 32rem } figure.wide { flex-basis: 100% } img { max-width: 100% }
figcaption, footer { color: #4b5563; font-size: .9rem } footer { margin-top: 3rem }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: .9rem; margin: 1rem 0; overflow-wrap: normal }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e5e7eb; text-align: left }
"""
_WIDE = {"overview", "band", "rskfcv", "stability", "validate"}
_SHOWN = {
    "associate": ["outcome", "n", "beta_std", "ci_low", "ci_high", "pval_adj", "delta_r2", "coding", "status"],
    "deg_contrasts": ["contrast", "n_first", "n_second", "n_genes", "n_up", "n_down", "status"],
    "scan": ["goi", "n_partners", "de", "ip_x", "iprs", "n_module", "overlap_goi", "status"],
}
_TERMS = (
    "GOI: the gene of interest. Composite: the mean of its partners. DE: the share of the composite's variation that "
    "the curve explains. TREP: the cells that it explains best. IPRS: a score of the IP from 0 to 1, which even a "
    "straight line can get high. Core: the cells that agree with both rank correlations. Module: the core, refined. "
    "The method is Kah Keng Wong's; CS-CORE is by Su and colleagues."
)

Figures = Mapping[str, list[tuple[Plot, Path]]]
"""By the key of their result."""


def render(results: Mapping[Stored, list[str]], figures: Figures, notes: list[str], version: str) -> str:
    """Return the page for some subsets of each result. `notes` are added to the first one's warnings."""
    first = next(iter(results))
    title = f"Co-expression with {first.params['goi']}" if first.kind == "fit" else "Co-expression"
    body = [f"<h1>{escape(title)}</h1>"]
    if first.kind == "fit" and len(results[first]) > 1:
        body.append(
            _table(
                pd.DataFrame(
                    [(subset, verdict(first, subset)) for subset in results[first]],
                    columns=[first.params["groupby"], "verdict"],
                )
            )
        )
    for stored, subsets in results.items():
        for subset in subsets:
            own = [(plot, path) for plot, path in figures[stored.key] if plot.subset == subset]
            body += _section(stored, subset, own, notes if stored is first else [])
    body.append(f"<footer><p>{escape(_TERMS)}</p><p>Made by cepip {escape(version)}.</p></footer>")
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    return "\n".join(
        [
            '<!doctype html><html lang="en">',
            f"<head>{head}<style>{_STYLE}</style></head><body>",
            *body,
            "</body></html>",
        ]
    )


def _section(stored: Stored, subset: str, figures: list[tuple[Plot, Path]], notes: list[str]) -> Iterator[str]:
    heading = [stored.key] * (stored.kind != "fit") + [subset] * (stored.subsets != ["all"])
    if heading:
        yield f"<h2>{escape(': '.join(heading))}</h2>"
    if stored.kind == "fit":
        yield f'<p class="verdict">{escape(verdict(stored, subset))}</p>'
    yield from (f"<p>{escape(sentence)}</p>" for sentence in sentences(stored, subset))
    stopped = stored.table("status", subset)["status"]
    said = {"ok", *stored.table("summary", subset)["status"]}
    if warnings := dict.fromkeys([*stored.table("warnings", subset)["message"], *stopped[~stopped.isin(said)], *notes]):
        yield f'<ul class="warnings">{"".join(f"<li>{escape(text)}</li>" for text in warnings)}</ul>'
    for name, columns in _SHOWN.items():
        if stored.has(name):
            yield _table(stored.table(name, subset)[columns].head(30))
    yield '<div class="figures">'
    for plot, path in figures:
        image = f'<img alt="{escape(plot.label)}" src="data:image/png;base64,{b64encode(path.read_bytes()).decode()}">'
        kind = "wide" if plot.label.partition("_")[0] in _WIDE else "narrow"
        yield f'<figure class="{kind}">{image}<figcaption>{escape(plot.caption)}</figcaption></figure>'
    yield "</div>"


def _table(table: pd.DataFrame) -> str:
    def number(value: float) -> str:
        return f"{value:,.0f}" if value.is_integer() else f"{value:.3g}"

    table = table.map(lambda value: value.replace("\n", " ") if isinstance(value, str) else value)
    html = table.to_html(index=False, border=0, na_rep="", float_format=number, justify="left", escape=True)
    return f'<div class="table">{html}</div>'
