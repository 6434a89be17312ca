"""Control gene sets and the adjustment for depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.controls import ControlSettings, depth_terms, judge, matched_sets, set_means, share_explained
from .._core.errors import AnalysisError, CepipWarning, InputError
from .._core.matrix import Matrix
from .._core.parallel import map_analyses
from .._core.scale import SCALED
from .._core.steps.fit import FitStep
from .._core.steps.run import OK, Output, Run
from .._core.totals import cell_totals, gene_totals
from .._docs import documented
from .._io import slots
from .._io.expression import IN_OBS, Expression
from .._io.frames import as_names
from .._io.population import categories, read_numeric
from .._io.stored import result_keys
from ._inputs import check_roles
from ._later import LaterStep, for_each_subset
from ._settings import Rng, params_of, pick, seed_from


@documented(
    gene_sets="Further sets to run the GOI against, by name, such as housekeeping genes.",
    layer="Where the values that the fit read are now, if they have been moved.",
    n_sets="The number of distinct matched random sets.",
    pool_size="Each partner's stand-in is drawn from this many genes nearest to it in mean and detection.",
    alpha="A real relation's empirical p is at most this.",
    min_de="A real relation keeps at least this DE after the adjustment for depth.",
    depth_key='The column of `.obs` with each cell\'s depth. By default `"total_counts"` if it varies, or else the\n'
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
    layer: str | None = None,
    use_raw: bool | None = None,
    check_values: bool | None = None,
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
    `controls_de_depth_adjusted`, `controls_real` and `controls_verdict` in its summary. Beside them,
    `controls_grouping` names the categorical `.obs` column that the composite follows most, such as the cell type,
    and `controls_grouping_share` says how much of its variance that explains.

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
    depth_key = _depth_column(adata, depth_key, later.stored.positions())
    settings, fit = pick(ControlSettings, later.arguments), pick(FitStep, later.stored.params)
    ours = [slots.obs_name(result, name) for result in result_keys(adata, slots.FIT) for name in slots.OBS_COLUMNS]
    groupings = categories(adata, {*ours, later.stored.params["donor_key"]})
    check = _Check(expression, fit, goi, named, groupings, depth_key, settings, seed_from(rng))
    if later.source_has_changed(expression):
        raise InputError(
            f"The values in {expression.slot} are not those that the fit read. Name their `layer`, or rerun the fit."
        )
    outputs = for_each_subset(
        "controls", later.runs, lambda subset: check(later.runs[subset], later.stored.rows[subset])
    )
    return later.store(outputs, params_of(settings) | {"depth_key": depth_key, "seed": check.seed})


@dataclass(frozen=True)
class _Check:
    expression: Expression
    fit: FitStep
    goi: str
    named: dict[str, Ints]
    groupings: dict[str, Ints]
    depth_key: str | None
    settings: ControlSettings
    seed: int

    def __call__(self, run: Run, cells: Ints) -> Output:
        if run.status["fit"] != OK:
            raise AnalysisError(run.status["fit"])
        matrix = self.expression.matrix.for_passes(cells)
        warnings: tuple[Warning, ...] = ()
        try:
            matched = list(self._match(run, matrix))
        except AnalysisError as error:
            matched, warnings = [], (CepipWarning(f"There are no matched controls: {error}."),)
        sets, small = [*self.named.values(), *matched], run.restart()
        de: list[float] = []
        means: list[float] = []
        for composites in set_means(matrix, sets) if sets else ():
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
                    for genes in (run.tables["partners"]["partner"], *(self.expression.labels[at] for at in sets))
                ],
                object,
            ),
        }
        adjusted = self._adjusted_de(run, self._depth(matrix, cells))
        null = table["de"][(table["kind"] == "matched") & ~np.isnan(table["de"])]
        summary = judge(run.summary["de"], null, adjusted, self.settings)
        if shares := {name: share_explained(run.cells["y"], codes[cells]) for name, codes in self.groupings.items()}:
            closest = max(shares, key=shares.__getitem__)
            summary |= {"controls_grouping": closest, "controls_grouping_share": shares[closest]}
        return Output({}, summary, {"controls": table}, OK, warnings)

    def _match(self, run: Run, matrix: Matrix) -> Ints:
        partners = self.expression.locate(list(run.tables["partners"]["partner"]), "partners")
        if np.any(partners == IN_OBS):
            raise AnalysisError("the composite is not made of genes alone")
        totals = gene_totals(matrix)
        self.expression.check(totals.scale, allow_scaled=True)
        if totals.scale.kind == SCALED:
            raise AnalysisError("scaled values do not show how much a gene is expressed")
        return matched_sets(
            totals, matrix.shape[0], partners, self.expression.locate([self.goi], "goi"), self.settings, self.seed
        )

    def _adjusted_de(self, run: Run, depth: Floats) -> float:
        covariates = run.cells.get("covariates", np.empty((depth.size, 0)))
        powers = depth_terms(depth, covariates)
        terms = [*run.terms, *(f"log depth {number + 1}" for number in range(powers.shape[1]))]
        again = Run(run.restart().cells | {"covariates": np.column_stack([covariates, powers])}, terms=terms)
        return _de(self.fit, again, again.cells["y"], n_threads=1)

    def _depth(self, matrix: Matrix, cells: Ints) -> Floats:
        if self.depth_key is not None:
            return read_numeric(self.expression.adata, self.depth_key, cells, "depth_key")
        _, detected, scale = cell_totals(matrix)
        if scale.kind == SCALED:
            raise InputError("Scaled values do not show the cells' depth. Name its `.obs` column as `depth_key`.")
        return detected


def _depth_column(adata: AnnData, depth_key: str | None, cells: Ints) -> str | None:
    """Return the column of depths. Totals that were taken after normalising are all alike, and are not one."""
    if depth_key is None and "total_counts" not in adata.obs.columns:
        return None
    depth = read_numeric(adata, depth_key or "total_counts", cells, "depth_key")
    if not depth.size or (depth.min() >= 0 and depth.std() > 1e-3 * depth.mean()):
        return depth_key or "total_counts"
    if depth_key is not None:
        raise InputError(f"`depth_key={depth_key!r}` is constant, or negative. Name the totals of the raw counts.")
    return None


def _de(fit: FitStep, run: Run, y: Floats, *, n_threads: int) -> float:
    try:
        return fit.main(run, y)[0].de
    except AnalysisError:
        return np.nan
