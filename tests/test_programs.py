"""Programs: their network, what is found, and what follows from it."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import cepip
from cepip._core.blocks import matrix
from cepip._core.partners.adjusted import Adjusted, Nuisance
from cepip._core.programs import network
from cepip._core.programs.heldout import halves
from cepip._pipeline import programs as pipeline
from cepip._read import slabs

from support import assert_same_table, needs_shared, quietly, read_real, refused, reloaded, shallow_cohort

FIRST, SECOND, THIRD = ([f"g{i}" for i in range(start, start + 12)] for start in (0, 12, 24))


def cohort(log_activities=None, members=(FIRST, SECOND), seed=0, n_cells=2000, n_genes=150, between=0.0):
    """Genes whose means differ between donors, at very unequal depths, and that follow the given activities.

    `between` is how far the donors differ in the genes of `THIRD` all together.
    """
    rng = np.random.default_rng(seed)
    donor, depth = rng.integers(12, size=n_cells), np.round(rng.lognormal(7, 0.6, n_cells))
    var = pd.DataFrame(index=[f"g{i}" for i in range(n_genes)])
    means = depth[:, None] * rng.lognormal(-6.7, 0.5, n_genes) * rng.lognormal(0, 0.4, (12, n_genes))[donor]
    logs = rng.normal(size=(n_cells, len(members))) if log_activities is None else log_activities(rng, n_cells)
    for genes, values in zip(members, logs.T, strict=True):
        means[:, var.index.isin(genes)] *= np.exp(0.7 * values)[:, None]
    means[:, var.index.isin(THIRD)] *= np.exp(np.linspace(-between, between, 12))[donor, None]
    obs = pd.DataFrame({"donor": pd.Categorical(donor), "total_counts": depth, "truth": logs[:, 0] if members else 0})
    values = sparse.csr_matrix(np.log1p(rng.poisson(means) / depth[:, None] * 1e4))
    return ad.AnnData(values, obs.rename(index=str), var)


def found(adata, subset=None, **options):
    cepip.tl.programs(adata, **{"donor_key": "donor"} | options)
    return {frozenset(rows["gene"]) for _, rows in cepip.get.programs(adata, subset=subset).groupby("program")}


def test_the_network_is_the_screens_statistic(monkeypatch):
    monkeypatch.setattr(network, "_CELLS_PER_BLOCK", 150)
    adata = shallow_cohort(n_genes=70)
    nuisance = Nuisance.of(adata.obs["donor"].cat.codes.to_numpy(int), adata.obs["total_counts"].to_numpy())
    adjusted, parts = Adjusted.of(slabs.open_matrix(adata.X), nuisance), halves(nuisance.donors)
    whole, (half, _) = network.correlate_all(adjusted, parts, 2)
    residuals, others = nuisance.residuals(adata.X.toarray()), ~np.eye(70, dtype=bool)
    for mine, expected in zip((whole.r, whole.z), adjusted.test(residuals), strict=True):
        assert_allclose(mine[others], expected[others], atol=1e-4)
    assert_allclose(half.r[others], np.corrcoef(residuals[parts[0]].T)[others], atol=1e-3)
    assert set(nuisance.donors[parts[0]]).isdisjoint(nuisance.donors[parts[1]])


@pytest.mark.parametrize("seed", range(8))
def test_donors_and_depth_make_no_program(seed):
    adata = cohort(members=(), seed=seed, n_cells=[200, 4000][seed % 2], between=1.5)
    assert any(genes >= set(THIRD[:6]) for genes in found(adata, donor_key=None))
    assert found(adata) == set()
    assert cepip.get.summary(adata, key="cepip_programs")[["status", "n_programs"]].iloc[0].tolist() == ["ok", 0]
    assert cepip.get.programs(adata, as_net=True).empty


TRUTHS = {
    "independent": (None, [FIRST, SECOND, THIRD[:6]]),
    "correlated": (lambda rng, n: rng.multivariate_normal([0] * 3, 0.5 + 0.5 * np.eye(3), n), [FIRST, SECOND, THIRD]),
    "opposed": (lambda rng, n: rng.normal(size=(n, 1)) * [1, -1], [FIRST, SECOND]),
    "overlapping": (None, [FIRST + THIRD[:4], SECOND + THIRD[:4]]),
    "rare": (lambda rng, n: 2.0 * (rng.integers(10, size=(n, 1)) == [0, 1]), [FIRST, SECOND]),
}


@pytest.mark.parametrize("name", TRUTHS)
def test_planted_programs_are_found_whole(name):
    adata = cohort(*TRUTHS[name])
    assert found(adata) == set(map(frozenset, TRUTHS[name][1]))
    assert (cepip.get.program_summary(adata)["pval_heldout"] < 1e-3).all()


def test_a_program_of_one_donor_does_not_hold_in_the_others():
    adata, everywhere = cohort(members=()), cohort(lambda rng, n: 2 * rng.normal(size=(n, 1)), [FIRST])
    adata.X = adata.X.toarray()
    adata.X[adata.obs["donor"] == 3] = everywhere.X[(adata.obs["donor"] == 3).to_numpy()].toarray()
    assert found(adata) == {frozenset(FIRST)}
    assert cepip.get.program_summary(adata)["pval_heldout"][0] > 0.05


def test_a_program_of_one_half_of_the_donors_does_not_hold_in_the_other():
    adata, everywhere = cohort(members=()), cohort(members=[FIRST])
    adata.X, half = adata.X.toarray(), halves(adata.obs["donor"].to_numpy(int))[0]
    adata.X[half] = everywhere.X[half].toarray()
    assert found(adata) == {frozenset(FIRST)}
    assert cepip.get.program_summary(adata)["pval_heldout"][0] > 0.01


def test_the_hub_is_the_most_central_gene_that_is_detected_well_enough():
    adata = cohort(members=[FIRST, FIRST[:6]], log_activities=lambda rng, n: rng.normal(size=(n, 1)) * [0.5, 1.5])
    found(adata)
    genes = cepip.get.programs(adata)
    detected = (adata[:, genes["gene"]].X > 0).mean(axis=0).A1
    assert np.argmax(detected) != 0
    assert genes["is_hub"].tolist() == [True] + [False] * (len(genes) - 1)


def test_a_program_is_not_said_to_follow_what_it_was_adjusted_for():
    adata = cohort(members=[THIRD], between=3)
    adata.obs["truth"] += np.random.default_rng(1).normal(size=adata.n_obs)
    found(adata)
    assert cepip.get.program_summary(adata)["follows"].tolist() == ["truth"]


def test_the_order_of_genes_and_the_threads_change_nothing():
    adata = cohort()
    shuffled = adata[:, np.random.default_rng(0).permutation(adata.n_vars)].copy()
    found(adata, n_genes=100)
    found(shuffled, n_genes=100, n_jobs=2)
    for getter in (cepip.get.programs, cepip.get.program_summary):
        assert_same_table(getter(shuffled), getter(adata), rtol=1e-6)


def test_scores_and_tables(tmp_path):
    adata = cohort()
    adata.var_names = adata.var_names.str.replace("g", "g/")
    cepip.tl.programs(adata, donor_key="donor", max_cells=1500)
    adata = reloaded(adata, tmp_path)
    genes, table = cepip.get.programs(adata), cepip.get.program_summary(adata).set_index("program")
    assert genes.query("is_hub")["gene"].tolist() == table.index.tolist()
    for hub, rows in genes.groupby("program"):
        expected = np.average(adata[:, rows["gene"]].X.toarray(), axis=1, weights=rows["weight"])
        assert_allclose(adata.obsm["cepip_programs"][hub.replace("/", "_")], expected, rtol=1e-5)
        by_donor = pd.Series(expected).groupby(adata.obs["donor"].to_numpy()).agg(["mean", "sem", "size"])
        stored = cepip.get.table(adata, "donor_scores").query("program == @hub")
        assert_allclose(stored[["mean", "se", "n_cells"]], by_donor, rtol=1e-5)
        assert (table.loc[hub, "follows"] == "truth") == ("g/0" in set(rows["gene"]))
        assert cepip.get.partners(adata, hub, key="cepip_programs") == [gene for gene in rows["gene"] if gene != hub]


def test_each_level_gets_its_own_programs_in_as_many_passes(monkeypatch):
    adata = ad.concat([cohort(members=[FIRST]), cohort(members=[SECOND], seed=1)], label="type", index_unique="-")
    adata.obs["type"] = np.where(np.arange(adata.n_obs) < 20, "few", adata.obs["type"])
    monkeypatch.setattr(matrix, "SLAB_ENTRIES", 10_000)
    loads, load = [], slabs._load_compressed
    monkeypatch.setattr(slabs, "_load_compressed", lambda *arguments: loads.append(1) or load(*arguments))
    alone = cepip.tl.programs(adata, donor_key="donor", mask_obs=adata.obs["type"] == "1", copy=True)
    loads.clear()
    cepip.tl.programs(adata, donor_key="donor")
    n_loads = len(loads)
    with pytest.warns(cepip.CepipWarning, match="'few'.*takes 50 cells"):
        assert found(adata, "0", groupby="type") == {frozenset(FIRST)}
    assert len(loads) <= 2 * n_loads
    assert_same_table(cepip.get.programs(adata, subset=1), cepip.get.programs(alone), ignore=["subset"])
    assert adata.obsm["cepip_programs"].notna().sum().tolist() == [1980, 2000]
    assert cepip.get.programs(adata, as_net=True)["source"].str.match("[01]: g").all()
    together = cepip.get.programs(adata)
    monkeypatch.setattr(pipeline, "_HELD_ENTRIES", 1)
    with quietly():
        found(adata, "0", groupby="type")
    assert_same_table(cepip.get.programs(adata), together)


def test_a_scan_analyses_each_hub():
    adata = cohort()
    found(adata)
    cepip.tl.scan(adata, screen_key="cepip_programs")
    rows = cepip.get.scan(adata)
    assert rows["goi"].tolist() == cepip.get.program_summary(adata)["program"].tolist()
    cepip.tl.fit(adata, hub := rows["goi"][1], cepip.get.partners(adata, hub, key="cepip_programs"), donor_key="donor")
    assert rows["de"][1] == pytest.approx(cepip.get.summary(adata)["de"][0])
    adata.X = adata.X[::-1]
    with refused(adata, "not those that the screen read"):
        cepip.tl.scan(adata, screen_key="cepip_programs")


def test_the_users_obsm_is_not_replaced():
    adata = cohort(n_cells=100)
    adata.obsm["mine"] = np.ones((100, 2))
    with refused(adata, "obsm.*would be replaced"):
        cepip.tl.programs(adata, key_added="mine")
    with refused(adata[:30].copy(), "takes 50 cells"):
        cepip.tl.programs(adata[:30].copy())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_plots_and_the_report(tmp_path):
    import scanpy as sc

    adata = cohort()
    found(adata)
    table, scores = cepip.get.program_summary(adata), adata.obsm["cepip_programs"]
    heatmap, _, donors = cepip.pl.programs(adata, hub := table["program"][1], show=False).axes
    assert np.nanmean(heatmap.images[0].get_array()[12:, 12:]) == pytest.approx(table["mean_r"][1])
    means = scores[hub].groupby(adata.obs["donor"], observed=True).mean()
    assert_allclose(donors.collections[1].get_offsets()[:, 0], np.sort(means), rtol=1e-5)
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    ax = sc.pl.umap(cepip.get.program_scores(adata), color=hub, show=False)
    assert_allclose(np.sort(ax.collections[0].get_array()), np.sort(scores[hub]))
    assert "2 programs were found" in cepip.save(adata, tmp_path, dpi=20).read_text("utf-8")
    assert (tmp_path / "29_programs.png").is_file()


@needs_shared
@pytest.mark.parametrize(
    ("name", "cell_type", "expected"),
    [
        ("velmeshev", "AST-FB", ["GFAP DPP10 TNC", "SLC1A2 SLC1A3 GPC5"]),
        ("velmeshev", "Microglia", ["MT-CO3 MT-CO2 MT-ND4 MT-ND3 MT-ATP6 MT-CO1 MT-ND1 MT-CYB MT-ND2"]),
        ("onek1k", "monoc", ["HLA-DRA CD74 HLA-DPA1", "S100A9 S100A12 LYZ VCAN", "ISG15 LY6E IFITM3 MX1"]),
    ],
)
def test_known_programs_come_out_apart(name, cell_type, expected):
    adata = read_real(name)
    programs = found(adata, mask_obs=adata.obs["cell_type"] == cell_type)
    for genes in expected:
        (program,) = (program for program in programs if program >= set(genes.split()))
        assert not any(set(other.split()) & program for other in expected if other != genes)
