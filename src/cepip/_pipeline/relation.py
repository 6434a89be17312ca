"""From a GOI, partners and a population to each subset's x, y and donors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Floats, Ints
from .._core.blocks.matrix import Matrix
from .._core.composite import Direction, composite
from .._core.partners.screen import ScreenSettings
from .._read.expression import Expression
from .._read.frames import as_names
from .._read.kind import check_kind
from .._runtime.errors import InputError, arg, check_choice, check_number

Spine = str | Sequence[str] | Floats | None


@dataclass(frozen=True)
class Relation:
    """What is analysed, and in which of a population's cells."""

    goi: str
    covariates: Sequence[str] = ()
    direction: Direction = "positive"
    depth_key: str | None = None
    expressed_only: bool = False
    min_donor_cells: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.goi, str):
            raise InputError(f"{arg('goi')} is one name, not {self.goi!r}. `cepip.tl.scan` analyses many GOIs.")
        check_choice("direction", self.direction, Direction)
        if self.min_donor_cells is not None:
            check_number("min_donor_cells", self.min_donor_cells, 0, whole=True)

    @property
    def sign(self) -> int:
        """The factor of the composite."""
        return 1 if self.direction == "positive" else -1

    @property
    def screened_donor_cells(self) -> int:
        """The fewest cells of a donor in the screen for partners."""
        return ScreenSettings.min_donor_cells if self.min_donor_cells is None else self.min_donor_cells

    def check_partners(self, partners: list[str], argument: str = "partners") -> None:
        """Refuse a composite that is empty, or that holds the GOI."""
        if not partners:
            raise InputError(f"{arg(argument)} is empty. Name at least one gene, or pass {arg(argument, None)}.")
        if self.goi in partners:
            raise InputError(
                f"The GOI {self.goi!r} is among its {arg(argument)}. Remove it: it would correlate with itself."
            )

    def read(
        self, expression: Expression, partners: list[str], cells: Ints, narrowed: Matrix | None = None
    ) -> tuple[Floats, Floats, tuple[Warning, ...]]:
        """Read the GOI and the composite."""
        names = [self.goi, *partners]
        values, scale = expression.read(names, expression.locate(names, "partners"), cells, narrowed)
        warnings = check_kind(expression, scale, allow_scaled=not self.expressed_only)
        return values[0].copy(), self.sign * composite(values[1:]), warnings

    def read_spine(self, expression: Expression, y_spine: Spine, cells: Ints) -> Floats:
        """Read the composite that the spine is to follow."""
        if np.asarray(y_spine).dtype.kind in "OUS":
            names = as_names(y_spine, "y_spine")
            return self.sign * composite(expression.read(names, expression.locate(names, "y_spine"), cells)[0])
        values = np.asarray(y_spine, np.float64)
        if values.shape != (expression.adata.n_obs,) or not np.isfinite(values[cells]).all():
            raise InputError("`y_spine` must be a name, several names, or a finite value for each cell of `adata`.")
        return self.sign * values[cells]
