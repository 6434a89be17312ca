"""One subset of a stored analysis, as the plots see it."""

from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Array, Bools, Floats, Ints
from .._core.labels import RECOVERED
from .._pipeline.step import STEPS
from .._read.population import WHOLE
from .._runtime.errors import OK, AnalysisError, InputError
from .._store.stored import Stored
from .palette import CellStyle, kinds_of
from .spots import Spots, binned_means


class View:
    """Reads stored values on demand. After subsetting, the cells are those that are left."""

    def __init__(self, stored: Stored, subset: object | None) -> None:
        self.stored, self.subset, self.params = stored, stored.pick(subset), stored.params
        self.summary = {str(name): value for name, value in stored.table("summary", self.subset).iloc[0].items()}
        self._cells: dict[str, Array] = {}
        self._tables: dict[str, pd.DataFrame] = {}
        self._spots: dict[tuple[str, str], Spots] = {}

    @classmethod
    def of(
        cls, adata: AnnData, key: str | None, subset: object | None, *steps: str, shows_fitting: bool = False
    ) -> "View":
        """Open an analysis in which the given steps must have run. A projection has no fitting to show."""
        stored = Stored(adata, key)
        lacking = (STEPS[step] for step in steps if step not in stored.steps)
        if stored.is_projected and (shows_fitting or any(step.is_method or step.refits for step in lacking)):
            raise InputError(
                f"The result {stored.key!r} is a projection, in which nothing is fitted. Draw this figure of the "
                "reference, or see these cells with `cepip.pl.project`."
            )
        stored.require(*steps)
        return cls(stored, subset)

    @property
    def rows(self) -> Ints:
        """The positions of the subset's cells in the AnnData."""
        return self.stored.rows[self.subset]

    def __getitem__(self, name: str) -> Array:
        if name not in self._cells:
            values = self.stored.values(name)
            self._cells[name] = values if self.rows.size == values.size else values[self.rows]
        return self._cells[name]

    def table(self, name: str) -> pd.DataFrame:
        """Return the subset's rows of a table. Panels share it, and must not change it."""
        if name not in self._tables:
            self._tables[name] = self.stored.table(name, self.subset)
        return self._tables[name]

    def reason(self, step: str) -> str:
        """Return why a step gave no result, or nothing if it did."""
        statuses = self.table("status")
        status = dict(zip(statuses["step"], statuses["status"], strict=True)).get(
            step, f"Run cepip.tl.{step} for this."
        )
        return "" if status == OK.message else status

    def need(self, step: str) -> None:
        """Stop a panel that has nothing to draw. It then shows the reason."""
        if reason := self.reason(step):
            is_inherited = self.is_projected and step in STEPS and STEPS[step].is_method and not self.reason("fit")
            raise AnalysisError(f"in the reference: {reason}" if is_inherited else reason)

    @property
    def is_projected(self) -> bool:
        """Whether the curves and thresholds are a reference's, and only the cells are these."""
        return self.stored.is_projected

    @property
    def adjusted_name(self) -> str:
        """What the adjusted correlation is called on an axis."""
        within = " within donors," if self.params.get("donor_key") else ""
        return f"correlation{within} at equal depth"

    @property
    def is_rescaled(self) -> bool:
        """Whether a projection mapped the cells' quantiles to the reference's."""
        return "x_observed" in self.stored.cell_values

    def fitted(self, noun: str) -> str:
        """Name what was fitted, or fitted to, as the reference's if it is."""
        return f"the reference's {noun}" if self.is_projected else f"the {noun}"

    @cached_property
    def has_ip(self) -> bool:
        """Whether there is an inflection point."""
        return not self.reason("inflection_point")

    @property
    def title_suffix(self) -> str:
        """The subset's name, for titles."""
        return "" if self.subset == WHOLE and not self.stored.is_split else f" · {self.subset}"

    @property
    def has_bend(self) -> bool:
        """Whether `tl.bend` found that the slope changes."""
        return self.summary["bend_pval"] <= self.params["bend"]["alpha"]

    @property
    def has_all_cells(self) -> bool:
        """Whether the cells are still those that were analysed."""
        return self.rows.size == self.summary["n_cells"]

    @property
    def caveat(self) -> str:
        """A line for the note of a panel with cells, if they are not."""
        is_whole = not self._cells or self.has_all_cells
        return "" if is_whole else f"Only the points are of the {self.rows.size:,} cells at hand"

    @property
    def x_name(self) -> str:
        """The GOI."""
        return self.params["goi"]

    @cached_property
    def y_name(self) -> str:
        """The composite, by its genes."""
        partners = self.table("partners")["partner"].tolist()
        name = ", ".join(partners) if len(partners) <= 3 else f"{', '.join(partners[:2])} + {len(partners) - 2} more"
        name = f"mean of {name}" if len(partners) > 1 else name
        name = f"−({name})" if self.params["direction"] == "negative" else name
        return f"{name}, adjusted" if self.params["covariates"] else name

    @property
    def y_words(self) -> str:
        """The composite, for a sentence."""
        return "the partners' negated mean" if self.params["direction"] == "negative" else "the partners' mean"

    def kinds(self, name: str) -> dict[str, CellStyle]:
        """Return how each of a stored label's values is named and drawn."""
        return kinds_of(self.stored, name)

    def spots(self, x: str, y: str) -> Spots:
        """Return the cells' places by two stored values."""
        if (x, y) not in self._spots:
            self._spots[x, y] = Spots(self[x], self[y])
        return self._spots[x, y]

    @cached_property
    def gap_end(self) -> float:
        """The GOI's least value above 0, if it is 0 in some cells: there are none in between."""
        x = self["x"]
        has_gap = self.has_all_cells and x.min() == 0
        return float(x.min(where=x > 0, initial=x.max())) if has_gap else -np.inf

    @cached_property
    def rank_trend(self) -> tuple[Floats, Floats]:
        """The mean rank of the composite along that of the GOI, over all cells."""
        return binned_means(self["u"], self["v"], 12)

    @cached_property
    def in_base_band(self) -> Bools:
        """The cells that the band would hold without its widening."""
        return np.abs(self["v"] - self["spine"]) <= self.summary["delta_base"]

    @cached_property
    def candidates(self) -> Bools:
        """The cells in the band that are not in the core."""
        return self["pass_stage1"] & ~self["core"]

    @property
    def anchors(self) -> Bools:
        """The core cells in the band."""
        return self["core"] & self["pass_stage1"]

    @property
    def recovered(self) -> Bools:
        """The candidates that the gate kept."""
        return self["cell_class"] == RECOVERED
