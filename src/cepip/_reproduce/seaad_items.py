"""Our results under the names of the SEA-AD reference table."""

import numpy as np
from anndata import AnnData

from .. import get, tl
from .._store.stored import Stored
from .compare import Values

_LABELS = {
    "cognitive_status": "Cognitive status",
    "MMSE": "MMSE score",
    "CASI": "CASI score",
    "CERAD": "CERAD score",
    "Braak": "Braak stage",
    "Thal": "Thal phase",
    "ADNC": "ADNC rank",
    "CAA": "CAA score",
    "APOE_e4_dose": "APOE e4 dose",
}
OUTCOMES = [*_LABELS, "age_at_death", "sex", "PMI", "RIN", "brain_pH", "fresh_brain_weight"]

_SUMMARY = {
    "02_ip": {"IP_Value": "ip_x", "IP_CI_Lower": "ip_x_low", "IP_CI_Upper": "ip_x_high", "IPRS": "iprs"}
    | {"IP_Y_Value": "ip_y", "IP_Y_CI_Lower": "ip_y_low", "IP_Y_CI_Upper": "ip_y_high"}
    | {f"C{i}": f"c{i}" for i in range(1, 6)},
    "03_skcs": {"n_core": "n_core", "n_TREP": "core_n_trep"},
    "04_band": {"delta_base": "delta_base", "IP_u": "ip_u", "n_candidates": "n_candidates"},
    "05_cmrf": {"n_removed": "n_removed", "p_final": "gate_pval", "dRMSE_final": "gate_drmse", "BV": "gate_bv"},
    "06_validate": {"k": "validate_k", "DE": "validate_de", "n_TREP": "validate_n_trep"},
}
_DEG = {
    "n_cells_group_1": "n_first",
    "n_cells_group_2": "n_second",
    "n_paired_donors": "n_paired_donors",
    "n_genes_tested": "n_genes",
    "n_significant": "n_significant",
    "n_significant_up": "n_up",
    "n_significant_down": "n_down",
}
_ASSOCIATE = {"beta_std": "beta_std", "p_value": "pval", "FDR": "pval_adj", "delta_R2": "delta_r2"}


def method_items(adata: AnnData, level: str) -> Values:
    """Collect the steps from the IP on."""
    stored, summary = Stored(adata, "cepip"), get.summary(adata, subset=level).iloc[0]
    items = {
        step: {item: summary.get(name, np.nan) for item, name in names.items()} for step, names in _SUMMARY.items()
    }
    items["06_validate"]["agreement_pct"] = 100 * summary["validate_agreement"]
    if "cell_class" in (cells := get.cells(adata, subset=level)):
        items["05_cmrf"] |= {f"n_{name}": count for name, count in cells["cell_class"].value_counts().items()}
    shares = get.donor_shares(adata, subset=level).set_index("donor")["pct_PostIP"]
    items["07_donor"] = {f"pct_PostIP_{donor}": share for donor, share in shares.items()}
    if "deg" in stored.steps:
        rows = get.deg_contrasts(adata, subset=level).set_index("contrast")
        items["08_deg"] = {
            f"{item}_{name}": row[column] for name, row in rows.iterrows() for item, column in _DEG.items()
        }
    rows = get.associate(adata, subset=level).set_index("outcome").rename(index=_LABELS)
    items["09_associate"] = {
        f"{item}_{name}": row[column] for name, row in rows.iterrows() for item, column in _ASSOCIATE.items()
    }
    return Values(items, {("06_validate", "k"): stored.table("validate_prss", level, ["k", "prss"])})


def fit_items(values: Values, adata: AnnData, level: str, goi: str, partners: list[str]) -> None:
    """Add the fits of the whole set, and of each of its regions."""
    mask = np.asarray(adata.obs["region_set"] == level)
    by_region = tl.fit(adata, goi, partners, donor_key="donor", groupby="region", mask_obs=mask, copy=True)
    assert by_region is not None
    fits = [("Pooled", adata, level), *((region, by_region, region) for region in get.summary(by_region)["subset"])]
    items = values.items["01_fit"] = {}
    for name, source, subset in fits:
        items[f"k_{name}"], items[f"DE_{name}"] = get.summary(source, subset=subset)[["k", "de"]].iloc[0]
        values.prss["01_fit", f"k_{name}"] = get.prss(source, subset=subset)
