"""Saving the figures, and making light copies of them for the page."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from .._core.garbage import collected_afterwards
from .._core.parallel import progress
from .contents import Plot
from .folder import Names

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


def save_figures(plots: Sequence[Plot], folder: Path, dpi: float) -> list[Picture]:
    """Write each figure as PNG and PDF. The PNG is taken from the canvas, so that the page's copy costs no drawing."""
    names, pictures = Names(60), []
    for plot in progress(plots, "Figures", len(plots)):
        stem = names(f"{plot.number}_{plot.label}" + f"_{plot.part.subset}" * plot.part.stored.is_split)
        with collected_afterwards():
            pictures.append(_save(plot, folder, stem, dpi))
    return list(_within_budget(pictures))


def _save(plot: Plot, folder: Path, stem: str, dpi: float) -> Picture:
    with plt.ioff():
        figure = plot.draw().figure
    try:
        image = _write(figure, folder / stem, dpi)
    finally:
        plt.close(figure)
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
