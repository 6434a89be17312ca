"""The panels that sum up the whole method."""

from functools import partial

from .band import candidates_panel, final_panel, gated_panel
from .canvas import Panel
from .curves import core_panel, residual_panel
from .scores import module_panel


def overview_panels(*, with_module: bool) -> dict[str, Panel]:
    """Return the panels up to the band and, if asked, those of the Module, by letter."""
    panels: dict[str, Panel] = {"A": core_panel, "B": partial(residual_panel, binned=True), "C": candidates_panel}
    if with_module:
        panels |= {"D": gated_panel, "E": final_panel, "F": module_panel}
    return panels
