"""The first stage of CMRF: a band around the core's spine, on the rank scale."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core.arrays import Bools, Floats
from ..._core.gate.band import BandModel, weighted_quantile
from ..._core.ranks.order import rank
from ..._core.smooth.settings import BasisSize, basis_size
from ..._core.smooth.smoother import PLOT_POINTS
from ..._core.smooth.spline import Cubics
from ..._core.tables import Table
from ..._read.population import UNNAMED
from ..._runtime.errors import AnalysisError, arg, check_number
from ..._store.schema import Result, stored_in
from ..relation import Spine
from ..step import Figure, Run, Step, unstored
from .inflection import Inflection, InflectionStep
from .skcs import Core, SkcsStep

if TYPE_CHECKING:
    from ..analysis import Analysis
    from ..frozen import Frozen


@dataclass(frozen=True, kw_only=True)
class Band(Result):
    """The band, and the cells in it."""

    u: Floats = stored_in("cells")
    v: Floats = stored_in("cells")
    spine: Floats = stored_in("cells")
    delta_adapt: Floats = stored_in("cells")
    pass_stage1: Bools = stored_in("cells")
    y_spine: Floats | None = stored_in("cells")
    ip_u: float = stored_in("summary")
    ip_v: float = stored_in("summary")
    spine_k: int = stored_in("summary")
    spine_monotone: bool = stored_in("summary")
    delta_base: float = stored_in("summary")
    n_anchors: int = stored_in("summary")
    n_candidates: int = stored_in("summary")
    kappa: float = stored_in("model")
    bw: float = stored_in("model")
    spine_grid: Table = stored_in("tables", name="spine")
    spine_spline: Table = stored_in("tables")

    @property
    def model(self) -> BandModel:
        """What labels cells by this band."""
        return BandModel(Cubics.from_table(self.spine_spline), self.delta_base, self.ip_u, self.kappa, self.bw)

    def of_cells(self, u: Floats, v: Floats, core: Bools) -> "Band":
        """Label cells."""
        spine, delta_adapt, inside = self.model.label(u, v)
        found = replace(self, u=u, v=v, spine=spine, delta_adapt=delta_adapt, pass_stage1=inside)
        return replace(found, n_anchors=int(np.sum(inside & core)), n_candidates=int(np.sum(inside & ~core)))


@dataclass(frozen=True)
class BandStep(Step):
    """`tl.band`."""

    name, writes, needs, is_method = "band", Band, (InflectionStep, SkcsStep), True
    title = "The band around the core"
    figures = (
        Figure(16, "copula", "The cells by rank, with the band around the core."),
        Figure(17, "band", "How the band is built, and which cells it gains and loses."),
    )

    kappa: float = 0.5
    bw: float = 0.1
    coverage: float = 0.95
    spine_k: BasisSize | None = "prss"
    min_spine_cells: int = 50
    y_spine: Spine = unstored()

    def __post_init__(self) -> None:
        check_number("kappa", self.kappa, 0)
        check_number("bw", self.bw, 1e-6)
        check_number("coverage", self.coverage, 0, 1)
        basis_size("spine_k", self.spine_k)
        check_number("min_spine_cells", self.min_spine_cells, 5, whole=True)

    @property
    def params(self) -> dict[str, Any]:
        given = np.asarray(self.y_spine)
        return super().params | {"y_spine": given.tolist() if given.dtype.kind in "OUS" else UNNAMED}

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        analysed = analysis.stored.positions()
        if self.y_spine is not None:
            values = analysis.relation.read_spine(analysis.expression(), self.y_spine, analysed)
            for subset, run in analysis.runs.items():
                run.cells = replace(run.cells, y_spine=values[np.searchsorted(analysed, analysis.stored.rows[subset])])
        return analysis.advance(self)

    def __call__(self, run: Run, n_threads: int) -> Band:
        core, on_spine, ip, y_spine = run[Core].core, run[Core].core_trep, run[Inflection], run.cells.y_spine
        if (n_spine := int(on_spine.sum())) < self.min_spine_cells:
            raise AnalysisError(
                f"the core is too small for a band: it has {n_spine} TREP cells, and the spine needs "
                f"{self.min_spine_cells}. Lower {arg('min_spine_cells')}, {arg('s_min')} or {arg('k_min')}, "
                f"or pass {arg('cmrf', False)}."
            )
        scale = core.size + 1
        u, v = (ranks.average / scale for ranks in run.ranks)
        response = v if y_spine is None else rank(y_spine).average / scale
        shape = replace(run.smoothing.model(self.spine_k), shrink_slope=True)
        curve = run.smoothing.smooth(u[on_spine], response[on_spine], run.donors.among(on_spine), shape)
        width = weighted_quantile(np.abs(v[core] - curve(u[core])), run.donors.among(core).weights, self.coverage)
        model = BandModel(curve.cubics, width, int(np.sum(run.cells.x <= ip.ip_x)) / scale, self.kappa, self.bw)
        grid = np.linspace(0, 1, 2 * PLOT_POINTS)
        learned = Band(
            y_spine=y_spine,
            ip_u=model.ip_u,
            ip_v=int(np.sum(run.y <= ip.ip_y)) / scale,
            spine_k=curve.k,
            spine_monotone=bool(np.all(np.diff(curve(grid)) >= -1e-12)),
            delta_base=width,
            kappa=self.kappa,
            bw=self.bw,
            spine_grid={"u": grid, "v": curve(grid), "delta_adapt": model.half_width(grid)},
            spine_spline=curve.cubics.to_table(),
        )
        return learned.of_cells(u, v, core)

    def project(self, frozen: "Frozen", run: Run) -> Band:
        scale = frozen.run.y.size + 1
        return replace(frozen.run[Band], y_spine=None).of_cells(
            frozen.x.ranks / scale, frozen.y.ranks / scale, run[Core].core
        )
