"""Checking the partners of a screen, or of a fit that screened, with CS-CORE."""

from dataclasses import asdict, dataclass

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.cscore import CscoreSettings
from .._core.ranks.order import adjust_fdr
from .._core.tables import Table
from .._read.expression import IN_OBS
from .._read.population import Population
from .._store.entry import Done
from .._store.schema import Result, stored_in
from .._store.stored import Stored
from .._store.write import Target
from .counts import Counts, CountSource, PartnerRule, top_genes
from .subsets import for_each, store

_GENES_FOR_DISPERSION = 200


@dataclass(frozen=True, kw_only=True)
class PartnerCheck(Result):
    """A row for each pair of the screen."""

    partner_check: Table = stored_in("tables")


def run_check(
    target: Target, stored: Stored, population: Population, source: CountSource, rule: PartnerRule
) -> AnnData | None:
    """Add CS-CORE's view of each pair to the result."""

    def check(subset: str) -> PartnerCheck:
        pairs = stored.table("screen", subset, ["goi", "partner", "direction", "is_partner"])
        pairs = pairs[pairs["is_partner"].astype(bool)]
        gois, partners = (source.expression.locate(pairs[role].tolist(), role) for role in ("goi", "partner"))
        est, pval = np.full((2, len(pairs)), np.nan)
        warnings: tuple[Warning, ...] = ()
        if (are_genes := gois != IN_OBS).any():
            at = population.subsets[subset]
            counts = source.read(population.cells[at], population.donors_at(at))
            est[are_genes], pval[are_genes] = _estimate(counts, gois[are_genes], partners[are_genes])
            warnings = counts.warnings
        adjusted, signs = adjust_fdr(pval), np.where(pairs["direction"] == "positive", 1, -1)
        table = {role: pairs[role].to_numpy(object) for role in ("goi", "partner")}
        table |= {"cscore_est": est, "cscore_pval": pval, "cscore_pval_adj": adjusted}
        table["cscore_confirmed"] = (signs * est >= rule.min_est) & (adjusted < rule.fdr)
        return PartnerCheck(partner_check=table, warnings=warnings)

    results = for_each(stored.subsets, check, PartnerCheck if population.groupby else None)
    done = Done("check_partners", asdict(rule) | source.params, results)
    return store(target, [done], earlier=stored)


def _estimate(counts: Counts, gois: Ints, partners: Ints) -> tuple[Floats, Floats]:
    rows = np.unique(gois)
    genes = np.union1d(np.append(rows, partners), top_genes(counts.expression, counts.cells, _GENES_FOR_DISPERSION))
    result = counts.checked().cscore(genes, rows, CscoreSettings())
    at = np.searchsorted(rows, gois), np.searchsorted(genes, partners)
    return result.est[at], result.pval[at]
