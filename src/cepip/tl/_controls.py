"""Control gene sets and the adjustment for depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.controls import ControlSettings, judge, matched_sets, set_means
from .._core.errors import AnalysisError, CepipWarning, InputError
from .._core.parallel import map_analyses
from .._core.scale import SCALED
from .._core.steps.fit import FitStep
from .._core.steps.run import OK, Output, Run
from .._core.totals import cell_totals, gene_totals
from .._docs import documented
from .._io.expression import IN_OBS, Expression
from .._io.frames import as_names
from .._io.population import read_numeric
from ._inputs import check_roles
from ._later import LaterStep
from ._settings import Rng, params_of, pick, seed_from


@documented(
    gene_sets="Further sets to run the GOI against, by name, such as housekeeping genes.",
    n_sets="The number of matched random sets to draw. A set that is drawn twice counts once.",
    pool_size="Each partner's stand-in is drawn from this many genes nearest to it in mean and detection.",
    alpha="A real relation's empirical p is at most this.",
    min_de="A real relation keeps at least this DE after the adjustment for depth.",
    depth_key='The column of `.obs` with each cell\'s depth. By default `"total_counts"` if it is there, or else the\n'
    "number of detected genes.",
)
def controls(
    adata: AnnData,
    gene_sets: Mapping[str, Sequence[str]] | None = None,
    *,
    n_sets: int = ControlSettings.n_sets,
    pool_size: int = ControlSettings.pool_size,
    alpha: float = ControlSettings.alpha,
    min_de: float = ControlSettings.min_de,
    depth_key: str | None = None,
    rng: Rng = 0,
    key: str = "cepip",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Ask whether the GOI explains its partners better than genes like them, or than depth does. Needs :func:`fit`.

    Reads the log-normalised values that the fit read. The relation counts as real if its DE exceeds that of the
    matched sets and survives an adjustment for log depth (a cubic). Partners that a screen picked in these same
    cells have a head start over random sets.

    Returns
    -------
    `None`, or the copy. Sets the table `controls` in `.uns[key]`, and `controls_pval`, `controls_median_de`,
    `controls_de_depth_adjusted`, `controls_real` and `controls_verdict` in its summary.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.controls(adata, {"housekeeping": ["HK1", "HK2", "HK3"]}, n_sets=19)
    >>> cepip.get.summary(adata)["controls_verdict"][0]
    'the relation is stronger than with matched genes, and remains after adjusting for depth'
    """
    later = LaterStep("controls", dict(locals()), ("partners",))
    later.read_covariates()
    expression, goi = later.expression(), later.stored.params["goi"]
    if not isinstance(gene_sets, Mapping | None):
        raise InputError('`gene_sets` maps names to genes, as in `{"housekeeping": ["ACTB", "B2M"]}`.')
    named = {}
    for name, genes in (gene_sets or {}).items():
        check_roles(goi, members := as_names(genes, "gene_sets"), "gene_sets")
        named[str(name)] = expression.locate(members, "gene_sets", allow_obs=False)
    if depth_key is None and "total_counts" in adata.obs.columns:
        depth_key = "total_counts"
    settings, fit = pick(ControlSettings, later.arguments), pick(FitStep, later.stored.params)
    check = _Check(expression, fit, goi, named, depth_key, settings, seed_from(rng))
    outputs = {
        subset: {
            "controls": check(run, later.stored.rows[subset])
            if run.status["fit"] == OK
            else Output(status=run.status["fit"])
        }
        for subset, run in later.runs.items()
    }
    return later.store(outputs, params_of(settings) | {"depth_key": depth_key, "seed": check.seed})


@dataclass(frozen=True)
class _Check:
    expression: Expression
    fit: FitStep
    goi: str
    named: dict[str, Ints]
    depth_key: str | None
    settings: ControlSettings
    seed: int

    def __call__(self, run: Run, cells: Ints) -> Output:
        warnings: tuple[Warning, ...] = ()
        try:
            matched = list(self._match(run, cells))
        except AnalysisError as error:
            matched, warnings = [], (CepipWarning(f"There are no matched controls: {error}."),)
        sets, small = [*self.named.values(), *matched], run.restart()
        de: list[float] = []
        means: list[float] = []
        for composites in set_means(self.expression.matrix.take_cells(cells), sets) if sets else ():
            de += map_analyses(partial(_de, self.fit, small), list(composites), self.expression.n_threads, "Controls")
            means += composites.mean(axis=1).tolist()
        names = [*self.named, *(f"matched {number + 1}" for number in range(len(matched)))]
        table = {
            "set": np.array(["partners", *names], object),
            "kind": np.repeat(["partners", "named", "matched"], [1, len(self.named), len(matched)]),
            "de": np.array([run.summary["de"], *de]),
            "mean_expression": np.array([abs(run.cells["y"].mean()), *means]),
            "genes": np.array(
                [
                    ", ".join(genes)
                    for genes in (run.tables["partners"]["partner"], *(self.expression.names[at] for at in sets))
                ],
                object,
            ),
        }
        adjusted = self._adjusted_de(run, np.log1p(self._depth(cells)))
        null = table["de"][(table["kind"] == "matched") & ~np.isnan(table["de"])]
        return Output({}, judge(run.summary["de"], null, adjusted, self.settings), {"controls": table}, OK, warnings)

    def _match(self, run: Run, cells: Ints) -> Ints:
        partners = self.expression.locate(list(run.tables["partners"]["partner"]), "partners")
        if np.any(partners == IN_OBS):
            raise AnalysisError("the composite is not made of genes alone")
        totals = gene_totals(self.expression.matrix.take_cells(cells))
        self.expression.check(totals.scale, allow_scaled=True)
        if totals.scale.kind == SCALED:
            raise AnalysisError("scaled values do not show how much a gene is expressed")
        return matched_sets(
            totals, cells.size, partners, self.expression.locate([self.goi], "goi"), self.settings, self.seed
        )

    def _adjusted_de(self, run: Run, log_depth: Floats) -> float:
        # Log values level off where counts run out, so a straight line in log depth would leave some of it behind.
        powers = np.vander(log_depth - log_depth.mean(), min(4, np.unique(log_depth).size), increasing=True)[:, 1:]
        covariates = np.column_stack([run.cells.get("covariates", powers[:, :0]), powers])
        terms = [*run.terms, *(f"log depth^{power + 1}" for power in range(powers.shape[1]))]
        again = Run(run.restart().cells | {"covariates": covariates}, terms=terms)
        de = _de(self.fit, again, again.cells["y"], n_threads=1)
        # That fit fails only if log depth is among the covariates already.
        return run.summary["de"] if np.isnan(de) else de

    def _depth(self, cells: Ints) -> Floats:
        if self.depth_key is not None:
            depth = read_numeric(self.expression.adata, self.depth_key, cells, "depth_key")
        else:
            _, depth, scale = cell_totals(self.expression.matrix.take_cells(cells))
            if scale.kind == SCALED:
                raise InputError("Scaled values do not show the cells' depth. Name its `.obs` column as `depth_key`.")
        if depth.min() < 0:
            raise InputError(f"`depth_key={self.depth_key!r}` has negative values. Name the cells' total counts.")
        return depth


def _de(fit: FitStep, run: Run, y: Floats, *, n_threads: int) -> float:
    try:
        return fit.main(run, y)[0].de
    except AnalysisError:
        return np.nan
