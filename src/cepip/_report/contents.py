"""Which results are saved, and the figures that they make."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from anndata import AnnData

from .. import pl
from .._draw.states import read_embedding
from .._pipeline.step import STEPS, Figure, Section
from .._runtime.errors import InputError
from .._store.schema import DEFAULT_KEYS, EMBEDDINGS
from .._store.stored import Stored, is_result, result_keys
from .part import Part
from .prose import is_borrowed, section_of
from .wording.genes import contrast_name

_SCREEN = Figure(11, "screen", "The genes that correlate with the gene of interest, and which of them are partners.")
_OF_KIND = {
    "screen": _SCREEN,
    "programs": Figure(
        29,
        "programs",
        "A: the adjusted correlations of the programs' strongest genes. B: the strongest program's genes, joined "
        "where they correlate. C: its mean expression in each donor.",
    ),
    "scan": Figure(27, "scan", "The scanned genes."),
    "cscore": Figure(28, "cscore", "Co-expression from counts, free of the effect of sequencing depth."),
    "diff_cscore": Figure(
        28, "diff_cscore", "Each pair's co-expression in the two groups. Those that differ are coloured."
    ),
}


@dataclass(frozen=True)
class Plot:
    """A figure that is yet to be drawn."""

    part: Part
    step: str
    number: int
    label: str
    caption: str
    section: Section
    draw: Callable[..., Any]


def find_results(adata: AnnData, keys: Sequence[str]) -> list[Stored]:
    """Return the analyses under `keys`, and the results of every other kind."""
    others = [Stored(adata, name, kind) for kind in DEFAULT_KEYS if kind != "fit" for name in result_keys(adata, kind)]
    may_lack = {DEFAULT_KEYS["fit"], *(stored.key for stored in others)} if others else set()
    wanted = [key for key in dict.fromkeys(keys) if key not in may_lack or is_result(adata.uns.get(key), "fit")]
    return [*(Stored(adata, key) for key in wanted), *others] or [Stored(adata, DEFAULT_KEYS["fit"])]


def plots_of(part: Part) -> Iterator[Plot]:
    """Yield the figures that have something to show."""
    stored = part.stored
    if part.outdated or stored.kind in part.stops:  # a figure would mix an old result with new cells
        return
    if stored.kind != "fit":
        yield _plot(part, stored.kind, _OF_KIND[stored.kind], "top" if stored.kind == "screen" else "")
        if stored.kind == "cscore" and stored.params["covariates"] and (other := _unadjusted(stored)):
            figure = _OF_KIND["cscore"]._replace(caption="The same, against the estimates without the covariates.")
            yield _plot(part, "cscore", figure, "against_unadjusted", against=other)
    elif stored.has("screen"):
        yield _plot(part, "fit", _SCREEN._replace(section="diagnostics"))
    for step in (STEPS[name] for name in stored.steps if name in STEPS):
        for figure in step.figures:
            if is_borrowed(part, step.name) and (figure.section or step.section) == "diagnostics":
                continue
            if figure.if_stopped or step.name not in part.stops:
                yield from _VARIANTS.get(figure.plot, _once)(part, step.name, figure)


def _plot(part: Part, step: str, figure: Figure, label: str = "", /, *arguments: str, **options: str) -> Plot:
    stored = part.stored
    options |= {} if stored.kind == "diff_cscore" else {"subset": part.subset}
    draw = partial(getattr(pl, figure.plot), stored.adata, *arguments, key=stored.key, show=False, **options)
    name = "_".join(filter(None, [figure.plot, label, "" if stored.key in DEFAULT_KEYS.values() else stored.key]))
    return Plot(part, step, figure.number, name, figure.caption, figure.section or section_of(step), draw)


def _once(part: Part, step: str, figure: Figure) -> Iterator[Plot]:
    yield _plot(part, step, figure, "" if part.stored.kind == "fit" else part.stored.kind)


def _by_contrast(part: Part, step: str, figure: Figure) -> Iterator[Plot]:
    """Only the first, whose genes the report lists, stands in the open."""
    for at, contrast in enumerate(part.table("deg_contrasts").query("code != 'stopped'")["contrast"]):
        caption = (
            f"Each gene's change in {contrast_name(part, contrast)}, and the evidence for it. The gene of interest and "
            "its partners differ by construction."
        )
        own = figure._replace(caption=caption, section="diagnostics" if at else None)
        yield _plot(part, step, own, contrast, contrast)


def _by_variable(part: Part, step: str, figure: Figure) -> Iterator[Plot]:
    is_fit, tested = part.stored.kind == "fit", set(part.table("compare").dropna(subset="estimate")["variable"])
    for at, variable in enumerate(part.settings(step)["variables"]):
        subject = "The states and the partners" if is_fit else "The programs' differences, and the clearest program,"
        caption = f"{subject} by {variable}. Each donor is a point, or several that a line joins."
        label = "_".join(filter(None, ["" if is_fit else "programs", variable if at else ""]))
        if variable in tested or not at:
            yield _plot(part, step, figure._replace(caption=caption), label, variable)


def _with_whose_curve(part: Part, step: str, figure: Figure) -> Iterator[Plot]:
    caption = (
        "The partners' mean against the gene of interest, with a point for each of these cells. The curve, and any "
        "dashed lines that split the states, are the reference's."
    )
    yield from _once(part, step, figure._replace(caption=caption) if part.stored.is_projected else figure)


def _if_embedded(part: Part, step: str, figure: Figure) -> Iterator[Plot]:
    for basis in EMBEDDINGS:
        with suppress(InputError):
            read_embedding(part.stored.adata, basis)
            yield _plot(part, step, figure, basis=basis)
            return


_VARIANTS = {"deg": _by_contrast, "compare": _by_variable, "states": _if_embedded, "fit": _with_whose_curve}
"""The figures whose number or caption depends on the result."""


def _unadjusted(stored: Stored) -> str | None:
    others = (Stored(stored.adata, key, "cscore") for key in result_keys(stored.adata, "cscore"))
    return next(
        (
            other.key
            for other in others
            if not other.params["covariates"]
            and other.params.get("donor_key") == stored.params.get("donor_key")
            and other.subsets == stored.subsets
            and other.is_of_these_cells()
        ),
        None,
    )
