"""Saving the figures, and making light copies of them for the page."""

import re
import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from .._runtime.errors import listing
from .._runtime.garbage import collected_afterwards
from .._runtime.parallel import progress
from .contents import Plot, plots_of
from .folder import Names, whole_or_absent
from .notes import Notes
from .part import Part

_NO_GLYPH = r"Glyph (\d+) .* missing from font"
_CSS_DPI = 100
_MAX_PAGE_DPI = 200
_PAGE_BYTES = 8_000_000
"""Of the figures in a page, so that it can be mailed. The diagnostics are the first to be only named."""


@dataclass(frozen=True)
class Picture:
    """A figure that has been saved."""

    plot: Plot
    stem: str
    width: int
    height: int
    data: str
    """The image as a URL, or nothing if the page has no room for it."""


@contextmanager
def _one_note_of_missing_letters(notes: Notes) -> Iterator[None]:
    """Sum up matplotlib's warnings, of which there is one for each letter in each figure."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("always", _NO_GLYPH)
        yield
    letters = set()
    for warning in raised:
        if found := re.match(_NO_GLYPH, str(warning.message)):
            letters.add(chr(int(found[1])))
        else:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    if letters:
        notes.add(
            f"The figures show boxes for {listing(sorted(letters))}, which their font lacks. "
            "Add a font that has them to matplotlib's `font.family`.",
            warns=True,
        )


def save_figures(parts: Sequence[Part], folder: Path, dpi: float, notes: Notes) -> list[Picture]:
    """Write each figure as PNG and PDF. The PNG is taken from the canvas, so that the page's copy costs no drawing."""
    names, plots, pictures = Names(60), list[Plot](), []
    for part in parts:
        with notes.optional(f"The figures of {part.name} could not be drawn"):
            plots += sorted(plots_of(part), key=lambda plot: plot.number)
    with _one_note_of_missing_letters(notes):
        for plot in progress(plots, "Figures", len(plots)):
            label = f"{plot.label}_{plot.part.subset}" if plot.part.stored.is_split else plot.label
            stem = names(f"{plot.number}_{label}")
            with notes.optional(f"The figure {stem} could not be drawn"), collected_afterwards():
                pictures.append(_save(plot, folder, stem, dpi))
    return list(_within_budget(pictures))


def _save(plot: Plot, folder: Path, stem: str, dpi: float) -> Picture:
    were_open = set(plt.get_fignums())
    try:
        with plt.ioff():
            figure = plot.draw().figure
        with whole_or_absent(folder):
            image = _write(figure, folder / stem, dpi)
    finally:
        for number in set(plt.get_fignums()) - were_open:
            plt.close(number)
    width, height = (round(_CSS_DPI * side) for side in figure.get_size_inches())
    return Picture(plot, stem, width, height, _as_url(image, dpi))


def _write(figure: Figure, path: Path, dpi: float) -> Image.Image:
    figure.set_dpi(dpi)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.save(f"{path}.png", dpi=(dpi, dpi), compress_level=3)
    figure.savefig(f"{path}.pdf", dpi=dpi)
    return image


def _as_url(image: Image.Image, dpi: float) -> str:
    """Encode an image with 256 colours, which takes a third of the room."""
    light, content = (
        image.reduce(max(1, int(dpi // _MAX_PAGE_DPI))).quantize(method=Image.Quantize.FASTOCTREE),
        BytesIO(),
    )
    palette = np.array(light.getpalette(), np.uint8).reshape(-1, 3)
    # The background was blended with similar colours, and would stand out from the page.
    palette[np.asarray(light)[0, 0]] = np.array(image.getpixel((0, 0)))
    light.putpalette(palette.tobytes())
    light.save(content, "png")
    return f"data:image/png;base64,{b64encode(content.getvalue()).decode()}"


def _within_budget(pictures: list[Picture]) -> Iterator[Picture]:
    left = _PAGE_BYTES - sum(len(one.data) for one in pictures if one.plot.section != "diagnostics")
    for picture in pictures:
        if picture.plot.section == "diagnostics" and (left := left - len(picture.data)) < 0:
            picture = replace(picture, data="")
        yield picture
