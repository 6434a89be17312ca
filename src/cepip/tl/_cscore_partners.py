"""Partners by CS-CORE: as a screen of its own, and as a check of the rank screen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData

from .._core.arrays import Bools, Ints
from .._core.cscore import Coexpression, CscoreSettings
from .._core.errors import check_number
from .._core.parallel import thread_count
from .._core.partners.rules import CSCORE, Found, Screen
from .._core.ranks.order import adjust_fdr
from .._core.steps.run import Output
from .._docs import SCREEN_KEY, documented
from .._read.expression import IN_OBS, Expression
from .._read.frames import as_names
from .._read.population import Mask
from .._store import slots
from .._store.record import build_entry
from .._store.stored import open_screen
from .._store.write import check_writable, write_entry
from ._counts import CountInput, convergence_warnings, top_genes
from ._later import LaterStep, for_each_subset, inherited_population
from ._messages import announce
from ._settings import params_of, pick

_PAIR = np.dtype([("goi", np.int64), ("partner", np.int64), ("est", float), ("pval", float), ("pval_adj", float)])
_GENES_FOR_DISPERSION = 200


@dataclass(frozen=True)
class PartnerRule:
    """What CS-CORE asks of a partner."""

    min_est: float = 0.6
    fdr: float = 0.05

    def __post_init__(self) -> None:
        check_number("min_est", self.min_est, 0, 1)
        check_number("fdr", self.fdr, 0, 1)


def _is_sound(result: Coexpression) -> Bools:
    return ~(result.invalid_variance | result.rare | result.all_zero)


def screen_counts(counts: CountInput, screen: Screen, rule: PartnerRule) -> Output:
    """Screen one subset with CS-CORE."""
    screened, eligible, settings = np.sort(screen.gois.ids[screen.gois.passes]), screen.eligible, screen.settings
    pairs, direction, warnings = np.empty(0, _PAIR), np.empty(0, int), counts.warnings
    if screened.size:
        genes = np.union1d(np.flatnonzero(eligible), screened)
        result = counts.checked().cscore(genes, screened, CscoreSettings())
        strength = np.abs(result.est) if settings.negative else result.est
        row, column = np.nonzero((strength >= rule.min_est) & eligible[genes] & (screened[:, None] != genes))
        statistics = (getattr(result, name)[row, column] for name in ("est", "pval", "pval_adj"))
        pairs = np.rec.fromarrays([screened[row], genes[column], *statistics], dtype=_PAIR)
        direction = np.sign(pairs["est"]).astype(int) * ((pairs["pval_adj"] < rule.fdr) & _is_sound(result)[column])
        warnings += convergence_warnings(result)
    found = Found(CSCORE, f"`min_est={rule.min_est}` and `fdr={rule.fdr}`", screen.gois, pairs, direction)
    return replace(screen.tabulate(found), warnings=warnings)


@documented(
    key=SCREEN_KEY,
    layer="The layer with the counts. By default, `.X`.",
    mask_obs="Needed only if the screen was given an array as its mask: that array.",
    min_est="A confirmed partner's estimate is at least this, in the direction of its rank correlation.",
    fdr="A confirmed partner's p, adjusted over the screen's pairs, is below this.",
)
def check_partners(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    depth_key: str | None = None,
    covariates: str | Sequence[str] = (),
    min_est: float = 0.3,
    fdr: float = PartnerRule.fdr,
    mask_obs: Mask = None,
    check_values: bool = True,
    key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Check a screen's partners with CS-CORE, which sequencing depth does not inflate. Needs :func:`screen`.

    Expects raw counts, and uses all cells of the screen's population.

    Returns
    -------
    `None`, or the copy. Sets the table `partner_check` in `.uns[key]`. :func:`cepip.get.screen` then has the columns
    `cscore_est`, `cscore_pval`, `cscore_pval_adj` and `cscore_confirmed`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata, "GOI")
    >>> cepip.tl.check_partners(adata, layer="counts", depth_key="total_counts")
    >>> bool(cepip.get.screen(adata)["cscore_confirmed"].all())
    True
    """
    arguments = dict(locals())
    stored = open_screen(adata, key)
    check_writable(adata, stored.key, stored.kind, copy=copy)
    rule, population = pick(PartnerRule, arguments), inherited_population(stored, arguments)
    expression = pick(Expression, arguments, gene_symbols=stored.params["gene_symbols"], n_threads=thread_count(n_jobs))

    def check(subset: str) -> Output:
        pairs = stored.table("screen", subset, ["goi", "partner", "direction", "is_partner"]).query(
            "is_partner == True"
        )
        gois, partners = (expression.locate(pairs[role].tolist(), role) for role in ("goi", "partner"))
        est, pval = np.full((2, len(pairs)), np.nan)
        warnings: tuple[Warning, ...] = ()
        if (are_genes := gois != IN_OBS).any():
            counts = CountInput.read(expression, population.cells[population.subsets[subset]], arguments)
            est[are_genes], pval[are_genes] = _estimate(counts, gois[are_genes], partners[are_genes])
            warnings = counts.warnings
        adjusted, signs = adjust_fdr(pval), np.where(pairs["direction"] == "positive", 1, -1)
        table = {role: pairs[role].to_numpy(object) for role in ("goi", "partner")}
        table |= {"cscore_est": est, "cscore_pval": pval, "cscore_pval_adj": adjusted}
        table["cscore_confirmed"] = (signs * est >= rule.min_est) & (adjusted < rule.fdr)
        return Output(tables={"partner_check": table}, warnings=warnings)

    name = "check_partners"
    outputs = for_each_subset(name, stored.subsets, check, raises=population.params["groupby"] is None)
    params = (
        params_of(rule) | expression.params | {"covariates": as_names(covariates, "covariates"), "depth_key": depth_key}
    )
    if stored.kind == slots.FIT:
        return LaterStep(name, arguments | {"key": stored.key}).store(outputs, params)
    announce(outputs)
    entry = build_entry(slots.SCREEN, outputs, {name: params}, earlier=stored, outdated=[name])
    return write_entry(adata, stored.key, entry, copy=copy)


def _estimate(counts: CountInput, gois: Ints, partners: Ints) -> tuple[np.ndarray, np.ndarray]:
    rows = np.unique(gois)
    genes = np.unique(
        np.concatenate([rows, partners, top_genes(counts.expression, counts.cells, _GENES_FOR_DISPERSION)])
    )
    result = counts.checked().cscore(genes, rows, CscoreSettings())
    at = np.searchsorted(rows, gois), np.searchsorted(genes, partners)
    return result.est[at], result.pval[at]
