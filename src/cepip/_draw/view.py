"""One subset of a stored analysis, as the plots see it."""

from functools import cached_property

import pandas as pd
from anndata import AnnData

from .._core.arrays import Array, Bools, Ints
from .._core.errors import OK, AnalysisError
from .._core.labels import ANCHOR, ORIGINAL_ONLY, RECOVERED, four_groups
from .._read.frames import column, levels_of
from .._read.population import WHOLE
from .._store.stored import Stored


class View:
    """Reads stored values on demand. After subsetting, the cells are those that are left."""

    def __init__(self, stored: Stored, subset: object | None) -> None:
        self.stored, self.subset, self.params = stored, stored.pick(subset), stored.params
        self.summary = {str(name): value for name, value in stored.table("summary", self.subset).iloc[0].items()}
        self._cells: dict[str, Array] = {}

    @classmethod
    def of(cls, adata: AnnData, key: str, subset: object | None, *steps: str) -> "View":
        """Open an analysis in which the given steps must have run."""
        stored = Stored(adata, key)
        stored.require(*steps)
        return cls(stored, subset)

    def __getitem__(self, name: str) -> Array:
        if name not in self._cells:
            self._cells[name] = self.stored.values(name)[self.stored.rows[self.subset]]
        return self._cells[name]

    def table(self, name: str) -> pd.DataFrame:
        """Return the subset's rows of a table."""
        return self.stored.table(name, self.subset)

    def levels(self, name: str) -> tuple[Ints, pd.Index]:
        """Return the codes and levels of an `.obs` column in the subset's cells."""
        return levels_of(column(self.stored.adata.obs, name, "color").iloc[self.stored.rows[self.subset]])

    def reason(self, step: str) -> str:
        """Return why a step gave no result, or nothing if it did."""
        if step not in self.stored.steps:
            return f"Run cepip.tl.{step} for this."
        status = self.stored.status(step, self.subset)
        return "" if status == OK.message else status

    def need(self, step: str) -> None:
        """Stop a panel that has nothing to draw. It then shows the reason."""
        if reason := self.reason(step):
            raise AnalysisError(reason)

    @cached_property
    def has_ip(self) -> bool:
        """Whether there is an inflection point."""
        return not self.reason("inflection_point")

    @property
    def title_suffix(self) -> str:
        """The subset's name, for titles."""
        return "" if self.subset == WHOLE and not self.stored.is_split else f" · {self.subset}"

    @property
    def caveat(self) -> str:
        """A line for the subtitle, if the cells are no longer those that were analysed."""
        if not self._cells:
            return ""
        shown = self.stored.rows[self.subset].size
        return "" if shown == self.summary["n_cells"] else f"\nOnly the points are of the {shown:,} cells at hand"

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

    @cached_property
    def group_colors(self) -> dict[str, str]:
        """The four groups by side and TREP, in the colours that `cepip_group` has."""
        return dict(zip(self.stored.colors("validate_group"), self.stored.colors("group").values(), strict=True))

    @cached_property
    def class_colors(self) -> dict[str, str]:
        """The classes' colours."""
        return self.stored.colors("cell_class")

    @cached_property
    def core_groups(self) -> Ints:
        """The core's four groups; meaningless outside it."""
        return four_groups(self["ip_side"], self["core_trep"])

    @cached_property
    def candidates(self) -> Bools:
        """The cells in the band that are not in the core."""
        return self["pass_stage1"] & ~self["core"]

    @property
    def anchors(self) -> Bools:
        """The core cells in the band."""
        return self["cell_class"] == ANCHOR

    @property
    def recovered(self) -> Bools:
        """The candidates that the gate kept."""
        return self["cell_class"] == RECOVERED

    @property
    def original_only(self) -> Bools:
        """The core cells outside the band."""
        return self["cell_class"] == ORIGINAL_ONLY
