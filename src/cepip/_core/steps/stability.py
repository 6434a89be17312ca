"""The bootstrap of the whole method."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, Floats, Ints
from ..errors import AnalysisError, CepipWarning, check_number
from ..labels import MODULE_GROUPS, POST_IP, final_groups
from ..parallel import map_analyses
from ..smooth.reliability import ON_OFF
from ..trust.bootstrap import percentile_interval
from .run import OK, Output, Run, Step, advance

_STATISTICS = ("ip_x", "ip_y", "de", "iprs")
_SHARES = ("boot_trep", "boot_post_ip", "boot_module")


@dataclass(frozen=True)
class StabilityStep:
    """`tl.stability`. Any covariates come among the run's cells, as for the fit."""

    name: ClassVar[str] = "stability"

    method_steps: list[Step]
    seed: int
    n_resamples: int = 200
    level: float = 0.95
    min_donors: int = 5
    with_module: bool = True

    def __post_init__(self) -> None:
        check_number("n_resamples", self.n_resamples, 2, whole=True)
        check_number("level", self.level, 0.5, 0.999)
        check_number("min_donors", self.min_donors, 2, whole=True)

    def __call__(self, run: Run, n_threads: int) -> Output:
        n_cells, n_donors = run.cells["x"].size, run.donors.count
        if 0 < n_donors < self.min_donors:
            raise AnalysisError(
                f"{n_donors} donors are too few to resample (`min_donors={self.min_donors}`). "
                "A fit without `donor_key` resamples cells, which says nothing about other donors."
            )
        by_donor = np.argsort(run.donors.codes, kind="stable"), np.bincount(run.donors.codes)
        resample = partial(self._resample, run.restart(), by_donor if n_donors else None)
        estimates, counts = [], np.zeros((2, len(_SHARES), n_cells))
        for values, tally in map_analyses(resample, range(self.n_resamples), n_threads, "Resamples"):
            estimates.append(values)
            counts += tally

        table = dict(zip(_STATISTICS, np.array(estimates).T, strict=True))
        share = float(np.mean(~np.isnan(table["ip_x"])))
        summary: dict[str, Any] = {"boot_unit": "donor" if n_donors else "cell", "boot_share_with_ip": share}
        for name, values in table.items():
            ends = percentile_interval(values, n_donors or n_cells, self.level)
            summary |= dict(zip((f"{name}_boot_low", f"{name}_boot_high"), ends, strict=True))
        x = run.cells["x"]
        summary["ip_boot_cell_share"] = np.mean((x > summary["ip_x_boot_low"]) & (x < summary["ip_x_boot_high"]))
        if run.summary["iprs_tier"] == ON_OFF:  # no resample has cells in the gap either
            for axis in "xy":
                for end, outer in (("low", np.minimum), ("high", np.maximum)):
                    name = f"ip_{axis}_boot_{end}"
                    summary[name] = outer(summary[name], run.summary[f"ip_{axis}_{end}"])
        shares = np.divide(counts[0], counts[1], out=np.full(counts.shape[1:], np.nan), where=counts[1] > 0)
        warnings = (CepipWarning(f"Only {share:.0%} of the resamples have an IP."),) if share < 0.9 else ()
        tables = {"resamples": {"resample": np.arange(self.n_resamples), **table}}
        names = _SHARES if self.with_module else _SHARES[:2]
        return Output(dict(zip(names, shares, strict=False)), summary, tables, OK, warnings)

    def _resample(
        self, run: Run, by_donor: tuple[Ints, Ints] | None, number: int, *, n_threads: int
    ) -> tuple[Floats, Array]:
        """Rerun the method once. Also counts each cell's draws with each label, and those that got as far."""
        rng, n_cells = np.random.default_rng([self.seed, number]), run.cells["x"].size
        if by_donor is None:
            drawn, donors = np.sort(rng.integers(n_cells, size=n_cells)), {}
        else:
            order, sizes = by_donor
            chosen = rng.integers(sizes.size, size=sizes.size)
            drawn = np.concatenate(
                [order[end - size : end] for end, size in zip(np.cumsum(sizes)[chosen], sizes[chosen], strict=True)]
            )
            donors = {"donor": np.repeat(np.arange(sizes.size), sizes[chosen])}  # one drawn twice counts as two
        again = Run({name: values[drawn] for name, values in run.cells.items()} | donors, terms=run.terms)
        advance(again, self.method_steps, n_threads=n_threads)

        found = again.cells
        groups = final_groups(found, uses_cmrf="cmrf" in again.status)
        labels = (
            found.get("trep"),
            found["ip_side"] == POST_IP if "ip_side" in found else None,
            None if groups is None else np.isin(groups, MODULE_GROUPS),
        )
        tally = np.zeros((2, len(_SHARES), n_cells), np.uint8)
        for row, label in enumerate(labels):
            if label is not None:
                tally[0, row], tally[1, row] = (np.bincount(at, minlength=n_cells) for at in (drawn[label], drawn))
        return np.array([again.summary.get(name, np.nan) for name in _STATISTICS]), tally
