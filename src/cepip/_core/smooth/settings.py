"""How an analysis fits its curves."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from ..._runtime.errors import InputError, arg, check_choice, check_number
from ..arrays import Floats
from ..donors import Donors
from .explanatory import MainFit, fit_main
from .smoother import Model, Smoother, fit_thin_plate

BasisSize = int | Literal["prss"]
SmootherName = Literal["thin_plate", "pygam"]


def basis_size(name: str, value: BasisSize | None) -> int | None:
    """Check a basis size, and return None where PRSS is to choose it."""
    if value is None or value == "prss":
        return None
    if not isinstance(value, int | np.integer) or not 3 <= value <= 50:
        raise InputError(f'{arg(name, value)} must be "prss" or a whole number from 3 to 50.')
    return int(value)


@dataclass(frozen=True)
class Smoothing:
    """The arguments of `tl.fit`. The later steps fit their own curves in the same way."""

    k: BasisSize = "prss"
    k_max: int = 10
    gamma: float = 1.5
    min_donors: int = 3
    smoother: SmootherName = "thin_plate"
    monotone: bool = False

    def __post_init__(self) -> None:
        basis_size("k", self.k)
        check_number("k_max", self.k_max, 3, 50, whole=True)
        check_number("gamma", self.gamma, 0.1, 10)
        check_number("min_donors", self.min_donors, 2, whole=True)
        check_choice("smoother", self.smoother, SmootherName)
        if self.monotone and self.smoother != "pygam":
            raise InputError('`monotone=True` needs `smoother="pygam"`.')

    @property
    def smooth(self) -> Smoother:
        """The function that fits curves."""
        if self.smoother == "pygam":
            from .pspline import fit_pspline

            return fit_pspline
        return fit_thin_plate

    def model(self, k: BasisSize | None) -> Model:
        """Return the main model with a given basis size."""
        return Model(basis_size("k", k), self.k_max, self.gamma, min_donors=self.min_donors, rising=self.monotone)

    def fit(
        self, x: Floats, y: Floats, donors: Donors, k: BasisSize = "prss", covariates: sparse.csr_array | None = None
    ) -> MainFit:
        """Fit the main model."""
        return fit_main(x, y, donors, self.model(k), self.smooth, covariates)
