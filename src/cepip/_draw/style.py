"""Colours and sizes, which follow rcParams. Those of the stored labels are in `_core.labels`."""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.colors import to_hex, to_rgb, to_rgba
from matplotlib.font_manager import font_scalings
from matplotlib.typing import ColorType

# Middle tones, which show on white and on black.
BLUE, ORANGE, RED, INDIGO, TEAL = "#3B74E8", "#EA580C", "#E03C31", "#7672F0", "#0D9488"


def ink(strength: float = 1) -> str:
    """Return the colour of text, or a tint between the background (0) and that (1)."""
    red, green, blue = strength * np.array(to_rgb(rcParams["text.color"])) + (1 - strength) * np.array(to_rgb(paper()))
    return to_hex((red, green, blue))


def muted() -> str:
    """Return the colour of notes."""
    return ink(0.72)


def faint() -> str:
    """Return the grey of whatever a panel is not about."""
    return ink(0.4 if is_dark() else 0.26)


def paper() -> str:
    """Return the colour behind the data. If that is transparent, it is taken to be the opposite of the text's."""
    for name in ("axes.facecolor", "figure.facecolor"):
        if to_rgba(rcParams[name])[3]:
            return to_hex(rcParams[name])
    return "#000000" if lightness(rcParams["text.color"]) > 0.5 else "#ffffff"


def is_dark() -> bool:
    """Return whether the background is dark."""
    return lightness(paper()) < 0.5


def lightness(color: ColorType) -> float:
    """Return how light a colour looks, from 0 to 1."""
    return float(np.dot(to_rgb(color), (0.3, 0.59, 0.11)))


def backing() -> dict[str, Any]:
    """Return the box that keeps lines from striking through a label."""
    return {"facecolor": paper(), "edgecolor": "none", "pad": 0.6, "alpha": 0.8}


def em() -> float:
    """Return the font size in points, which is the unit of every other size."""
    return float(rcParams["font.size"])


def font_size(size: str | float) -> float:
    """Return a size such as "small" in points."""
    return em() * font_scalings[size] if isinstance(size, str) else size


def small() -> float:
    """Return the size of notes and of genes' names. No text is smaller: it is 5 points in a figure set at 6."""
    return font_size("small")


def stroke(width: float = 1) -> float:
    """Scale a line's width, given in points at matplotlib's defaults."""
    return max(0.3, width * rcParams["lines.linewidth"] / 1.5 * em() / 10)


def area(size: Any) -> Any:
    """Scale markers' areas, given in square points at matplotlib's defaults."""
    return size * (em() / 10) ** 2


def dashed(color: ColorType | None = None) -> dict[str, Any]:
    """Return the look of a threshold."""
    return {"color": color or ink(0.85), "ls": "--", "lw": stroke(0.9)}
