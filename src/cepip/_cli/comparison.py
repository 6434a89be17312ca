"""`--compare`: its baselines, its counts, and the tests."""

import re
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from .. import tl
from .._core.blocks.scale import COUNTS
from .._core.errors import InputError
from .._read.depth import depth_of_counts
from .._read.donor_variables import references_of
from .._read.expression import Expression
from .._read.frames import identities, is_numeric, levels_of
from .._store.stored import Stored, open_result
from .messages import Flags
from .output import Findings
from .parser import COMPARISON_FLAGS
from .variables import Variables

_CONTROL = re.compile(
    r"((healthy|normal|negative)[ _-]?)?(controls?|ctrl|ctl|con)|healthy|normal|hc|unaffected|reference|baseline"
    r"|untreated|unstim(ulated)?|vehicle|dmso|placebo|mock|sham|wt|wild[ _-]?type|no|none|false|pre|before",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Comparison:
    """What is settled about `--compare` before the work."""

    variables: Variables
    baselines: dict[str, str]
    counts_layer: str | None
    why_no_counts: str

    @classmethod
    def plan(cls, expression: Expression, variables: Variables, options: Namespace) -> Self:
        """Check `--baseline`, and look for the counts. `expression` is the source as it was given."""
        values = {name: variables.read(name, "variables")[0] for name in options.compare}
        baselines = {name: level for name, own in values.items() if (level := _control_level(own))}
        with Flags(COMPARISON_FLAGS).in_use():
            for text in options.baseline:
                name, _, level = text.partition("=")
                baselines |= references_of(values, {name: level} if level and name in values else text)
        if options.normalize and not options.counts_layer:
            return cls(variables, baselines, expression.layer or "X", "")
        if (layer := options.counts_layer or _find_counts(expression)) is None:
            return cls(variables, baselines, None, "It needs raw counts: name their layer with --counts-layer.")
        try:
            with Flags({"layer": "--counts-layer"}).in_use():
                counts = replace(expression, layer=None if layer == "X" else layer, use_raw=False, gene_symbols=None)
                depth_of_counts(counts, variables.cells, options.depth_key)
        except InputError as error:
            if options.counts_layer:
                raise
            return cls(variables, baselines, None, str(error))
        return cls(variables, baselines, layer, "")

    def run(self, key: str, options: Namespace, found: Findings) -> None:
        """Compare an analysis or programs, with coupling wherever that can be."""
        stored = open_result(self.variables.adata, key)
        if why_not := self.why_no_counts or _why_no_coupling(stored):
            found.note("", f"Coupling was not compared. {why_not}")
        with Flags(COMPARISON_FLAGS).in_use():
            tl.compare(
                stored.adata,
                options.compare,
                reference=self._baselines_in(stored) or None,
                covariates=options.donor_covariates,
                donor_table=self.variables.table,
                counts_layer=None if why_not else self.counts_layer,
                adjust_depth=options.adjust_depth,
                key=key,
            )

    def _baselines_in(self, stored: Stored) -> dict[str, str]:
        """Leave out those that a result's cells lack, as a cell type does that is found only in the disease."""
        cells = stored.positions() if stored.kind == "fit" else np.flatnonzero(stored.scores.notna().any(axis=1))
        own = replace(self.variables, cells=cells)
        return {
            name: level
            for name, level in self.baselines.items()
            if level in identities(levels_of(own.read(name, "variables")[0])[1])
        }


def _why_no_coupling(stored: Stored) -> str:
    if stored.kind != "fit":
        return ""
    if stored.params["expressed_only"]:
        return "For the states, it needs the cells that --expressed-only leaves out."
    genes = Expression(stored.adata, gene_symbols=stored.params["gene_symbols"]).labels
    if not {stored.params["goi"], *stored.table("partners")["partner"]} <= set(genes):
        return "For the states, it needs counts of the GOI and of all its partners."
    return ""


def _control_level(values: pd.Series) -> str | None:
    """Return the one level that reads like a control: the first in the alphabet is as often the disease."""
    levels = [] if is_numeric(values) else identities(levels_of(values)[1])
    controls = [level for level in levels if _CONTROL.fullmatch(level.strip())]
    return controls[0] if len(controls) == 1 else None


def _find_counts(expression: Expression) -> str | None:
    """Return a layer that is named after counts, or else `X`, if it holds some."""
    adata = expression.adata
    named = [name for name in adata.layers if name and re.search("count|raw|umi", name, re.IGNORECASE)]
    for layer in [*sorted(named, key=lambda name: name != "counts"), None]:
        source = replace(expression, layer=layer, use_raw=False, gene_symbols=None)
        if source.has_values and source.kind.name == COUNTS:
            return layer or "X"
    return None
