"""The prostate analysis of the CEP-IP paper."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get, tl
from .._runtime.errors import InputError
from ..datasets._seaad import read_published
from .compare import Values, compare
from .output import read_reference, recorded_log, save_arm

ARM, CELLS = "PCa_TRPM4_Ribo", "pca_trpm4_ribo_cells.csv"

_ITEMS = {
    "01_fit": {"cells": "n_cells", "EDF_total": "edf", "DE": "de"},
    "02_ep": {"TREP_cells": "n_trep"},
    "03_ip": {
        "IP_x": "ip_x",
        "IP_CI_lower": "ip_x_low",
        "IP_CI_upper": "ip_x_high",
        "CI_width": "width",
        "TRPM4_range": "residual_range",
        "neg_pos_crossings": "n_crossings",
        "test_neg_log10_p": "evidence",
    },
    "04_iprs": {f"C{i}": f"c{i}" for i in range(1, 6)}
    | {"IPRS": "iprs", "Rx_amplitude": "residual_amplitude", "Rx_total_variation": "residual_variation"},
}


def reproduce_prostate(data: Path | None, out: Path, *, figures: bool = True) -> pd.DataFrame:
    """Rerun the analysis from the extracted CSV, or its folder. Saves the arm, and returns the check table."""
    if data is None or not (path := data / CELLS if data.is_dir() else data).is_file():
        raise InputError(
            f"The prostate check needs {CELLS}, which the R package's script extracts from the 9.5 GB Seurat file. "
            "Pass it, or its folder, as `--data`."
        )
    cells = read_published(path, ["sample", "cell", "TRPM4", "Expression"])
    reference = read_reference("cmpb_pca_reference.csv", path.parent)
    adata = AnnData(obs=cells.set_axis(cells["cell"].to_numpy()).drop(columns="cell"))
    with recorded_log() as log:
        tl.cepip(adata, "TRPM4", "Expression", groupby="sample", skcs=False, cmrf=False, ip_axis="x", crossing="first")
    save_arm(adata, out / ARM, log, figures=figures)
    summary = get.summary(adata).set_index("subset")
    summary["width"] = summary["ip_x_high"] - summary["ip_x_low"]
    summary["evidence"] = -np.log10(np.maximum(summary.get("ip_pval", np.nan), 1e-300))
    values = {}
    for sample, row in summary.iterrows():
        items = {step: {item: row.get(name, np.nan) for item, name in names.items()} for step, names in _ITEMS.items()}
        values[ARM, str(sample)] = Values(items, is_straight=row.get("edf", np.nan) < 3)
    return compare(reference, values)
