"""Opening the results of earlier releases. The user's object is not changed."""

import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import ndtri

from .._core.arrays import Floats, Ints
from .._core.labels import LABELS, final_groups
from .._core.trust.verdict import judge
from .._read.frames import column, from_codes, text_categorical
from .._read.population import UNNAMED, read_covariates
from .._runtime.errors import InputError
from . import checksum
from .entry import verdicts
from .schema import MEAN, UNITS, obs_name

if TYPE_CHECKING:
    from .stored import Stored

OBS_COLUMNS = ("ep", "trep", "ip_side", "s_score", "k_score", "core", "cell_class", "in_module", "group")
"""Format 1 kept these in `.obs` alone."""


def upgrade_entry(old: dict[str, Any]) -> dict[str, Any]:
    """Add the statuses' codes and the verdict. The models that label other cells were not stored."""
    entry = {name: value for name, value in old.items() if name != "fingerprint"}
    status, contents, summary = old["status"], old["contents"].astype(object), old["summary"].copy()
    lost_ip = set(status["status"][status["step"] == "inflection_point"]) - set(
        status["status"][status["step"] == "fit"]
    )
    codes = np.select([status["status"] == "ok", status["status"].isin(lost_ip)], ["ok", "no_ip"], "stopped")
    contents.loc[(contents["slot"] == "cells") & contents["name"].isin(OBS_COLUMNS), "slot"] = "obs"
    if "controls_pval" in summary:
        settings = old["params"]["controls"]
        findings = [
            judge(
                de=de,
                de_adjusted=left,
                matched_p=p,
                choice_p=np.nan,
                alpha=settings["alpha"],
                min_de=settings["min_de"],
            )
            for de, left, p in summary[["de", "controls_de_depth_adjusted", "controls_pval"]].to_numpy()
        ]
        summary["controls_finding"] = text_categorical(np.where(summary["controls_real"].isna(), None, findings))  # type: ignore[call-overload]
        contents.loc[len(contents)] = ["controls", "summary", "controls_finding"]
    if old["kind"] == "fit":
        summary["verdict"] = verdicts(str(old["params"]["goi"]), summary)
    changed = {"status": status.assign(code=text_categorical(codes)), "contents": contents, "summary": summary}
    if "deg" in old["params"]:
        changed |= _upgrade_deg(old["params"], old["tables"])
    return entry | changed | {"model": summary[["subset"]]}


def with_units(entry: dict[str, Any]) -> dict[str, Any]:
    """Say of the comparisons of release 0.2.0 that their level is a difference of mean log values."""
    rows = entry["tables"].get("compare")
    if rows is None or "unit" in rows:
        return entry
    units = text_categorical([MEAN if trait == "level" else UNITS[trait] for trait in rows["trait"]])
    rows = rows.assign(unit=units, could_be_ambient=False, depth_ratio=np.nan)
    return entry | {"tables": entry["tables"] | {"compare": rows}}


def _upgrade_deg(params: dict[str, Any], old: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """Name the test, and add the columns that follow from the others."""
    tables, contrasts = dict(old), old["deg_contrasts"]
    codes = np.where(contrasts["status"] == "ok", "ok", "stopped")
    tables["deg_contrasts"] = contrasts.assign(code=text_categorical(codes))
    if "deg" in old:
        genes, partners = old["deg"].copy(), old["partners"]
        size = -ndtri(np.maximum(genes["pval"].to_numpy() / 2, np.finfo(float).tiny))
        genes.insert(list(genes.columns).index("pval"), "stat", np.sign(genes["r_rb"]) * size)
        is_partner = pd.MultiIndex.from_frame(genes[["subset", "gene"]]).isin(
            pd.MultiIndex.from_frame(partners[["subset", "partner"]])
        )
        tables["deg"] = genes.assign(defines_state=is_partner | (genes["gene"] == str(params["goi"])))
    return {"params": params | {"deg": params["deg"] | {"test": "wilcoxon"}}, "tables": tables}


def intact_columns(adata: AnnData, key: str) -> dict[str, pd.Series]:
    """Return the columns of `.obs` that have our names, and still hold what cepip writes under them."""
    found = {}
    for name in (name for name in OBS_COLUMNS if obs_name(key, name) in adata.obs.columns):
        values = column(adata.obs, obs_name(key, name), "key")
        if name in {"ep", "s_score", "k_score"}:
            is_intact = values.dtype.kind == "f"
        else:
            is_intact = set(values.dropna().unique()) <= ({*LABELS[name], "nan"} if name in LABELS else {True, False})
        if is_intact:
            found[name] = values
    return found


def upgrade_cells(stored: "Stored", frame: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of `.obs` to those of `.obsm`, apart from any that were edited. The group is derived again."""
    columns, status = intact_columns(stored.adata, stored.key), stored.entry["status"]
    codes: dict[str, Any] = {}
    for name, step in (("ip_side", "inflection_point"), ("cell_class", "cmrf")):
        if name in columns:
            codes[name] = pd.Index(list(LABELS[name])).get_indexer(pd.Index(columns[name], dtype=object))
            finished = status["subset"][(status["step"] == step) & (status["code"] == "ok")].tolist()
            if not np.array_equal(codes[name] >= 0, frame["subset"].isin(finished)):
                del columns[name], codes[name]
    frame = frame.assign(**{name: values.array for name, values in columns.items() if name != "group"})
    trep = frame.get("ip_trep", frame.get("trep"))
    if trep is not None:
        selected, uses_cmrf = trep.to_numpy(bool, na_value=False), stored.entry["uses_cmrf"]
        if (
            groups := final_groups(codes.get("ip_side"), selected, codes.get("cell_class"), uses_cmrf=uses_cmrf)
        ) is not None:
            frame["group"] = from_codes(groups, LABELS["group"])
    return frame


def upgrade_checksums(stored: "Stored", fingerprint: int) -> dict[str, Floats]:
    """Take today's checksums of whatever format 1 can show to be unchanged."""
    adata, params, found = stored.adata, stored.params, {}
    if stored.kind != "fit":
        is_same = checksum.names_crc(adata) == fingerprint
    else:
        cells = stored.positions()
        pair = [stored.values(axis)[cells] for axis in "xy" if cells.size]
        is_same = zlib.crc32(b"".join(values.tobytes() for values in pair)) == fingerprint
    if not is_same:
        return {}
    found["cells"] = stored.cells_checksum()
    for argument in ("mask_obs", "groupby", "donor_key"):
        if params.get(argument) not in {None, UNNAMED} and params[argument] in adata.obs.columns:
            found[argument] = checksum.of_columns(adata, [params[argument]], argument)
    with suppress(InputError):
        if stored.kind == "fit" and params["covariates"] and all(_explain(stored, at) for at in stored.rows.values()):
            found["covariates"] = checksum.of_columns(adata, params["covariates"], "covariates", cells)
    return found


def _explain(stored: "Stored", cells: Ints) -> bool:
    """Whether today's covariates can give what the fit took out of the composite."""
    if not cells.size:
        return True
    removed = (stored.values("y_unadjusted") - stored.values("y"))[cells]
    design = read_covariates(stored.adata, stored.params["covariates"], cells).standardised().columns
    return np.allclose(design @ np.linalg.lstsq(design, removed)[0], removed, atol=1e-6)
