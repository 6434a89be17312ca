"""Where results live in an AnnData."""

FORMAT_VERSION = 1

FIT, SCREEN, SCAN, CSCORE, DIFF_CSCORE = "fit", "screen", "scan", "cscore", "diff_cscore"
"""The kinds of result, each named after the function that starts it."""

DEFAULT_KEYS = {
    FIT: "cepip",
    SCREEN: "cepip_screen",
    SCAN: "cepip_scan",
    CSCORE: "cscore",
    DIFF_CSCORE: "diff_cscore",
}

OBS_COLUMNS = ("ep", "trep", "ip_side", "s_score", "k_score", "core", "cell_class", "in_module", "group")
"""Per-cell values that go to `.obs` as `<key>_<name>`. The others go to `.obsm[key]`."""


def obs_name(key: str, name: str) -> str:
    """Return the `.obs` column of a per-cell value."""
    return f"{key}_{name}"


def colors_name(key: str, name: str) -> str:
    """Return the `.uns` entry that scanpy takes a column's colours from."""
    return f"{key}_{name}_colors"
