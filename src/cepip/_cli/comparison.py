"""`--compare`: its baselines, its counts, and the tests."""

from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from .. import get, tl
from .._pipeline.inherited import CountsLayer
from .._read.counts import named_counts
from .._read.depth import depth_of_counts
from .._read.donor_variables import references_of
from .._read.expression import Expression
from .._read.frames import identities, levels_of
from .._report.notes import Notes
from .._store.stored import Stored, open_result
from .messages import Flags
from .parser import COMPARISON_FLAGS
from .variables import Variables


@dataclass(frozen=True)
class Comparison:
    """What is settled about `--compare` before the work."""

    variables: Variables
    baselines: dict[str, str]

    @classmethod
    def plan(cls, expression: Expression, variables: Variables, options: Namespace) -> Self:
        """Check `--baseline`, and look for the counts. `expression` is the source as it was given."""
        values = {name: variables.read(name, "variables")[0] for name in options.compare}
        baselines: dict[str, str] = {}
        with Flags(COMPARISON_FLAGS).in_use():
            for text in options.baseline:
                name, _, level = text.partition("=")
                baselines |= references_of(values, {name: level} if level and name in values else text)
            if options.counts_layer:
                with CountsLayer().in_use():
                    depth_of_counts(named_counts(expression, options.counts_layer), variables.cells, options.depth_key)
        return cls(variables, baselines)

    def run(self, key: str, options: Namespace, notes: Notes) -> None:
        """Compare an analysis or programs, with coupling wherever that can be."""
        stored = open_result(self.variables.adata, key)
        with Flags(COMPARISON_FLAGS).in_use():
            tl.compare(
                stored.adata,
                options.compare,
                reference=self._baselines_in(stored) or None,
                covariates=options.donor_covariates,
                donor_table=self.variables.table,
                counts_layer=options.counts_layer,
                adjust_depth=options.adjust_depth,
                key=key,
            )
        for reason in get.summary(stored.adata, key=key).get("compare_no_coupling", pd.Series()).dropna().unique():
            notes.add(f"Coupling was not compared. {reason}")

    def _baselines_in(self, stored: Stored) -> dict[str, str]:
        """Leave out those that a result's cells lack, as a cell type does that is found only in the disease."""
        cells = stored.positions() if stored.kind == "fit" else np.flatnonzero(stored.scores.notna().any(axis=1))
        own = replace(self.variables, cells=cells)
        return {
            name: level
            for name, level in self.baselines.items()
            if level in identities(levels_of(own.read(name, "variables")[0])[1])
        }
