"""The method's labels, in the order of their codes, with their colours. A code of −1 is a missing label."""

import numpy as np

from .arrays import Bools, Ints

AMBER, NAVY, GREEN, RED = "#E69F00", "#1B3A8C", "#009E73", "#D94F4F"
PURPLE, TAN, GREY = "#7C3AED", "#8B6914", "#BDBDBD"

_SIDE_AND_TREP = {"Pre-IP TREP": AMBER, "Pre-IP non-TREP": NAVY, "Post-IP TREP": GREEN, "Post-IP non-TREP": RED}

LABELS = {
    "ip_side": {"Pre-IP": "#5FB8BF", "Post-IP": "#C2258A"},
    "group": {"PreIP": AMBER, "NMPre": NAVY, "PostIP": GREEN, "NMPost": RED},
    "group_orig": _SIDE_AND_TREP | {"Non-selected": GREY},
    "validate_group": _SIDE_AND_TREP,
    "cell_class": {"Excluded": GREY, "Original only": TAN, "Recovered": PURPLE, "Original + Refined": "#56B4E9"},
}

_STATES = ("Low", "High")
_READABLE = {
    "ip_side": [f"{state} state" for state in _STATES],
    "group": [f"{state}, {where} the Module" for state in _STATES for where in ("in", "outside")],
    "validate_group": [f"{state}, {rank}" for state in _STATES for rank in ("best", "rest")],
    "cell_class": ["Excluded", "Original only", "Recovered", "Anchors"],
}
_GROUPS_BY_TREP = [f"{state} state, {rank}" for state in _STATES for rank in ("TREP", "not TREP")]

GROUPS = list(LABELS["group"])
MODULE_GROUPS = (GROUPS.index("PreIP"), GROUPS.index("PostIP"))
POST_IP = 1
NON_SELECTED = 4
EXCLUDED, ORIGINAL_ONLY, RECOVERED, ANCHOR = range(4)


def readable(name: str, *, uses_cmrf: bool = True) -> dict[str, str]:
    """Return the words that figures have for each of a column's labels."""
    words = _GROUPS_BY_TREP if name == "group" and not uses_cmrf else _READABLE.get(name, LABELS[name])
    return dict(zip(LABELS[name], words, strict=True))


def four_groups(ip_side: Ints, selected: Bools) -> Ints:
    """Cross the side of the IP with a selection: the codes of `group`, `group_orig` and `validate_group`."""
    return np.where(ip_side < 0, -1, 2 * ip_side + ~selected).astype(np.int8)


def core_groups(ip_side: Ints, core: Bools, core_trep: Bools) -> Ints:
    """Return the codes of `group_orig`."""
    return np.where(core | (ip_side < 0), four_groups(ip_side, core_trep), NON_SELECTED).astype(np.int8)


def final_groups(ip_side: Ints | None, trep: Bools, cell_class: Ints | None, *, uses_cmrf: bool) -> Ints | None:
    """Return the codes of `group`, if they are known. Where CMRF was not asked for, TREP stands in for the Module."""
    if ip_side is None or not uses_cmrf:
        return None if ip_side is None else four_groups(ip_side, trep)
    return None if cell_class is None else np.where(cell_class < 0, -1, four_groups(ip_side, cell_class >= RECOVERED))
