"""What a projection adds to the reference's steps: whether the finding holds in the new cells."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..._core.arrays import Floats
from ..._core.tables import Table
from ..._core.trust.verdict import percent
from ..._runtime.errors import check_choice, listing
from ..._store.schema import Result, stored_in
from ..step import Figure, Shown, Step
from .fit import FitStep

ProjectionScale = Literal["absolute", "rank"]


@dataclass(frozen=True, kw_only=True)
class Replication(Result):
    """The test of an analysis, in the summary, or of each program, in `replication`."""

    x_observed: Floats | None = stored_in("cells")
    y_observed: Floats | None = stored_in("cells")
    replicates: bool = stored_in("summary")
    replication_r: float = stored_in("summary")
    replication_pval: float = stored_in("summary")
    replication_unit: str = stored_in("summary")
    replication_de: float = stored_in("summary")
    replication_grouping: str | None = stored_in("summary")
    replication_grouping_share: float | None = stored_in("summary")
    reference_de: float = stored_in("summary")
    reference_n_cells: int = stored_in("summary")
    reference_n_donors: int = stored_in("summary")
    n_beyond_range: int = stored_in("summary")
    replication: Table = stored_in("tables")
    replication_donors: Table = stored_in("tables")
    replication_matched: Table = stored_in("tables")
    reference_cells: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        table = self.replication
        if "program" in table:
            held = table["program"][table["replicates"].astype(bool)]
            names = f": {listing(held, 12)}" if held.size else ""
            return f"{held.size} of the reference's {table['program'].size} programs replicate in these cells{names}."
        row = {name: values[0] for name, values in table.items()}
        matched = f", against {row['matched_r']:z.2f} with matched genes" if np.isfinite(row["matched_r"]) else ""
        within = "within donors and " if self.replication_unit == "donors" else ""
        return (
            f"The relation {'replicates' if self.replicates else 'does not replicate'}: {within}at equal "
            f"depth, {goi} and its partners correlate at {self.replication_r:.2f} (95% interval {row['ci_low']:.2f} to "
            f"{row['ci_high']:.2f} across {self.replication_unit}{matched}; p = {self.replication_pval:.2g}). The "
            f"reference's curve explains {percent(self.replication_de)} here, and {percent(self.reference_de)} "
            f"in its own {self.reference_n_cells:,.0f} cells."
        )


@dataclass(frozen=True)
class ProjectStep(Step):
    """`tl.project`."""

    name, writes, needs, getters = "project", Replication, (FitStep,), ("project",)
    figures = (Figure(21, "project", "The reference beside the new cells, and whether its finding holds in them."),)
    section, title = "replication", "The test of replication"
    methods = (
        "A result of a reference cohort was applied to these cells without refitting. Its replication was tested by "
        "the genes' correlation within any donors and at equal depth, against zero and against matched gene sets."
    )
    shown = (
        Shown(
            "replication",
            "The test of replication. The correlation has to exceed zero, and that of matched genes.",
            {
                "program": "Program",
                "replicates": "Replicates",
                "replication_r": "Adjusted correlation",
                "ci_low": "95% interval from",
                "ci_high": "to",
                "matched_r": "With matched genes",
                "replication_pval": "p",
                "status": "Status",
            },
        ),
    )

    reference: str | None
    """The name of its file."""
    reference_key: str
    subset: str | None
    scale: ProjectionScale | None
    seed: int

    def __post_init__(self) -> None:
        if self.scale is not None:
            check_choice("scale", self.scale, ProjectionScale)
