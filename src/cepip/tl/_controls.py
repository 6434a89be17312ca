"""Control gene sets and the adjustment for depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.blocks.matrix import Matrix
from .._core.blocks.scale import SCALED
from .._core.blocks.totals import gene_totals
from .._core.errors import AnalysisError, CepipWarning, InputError
from .._core.parallel import map_analyses
from .._core.partners.adjusted import Adjusted, Nuisance
from .._core.steps.fit import FitStep
from .._core.steps.run import OK, Output, Run
from .._core.trust.choosing import Choice, cells_to_shuffle, null_of_choosing
from .._core.trust.controls import ControlSettings, closest_grouping, depth_terms, empirical_p, matched_sets, set_means
from .._core.trust.verdict import judge
from .._docs import LOG_DEPTH, documented
from .._read.depth import read_depth
from .._read.expression import IN_OBS, Expression
from .._read.frames import as_names
from .._read.population import categories
from .._store import slots
from .._store.stored import result_keys
from ._inputs import CellChoice, check_roles
from ._later import LaterStep, for_each_subset
from ._settings import Rng, params_of, pick, seed_from


@documented(
    gene_sets="Further sets to run the GOI against, by name, such as housekeeping genes.",
    layer="Where the values that the fit read are now, if they have been moved.",
    n_sets="The number of distinct matched random sets.",
    pool_size="Each partner's stand-in is drawn from this many genes nearest to it in mean and detection.",
    n_shuffles="How often the GOI is shuffled, for the null of choosing.",
    alpha="A real relation's two empirical p-values are at most this.",
    min_de="A real relation keeps at least this DE after the adjustment for depth.",
    depth_key=f"{LOG_DEPTH} If the fit had a `depth_key`, that is the default.",
)
def controls(
    adata: AnnData,
    gene_sets: Mapping[str, Sequence[str]] | None = None,
    *,
    n_sets: int = ControlSettings.n_sets,
    n_shuffles: int = ControlSettings.n_shuffles,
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
    """Ask whether the GOI explains its partners better than chance, like genes or depth do. Needs :func:`fit`.

    Reads the log-normalised values that the fit read. The relation counts as real if it passes three checks:

    - Its DE exceeds that of random sets of genes that are as abundant as the partners.
    - Within donors and at equal depth, the partners rise with the GOI more than the best genes of the whole matrix
      do with a shuffled GOI. This allows for partners that were chosen in these same cells, by any screen.
    - Some DE is left after an adjustment for log depth (a cubic).

    Returns
    -------
    `None`, or the copy. Sets the tables `controls` and `shuffles` in `.uns[key]`, and in its summary:

    - `controls_real`, with the reason as `controls_finding`, and in words as `verdict` and `controls_verdict`.
    - `controls_pval` and `controls_median_de`, of the matched sets; `controls_de_depth_adjusted`.
    - `controls_choice_pval`, `controls_effect` and `controls_chance_effect`, of the shuffles.
    - `controls_grouping`, the `.obs` column of labels that the composite follows most, such as the cell type or the
      donor, and `controls_grouping_share`, how much of its variance that explains.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.controls(adata, {"housekeeping": ["HK1", "HK2", "HK3"]}, n_sets=19)
    >>> cepip.get.summary(adata)["controls_finding"][0]
    'real'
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
    depth_key = depth_key or later.stored.params.get("depth_key")
    settings, fit = pick(ControlSettings, later.arguments), pick(FitStep, later.stored.params)
    ours = [slots.obs_name(result, name) for result in result_keys(adata, slots.FIT) for name in slots.OBS_COLUMNS]
    sign, donor_key = pick(CellChoice, later.stored.params).sign, later.stored.params["donor_key"]
    check = _Check(expression, fit, goi, sign, named, ours, donor_key, depth_key, settings, seed_from(rng))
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
    sign: int
    named: dict[str, Ints]
    own_columns: list[str]
    donor_key: str | None
    depth_key: str | None
    settings: ControlSettings
    seed: int

    def __call__(self, run: Run, cells: Ints) -> Output:
        if run.status["fit"] != OK:
            raise AnalysisError(run.status["fit"])
        matrix = self.expression.matrix.for_passes(cells)
        warnings: tuple[Warning, ...] = ()
        depth = read_depth(self.expression, matrix, cells, self.depth_key, allow_scaled=True)
        choice = Choice(np.nan, np.empty(0))
        try:
            partners = self.expression.locate(list(run.tables["partners"]["partner"]), "partners")
            matched = list(self._match(partners, matrix))
            choice = self._choose(run, partners, matrix, depth)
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
        adjusted = self._adjusted_de(run, depth)
        null = table["de"][(table["kind"] == "matched") & ~np.isnan(table["de"])]
        p, settings = empirical_p(run.summary["de"], null), self.settings
        finding = judge(
            de=run.summary["de"],
            de_adjusted=adjusted,
            matched_p=p,
            choice_p=choice.p,
            alpha=settings.alpha,
            min_de=settings.min_de,
        )
        summary = {
            "controls_pval": p,
            "controls_median_de": np.median(null) if null.size else np.nan,
            "controls_de_depth_adjusted": adjusted,
            "controls_choice_pval": choice.p,
            "controls_effect": choice.partners,
            "controls_chance_effect": np.median(choice.chance) if choice.chance.size else np.nan,
            "controls_real": finding == "real",
            "controls_finding": finding,
        }
        groupings = categories(self.expression.adata, self.own_columns, cells)
        if self.donor_key is not None:
            groupings[self.donor_key] = run.donors.codes
        if groupings:
            closest, share = closest_grouping(run.cells["y"], groupings)
            summary |= {"controls_grouping": closest, "controls_grouping_share": share}
        shuffles = {"shuffle": np.arange(choice.chance.size), "effect": choice.chance}
        return Output({}, summary, {"controls": table, "shuffles": shuffles}, OK, warnings)

    def _match(self, partners: Ints, matrix: Matrix) -> Ints:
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

    def _choose(self, run: Run, partners: Ints, matrix: Matrix, depth: Floats) -> Choice:
        at, covariates = cells_to_shuffle(depth.size, self.seed), run.cells.get("covariates")
        nuisance = Nuisance.of(run.donors.codes[at], depth[at], None if covariates is None else covariates[at])
        return null_of_choosing(
            Adjusted.of(matrix.for_passes(at), nuisance),
            run.cells["x"][at],
            goi=self.expression.locate([self.goi], "goi")[0],
            partners=partners,
            sign=self.sign,
            n_shuffles=self.settings.n_shuffles,
            seed=self.seed,
        )


def _de(fit: FitStep, run: Run, y: Floats, *, n_threads: int) -> float:
    try:
        return fit.main(run, y)[0].de
    except AnalysisError:
        return np.nan
