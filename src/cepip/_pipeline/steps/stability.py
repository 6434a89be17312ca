"""The bootstrap of the whole method."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..._core.arrays import Array, Floats, Ints
from ..._core.labels import MODULE_GROUPS, POST_IP
from ..._core.smooth.reliability import ON_OFF
from ..._core.tables import Table
from ..._core.trust.bootstrap import percentile_interval
from ..._runtime.errors import AnalysisError, CepipWarning, arg, check_number
from ..._runtime.limits import check_count
from ..._runtime.parallel import map_analyses
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step, SubsetCells, advance, unstored
from .band import Band, BandStep
from .cmrf import CmrfStep, groups_of
from .fit import Fit, FitStep
from .inflection import Inflection, InflectionStep
from .skcs import SkcsStep

if TYPE_CHECKING:
    from ..analysis import Analysis

STABLE_SHARE = 0.9
"""Of the resamples, those that should have an IP."""


@dataclass(frozen=True, kw_only=True)
class Stability(Result):
    """The intervals, and the share of each cell's draws in which it had a label."""

    boot_trep: Floats = stored_in("cells")
    boot_post_ip: Floats = stored_in("cells")
    boot_module: Floats | None = stored_in("cells")
    boot_unit: str = stored_in("summary")
    boot_share_with_ip: float = stored_in("summary")
    ip_x_boot_low: float = stored_in("summary")
    ip_x_boot_high: float = stored_in("summary")
    ip_y_boot_low: float = stored_in("summary")
    ip_y_boot_high: float = stored_in("summary")
    de_boot_low: float = stored_in("summary")
    de_boot_high: float = stored_in("summary")
    iprs_boot_low: float = stored_in("summary")
    iprs_boot_high: float = stored_in("summary")
    ip_boot_cell_share: float = stored_in("summary")
    resamples: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        interval = f"the IP lies between {goi} = {self.ip_x_boot_low:.2f} and {self.ip_x_boot_high:.2f}, and "
        return (
            f"When {self.boot_unit}s are resampled, {'' if np.isnan(self.ip_x_boot_low) else interval}"
            f"{self.boot_share_with_ip:.0%} of the resamples have an IP."
        )


@dataclass(frozen=True)
class StabilityStep(Step):
    """`tl.stability`."""

    name, writes, needs, getters = "stability", Stability, (InflectionStep,), ("stability",)
    refits = True
    follows = (BandStep, CmrfStep)
    section, title = "checks", "The resampling"
    figures = (Figure(24, "stability", "How the result moves from resample to resample.", section="diagnostics"),)

    seed: int
    n_resamples: int = 200
    level: float = 0.95
    min_donors: int = 5
    with_module: bool = True
    method: Sequence[Step] = unstored(())

    def __post_init__(self) -> None:
        check_count("n_resamples", self.n_resamples, 2)
        check_number("level", self.level, 0.5, 0.999)
        check_number("min_donors", self.min_donors, 2, whole=True)

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        analysis.read_covariates()
        steps: list[type[Step]] = [FitStep, InflectionStep]
        if self.with_module:
            analysis.stored.require_groups()
            if CmrfStep.name in analysis.stored.steps:
                steps += [SkcsStep, BandStep, CmrfStep]
        return analysis.advance(replace(self, method=[step.from_params(analysis.stored.params) for step in steps]))

    def __call__(self, run: Run, n_threads: int) -> Stability:
        x, ip, band, n_donors = run.cells.x, run[Inflection], run.get(Band), run.donors.count
        if 0 < n_donors < self.min_donors:
            raise AnalysisError(
                f"{n_donors} donors are too few to resample (`min_donors={self.min_donors}`). "
                f"A fit without {arg('donor_key')} resamples cells, which says nothing about other donors."
            )
        by_donor = np.split(np.argsort(run.donors.codes, kind="stable"), np.cumsum(np.bincount(run.donors.codes))[:-1])
        cells = replace(run.cells, y_spine=band.y_spine if band else None)
        resample = partial(
            self._resample, Run(cells, run.smoothing, cells.y, is_resample=True), by_donor if n_donors else None
        )
        estimates, counts = [], np.zeros((2, 3, x.size))
        for values, tally in map_analyses(resample, range(self.n_resamples), n_threads, "Resamples"):
            estimates.append(values)
            counts += tally

        table = dict(zip(("ip_x", "ip_y", "de", "iprs"), np.array(estimates).T, strict=True))
        on_x, on_y, de, iprs = (
            percentile_interval(values, n_donors or x.size, self.level) for values in table.values()
        )
        cell_share, share = np.mean(((x > on_x[0]) & (x < on_x[1]))[x != 0]), float(np.mean(~np.isnan(table["ip_x"])))
        if ip.iprs_tier == ON_OFF:  # no resample has cells in the gap either
            on_x = np.minimum(on_x[0], ip.ip_x_low), np.maximum(on_x[1], ip.ip_x_high)
            on_y = np.minimum(on_y[0], ip.ip_y_low), np.maximum(on_y[1], ip.ip_y_high)
        shares = np.divide(counts[0], counts[1], out=np.full(counts.shape[1:], np.nan), where=counts[1] > 0)
        return Stability(
            boot_trep=shares[0],
            boot_post_ip=shares[1],
            boot_module=shares[2] if self.with_module else None,
            boot_unit="donor" if n_donors else "cell",
            boot_share_with_ip=share,
            ip_x_boot_low=on_x[0],
            ip_x_boot_high=on_x[1],
            ip_y_boot_low=on_y[0],
            ip_y_boot_high=on_y[1],
            de_boot_low=de[0],
            de_boot_high=de[1],
            iprs_boot_low=iprs[0],
            iprs_boot_high=iprs[1],
            ip_boot_cell_share=float(cell_share),
            resamples={"resample": np.arange(self.n_resamples), **table},
            warnings=(CepipWarning(f"Only {share:.0%} of the resamples have an IP."),) if share < STABLE_SHARE else (),
        )

    def _resample(
        self, run: Run, by_donor: Sequence[Ints] | None, number: int, *, n_threads: int
    ) -> tuple[Floats, Array]:
        """Rerun the method once. Also counts each cell's draws with each label, and those that got as far."""
        rng, n_cells = np.random.default_rng([self.seed, number]), run.y.size
        if by_donor is None:
            drawn, donors = np.sort(rng.integers(n_cells, size=n_cells)), None
        else:
            chosen = [by_donor[donor] for donor in rng.integers(len(by_donor), size=len(by_donor))]
            # A donor drawn twice counts as two.
            drawn, donors = np.concatenate(chosen), np.repeat(np.arange(len(chosen)), [part.size for part in chosen])
        cells: SubsetCells = replace(run.cells.take(drawn), donors=donors)
        again = Run(cells, run.smoothing, cells.y, is_resample=True)
        advance(again, self.method, n_threads=n_threads)

        fit, ip, tally = again[Fit], again[Inflection], np.zeros((2, 3, n_cells), np.uint8)
        labels = [fit.trep, None if ip.ip_side is None else ip.ip_side == POST_IP]
        with suppress(AnalysisError):
            labels.append(np.isin(groups_of(again), MODULE_GROUPS))
        for row, label in enumerate(labels):
            if label is not None:
                tally[0, row], tally[1, row] = (np.bincount(at, minlength=n_cells) for at in (drawn[label], drawn))
        return np.array([ip.ip_x, ip.ip_y, fit.de, ip.iprs], float), tally
