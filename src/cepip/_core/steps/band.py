"""The first stage of CMRF: a band around the core's spine, on the rank scale."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..arrays import Floats
from ..errors import AnalysisError, check_number
from ..ranks.order import rank, stable_order
from .fit import PLOT_POINTS, FitStep, basis_size
from .run import Output, Run


@dataclass(frozen=True)
class BandStep:
    """`tl.band`. A `y_spine` comes among the run's cells."""

    name: ClassVar[str] = "band"

    fit: FitStep
    kappa: float = 0.5
    bw: float = 0.1
    coverage: float = 0.95
    spine_k: int | str | None = "prss"
    min_spine_cells: int = 50

    def __post_init__(self) -> None:
        check_number("kappa", self.kappa, 0)
        check_number("bw", self.bw, 1e-6)
        check_number("coverage", self.coverage, 0, 1)
        basis_size("spine_k", self.spine_k)
        check_number("min_spine_cells", self.min_spine_cells, 5, whole=True)

    def __call__(self, run: Run, n_threads: int) -> Output:
        core, on_spine = run.cells["core"], run.cells["core_trep"]
        if (n_spine := int(on_spine.sum())) < self.min_spine_cells:
            raise AnalysisError(
                f"the core is too small for a band: it has {n_spine} TREP cells, and the spine needs "
                f"{self.min_spine_cells}. Lower `min_spine_cells`, `s_min` or `k_min`, or pass `cmrf=False`."
            )
        scale = core.size + 1
        u, v = (ranks.average / scale for ranks in run.ranks)
        ip_u, ip_v = (np.count_nonzero(run.cells[axis] <= run.summary[f"ip_{axis}"]) / scale for axis in "xy")
        given = {"y_spine": run.cells["y_spine"]} if "y_spine" in run.cells else {}
        response = rank(given["y_spine"]).average / scale if given else v
        model = replace(self.fit.model(self.spine_k), shrink_slope=True)
        curve = self.fit.smooth(u[on_spine], response[on_spine], run.donors.among(on_spine), model)
        spine = curve(u)
        distance = np.abs(v - spine)
        delta_base = weighted_quantile(distance[core], run.donors.among(core).weights, self.coverage)

        def half_width(at: Floats) -> Floats:
            return delta_base * (1 + self.kappa * np.exp(-((at - ip_u) ** 2) / (2 * self.bw**2)))

        delta_adapt = half_width(u)
        inside = distance <= delta_adapt
        grid = np.linspace(0, 1, 2 * PLOT_POINTS)
        return Output(
            cells={"u": u, "v": v, "spine": spine, "delta_adapt": delta_adapt, "pass_stage1": inside} | given,
            summary={
                "ip_u": ip_u,
                "ip_v": ip_v,
                "spine_k": curve.k,
                "spine_monotone": bool(np.all(np.diff(curve(grid)) >= -1e-12)),
                "delta_base": delta_base,
                "n_anchors": np.count_nonzero(inside & core),
                "n_candidates": np.count_nonzero(inside & ~core),
            },
            tables={"spine": {"u": grid, "v": curve(grid), "delta_adapt": half_width(grid)}},
        )


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    """Interpolate the values against their cumulative weight. Equal weights give the ordinary quantile."""
    if weights.min() == weights.max():
        return float(np.quantile(values, share))
    order = stable_order(values)
    cumulative = np.cumsum(weights[order])
    return float(np.interp(share, cumulative / cumulative[-1], values[order]))
