"""`--compare`: its baselines, its counts, and the tests."""

import re
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
from anndata import AnnData

from .. import tl
from .._core.blocks.scale import COUNTS
from .._read.donor_variables import references_of
from .._read.expression import IN_OBS, Expression
from .._read.frames import is_numeric, levels_of, texts
from .._store.stored import Stored, open_result
from .messages import Flags
from .mistakes import donor_variable
from .output import Findings
from .parser import COMPARISON_FLAGS
from .where import Cells

_CONTROL = re.compile(
    r"((healthy|normal|negative)[ _-]?)?(controls?|ctrl|ctl|con)|healthy|normal|hc|unaffected|reference|baseline"
    r"|untreated|unstim(ulated)?|vehicle|dmso|placebo|mock|sham|wt|wild[ _-]?type|no|none|false|pre|before",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Comparison:
    """What is settled about `--compare` before the work."""

    baselines: dict[str, str]
    counts_layer: str | None

    @classmethod
    def plan(cls, expression: Expression, cells: Cells, table: pd.DataFrame | None, options: Namespace) -> Self:
        """Check `--baseline`, and look for the counts. `expression` is the source as it was given."""
        adata = expression.adata
        variables = {name: donor_variable(adata, table, name, "variables", cells.mask) for name in options.compare}
        baselines = {name: level for name, values in variables.items() if (level := _control_level(values))}
        with Flags(COMPARISON_FLAGS).in_use():
            for text in options.baseline:
                name, _, level = text.partition("=")
                baselines |= references_of(variables, {name: level} if level and name in variables else text)
        return cls(baselines, options.counts_layer or _find_counts(expression, normalize=options.normalize))

    def run(self, adata: AnnData, key: str, table: pd.DataFrame | None, options: Namespace, found: Findings) -> None:
        """Compare an analysis or programs, with coupling wherever that can be."""
        stored, counts_layer = open_result(adata, key), self.counts_layer
        if why_not := self._why_no_coupling(stored):
            found.note("", f"Coupling was not compared{why_not}")
            counts_layer = None
        with Flags(COMPARISON_FLAGS).in_use():
            tl.compare(
                adata,
                options.compare,
                reference=self.baselines or None,
                covariates=options.donor_covariates,
                donor_table=table,
                counts_layer=counts_layer,
                adjust_depth=options.adjust_depth,
                key=key,
            )

    def _why_no_coupling(self, stored: Stored) -> str:
        params = stored.params
        if self.counts_layer is None:
            return ", since it needs raw counts. Name their layer with --counts-layer."
        if params.get("expressed_only"):
            return " for the states, since it needs the cells that --expressed-only leaves out."
        if stored.kind == "fit":
            names = [params["goi"], *stored.table("partners")["partner"]]
            if IN_OBS in Expression(stored.adata, gene_symbols=params["gene_symbols"]).labels.get_indexer(names):
                return ", since the counts do not hold the GOI and all its partners."
        return ""


def _control_level(values: pd.Series) -> str | None:
    """Return the one level that reads like a control. The first in the alphabet is as often the disease."""
    levels = [] if is_numeric(values) else texts(levels_of(values)[1])
    controls = [level for level in levels if _CONTROL.fullmatch(level.strip())]
    return controls[0] if len(controls) == 1 else None


def _find_counts(expression: Expression, *, normalize: bool) -> str | None:
    """Return what `--normalize` reads, or else `.X` or a layer that is named after counts, if it holds some."""
    if normalize:
        return expression.layer or "X"
    adata = expression.adata
    named = [name for name in adata.layers if name and re.search("count|raw|umi", name, re.IGNORECASE)]
    for layer in [*sorted(named, key=lambda name: name != "counts"), None]:
        source = replace(expression, layer=layer, use_raw=False, gene_symbols=None)
        if source.has_values and source.kind.name == COUNTS:
            return layer or "X"
    return None
