"""The SEA-AD analyses of the CMRF paper."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple, cast

import pandas as pd
from anndata import AnnData

from .. import get, tl
from ..datasets._seaad import REGION_SETS, TERMS, load
from .compare import DIFFERENT, NOT_RUN, Values, compare
from .output import read_reference, recorded_log, save_arm
from .seaad_items import OUTCOMES, fit_items, method_items

_MT8 = ["MT-ATP6", "MT-CO2", "MT-ND3", "MT-ND4", "MT-CYB", "MT-ND1", "MT-ND2", "MT-CO1"]
_HK8 = ["EEF1A1", "RPL13A", "B2M", "YWHAZ", "FTL", "PSAP", "RAB7A", "HNRNPA2B1"]
_ARMS = {
    "PVM_3": ("pvm3", "MT-CO3", _MT8),
    "HKG8": ("hkg8", "ACTB", _HK8),
    "HKG_control": ("pvm3", "MT-CO3", ["ACTB", *_HK8]),
}
_COVARIATES = ["age_at_death", "APOE_e4_dose", "sex", "PMI"]

logger = logging.getLogger("cepip")


class _Finding(NamedTuple):
    """What came of looking into a difference."""

    note: str
    explained: bool


def reproduce_seaad(data: Path | None, out: Path, *, deg: bool = True, figures: bool = True) -> pd.DataFrame:
    """Rerun the three arms. Saves each, and returns the check table, where `explained` marks known differences."""
    logger.warning(TERMS)
    reference = read_reference("seaad_reference.csv", data)
    files = {name: load(name, data) for name in ("pvm3", "hkg8")}
    all_genes = _all_genes(data) if deg else None
    values: dict[tuple[str, str], Values] = {}
    findings: dict[int, _Finding] = {}
    for arm, (name, goi, partners) in _ARMS.items():
        adata, genes = files[name].copy(), all_genes if arm == "PVM_3" else None
        with recorded_log() as log:
            logger.info("%s: %s against %s", arm, goi, ", ".join(partners))
            if arm == "HKG_control":
                tl.fit(adata, goi, partners, donor_key="donor", groupby="region_set")
                analysed = adata
            else:
                analysed = _analyse(adata, goi, partners, genes)
            for level in get.summary(adata)["subset"]:
                found = values[arm, level] = Values() if arm == "HKG_control" else method_items(analysed, level)
                if arm != "HKG8":
                    fit_items(found, adata, level, goi, partners)
                rows = reference[(reference["arm"] == arm) & (reference["region_set"] == level)]
                findings |= _try_other_spines(compare(rows, values), rows, adata, goi, partners, genes)
        save_arm(analysed, out / arm, log, figures=figures)
    check = compare(reference, values)
    for row, finding in findings.items():
        check.loc[row, "note"], check.loc[row, "explained"] = finding.note, finding.explained
    if all_genes is None:
        left_out = (check["step"] == "08_deg") & (check["status"] == NOT_RUN)
        check.loc[left_out, "note"], check.loc[left_out, "explained"] = "differential expression was left out", True
    return check


def _all_genes(data: Path | None) -> AnnData | None:
    if find_spec("rdata") is None:
        logger.warning("Differential expression is not run: it needs `pip install rdata`.")
    elif data is not None and not all((data / f"pvm3_deg_{name}.rds").is_file() for name in REGION_SETS):
        logger.warning("Differential expression is not run: the .rds files are not in the folder.")
    else:
        return load("pvm3", data, all_genes=True)
    return None


def _analyse(
    adata: AnnData, goi: str, partners: list[str], all_genes: AnnData | None, *, spine_k: int | Literal["prss"] = "prss"
) -> AnnData:
    tl.cepip(
        adata,
        goi,
        partners,
        donor_key="donor",
        groupby="region_set",
        ip_k=10,
        crossing="first",
        spine_k=spine_k,
        y_spine="composite_part8",
    )
    donors = adata.uns["donors"]
    tl.donor_shares(adata, n_total=donors.rename(columns=lambda name: name.removeprefix("n_PVM3_cells_")))
    tl.associate(adata, OUTCOMES, covariates=_COVARIATES, donor_table=donors, adjust_depth=False)
    if all_genes is None:
        return adata
    # The method read the CSV's values, which need not be those of the matrices to the last digit.
    whole = all_genes[adata.obs_names].copy()
    whole.obs = cast(pd.DataFrame, adata.obs).copy()  # the CSV's cells are never lazy
    whole.uns = dict(adata.uns)
    whole.obsm.update(adata.obsm)
    tl.deg(whole, test="wilcoxon", use_raw=False)
    return whole


def _try_other_spines(
    check: pd.DataFrame,
    reference: pd.DataFrame,
    adata: AnnData,
    goi: str,
    partners: list[str],
    all_genes: AnnData | None,
) -> dict[int, _Finding]:
    """Where the band differs, say of each differing row whether another `spine_k` gives the published value."""
    differs = check["status"] == DIFFERENT
    if not differs[check["step"] == "04_band"].any():
        return {}
    arm, level = reference[["arm", "region_set"]].iloc[0]
    for spine_k in range(3, 11):
        logger.info("%s: trying spine_k=%d", level, spine_k)
        again = _analyse(adata[adata.obs["region_set"] == level].copy(), goi, partners, all_genes, spine_k=spine_k)
        agrees = ~compare(reference, {(arm, level): method_items(again, level)})["status"].isin([DIFFERENT, NOT_RUN])
        if agrees[check["step"] == "04_band"].all():
            return {
                row: _Finding(f"{'agrees' if agrees[row] else 'still differs'} with spine_k={spine_k}", agrees[row])
                for row in check.index[differs]
            }
    return dict.fromkeys(check.index[differs], _Finding("no spine_k gives the published band", explained=False))
