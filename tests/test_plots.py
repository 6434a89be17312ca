"""What the plots draw."""

import inspect
from io import BytesIO
from itertools import pairwise

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy.stats import pearsonr

import cepip
from cepip._draw import spots

from support import PARTNERS, quietly, refused, reloaded

OTHER_KINDS = {"programs", "screen", "scan", "cscore", "diff_cscore"}


def run_everything(adata, goi="GOI", partners=None, **options):
    with quietly():
        cepip.tl.cepip(adata, goi, partners, donor_key="donor", **options)
        cepip.tl.class_tests(adata, max_permuted_cells=0)
        for tool in (cepip.tl.donor_shares, cepip.tl.deg, cepip.tl.bend):
            tool(adata)
        cepip.tl.associate(adata, ["cognition", "pathology"])
        cepip.tl.compare(adata, "diagnosis", counts_layer="counts")
        cepip.tl.stability(adata, n_resamples=5)
        cepip.tl.controls(adata, n_sets=19)
    return adata


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    adata = run_everything(cepip.datasets.toy())
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    cepip.tl.programs(adata, donor_key="donor")
    cepip.tl.screen(adata)
    cepip.tl.scan(adata, cmrf=False)
    cepip.tl.cscore(adata, n_genes=30, layer="counts", depth_key="total_counts")
    cepip.tl.cscore(adata, n_genes=20, layer="counts", depth_key="total_counts", covariates="sex", key_added="adjusted")
    cepip.tl.diff_cscore(adata, "sex", donor_key="donor", genes=PARTNERS, layer="counts", depth_key="total_counts")
    return reloaded(adata, tmp_path_factory.mktemp("plots"))


@pytest.fixture(autouse=True)
def _tidy():
    style = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == style


def points(ax):
    """The scatter layers by label, whose counts must be those drawn."""
    drawn = {}
    for layer in ax.collections:
        if not layer.get_label().startswith("_") and layer.get_label().endswith(")"):
            label, _, count = layer.get_label().rpartition(" (")
            drawn[label] = np.asarray(layer.get_offsets())
            assert len(drawn[label]) == int(count[:-1].replace(",", ""))
    return drawn


def line(ax, label):
    return next(drawn for drawn in ax.lines if drawn.get_label() == label).get_xydata()


def text(drawn):
    return " ".join(item.get_text() for item in drawn.figure.findobj(Text)).replace("\n", " ")


@pytest.mark.parametrize("name", cepip.pl.__all__)
def test_every_plot_fits_its_figure_and_works_on_a_subset(full, name):
    figure = getattr(cepip.pl, name)(full, show=False).figure
    figure.draw_without_rendering()
    box = figure.get_tightbbox()
    assert min(box.x0, box.y0, figure.get_figwidth() - box.x1, figure.get_figheight() - box.y1) > -0.02
    assert "Nothing to draw" not in text(figure)
    part = full[full.obs["cepip_group"] == "PostIP"]
    assert "Nothing to draw" not in text(getattr(cepip.pl, name)(part, show=False))


def test_fit(full):
    ax, cells, summary = cepip.pl.fit(full, show=False), cepip.get.cells(full), cepip.get.summary(full).iloc[0]
    drawn = points(ax)
    assert_allclose(drawn["Post-IP TREP"], cells.query("trep and ip_side == 'Post-IP'")[["x", "y"]])
    assert sum(map(len, drawn.values())) == len(cells)
    assert_allclose(np.interp(cells["x"], *line(ax, "Curve").T), cells["fitted"], atol=1e-3)
    assert line(ax, "IP")[0, 0] == summary["ip_x"]
    assert_allclose(points(cepip.pl.fit(full, color="sex", show=False))["F"], cells[full.obs["sex"] == "F"][["x", "y"]])
    assert "500 cells at hand" in text(cepip.pl.fit(full[:500], show=False))
    assert (ax.get_xlabel(), ax.get_ylabel()[:11]) == ("GOI", "mean of MOD")


def test_residual_and_prss(full):
    ax, cells = cepip.pl.residual(full, show=False), cepip.get.cells(full).query("top_ep")
    assert_allclose(points(ax)["Top-EP cells"][:, 1], cells["y"] - cells["fitted"])
    assert np.interp(line(ax, "IP")[0, 0], *line(ax, "R(x)").T) == pytest.approx(0, abs=1e-3)
    assert_allclose(cepip.pl.prss(full, show=False).lines[0].get_xydata(), cepip.get.prss(full)[["k", "prss"]])


def test_classes(full):
    cells, summary = cepip.get.cells(full), cepip.get.summary(full).iloc[0]
    core = cells.query("group_orig == 'Pre-IP non-TREP'")
    assert_allclose(points(cepip.pl.pitcher(full, show=False))["Pre-IP non-TREP"], core[["s_score", "k_score"]])
    ax = cepip.pl.copula(full, show=False)
    assert_allclose(points(ax)["Pre-IP non-TREP"], core[["u", "v"]])
    assert_allclose(
        np.interp(cells["u"], *line(ax, "Adaptive band").T), cells["spine"] - cells["delta_adapt"], atol=1e-3
    )
    gated = points(cepip.pl.band(full, panel="H", show=False))
    assert_allclose(gated["Recovered"], cells.query("cell_class == 'Recovered'")[["u", "v"]])
    assert len(gated["Removed"]) == summary["n_removed"]
    assert sum(map(len, points(cepip.pl.module(full, show=False)).values())) == len(cells)
    counts = cepip.pl.validate(full, panel="B", show=False).images[0].get_array()
    assert np.trace(counts) / counts.sum() == summary["validate_agreement"]


def test_gate(full):
    cells = cepip.get.cells(full)
    for iteration, pool in (("last", cells.query("in_module")), ("first", cells.query("pass_stage1"))):
        bars = cepip.pl.rskfcv(full, iteration=iteration, panel="A", show=False).containers[1]
        assert sum(bars.datavalues) == len(pool)
        strata = list(points(cepip.pl.rskfcv(full, iteration=iteration, panel="B", show=False)).values())
        assert_allclose(sorted(np.concatenate(strata).tolist()), pool[["u", "v"]].sort_values(["u", "v"]))
        assert all(lower[:, 0].max() < upper[:, 0].min() for lower, upper in pairwise(strata))
    assert len(cepip.pl.rskfcv(full, show=False).axes) == 11


def test_donors_and_genes(full):
    shares, tested = cepip.get.donor_shares(full), cepip.get.associate(full)
    assert_allclose(cepip.pl.donor(full, show=False).containers[0].datavalues, np.sort(shares["pct_PostIP"]))
    assert "control = 0" in text(cepip.pl.donor(full, "diagnosis", show=False))
    assert points(cepip.pl.associate(full, show=False))["FDR < 0.05"][0].tolist() == [tested["beta_std"][0], 0]
    up = cepip.get.deg(full).query("contrast == 'NMPost_vs_NMPre' and significant and log2fc > 0")
    assert_allclose(points(cepip.pl.deg(full, "NMPost_vs_NMPre", show=False))["Higher in NMPost"][:, 0], up["log2fc"])
    partners = cepip.get.screen(full).query("goi == 'GOI'")
    assert_allclose(points(cepip.pl.screen(full, "GOI", show=False))["Partners"], partners[["rs", "tau"]])


@pytest.mark.parametrize("outcome", ["cognition", "age"], ids=["stored by associate", "read from obs"])
def test_an_outcome_against_the_share(full, outcome):
    by_donor = full.obs.assign(share=100 * (full.obs["cepip_group"] == "PostIP")).groupby("donor", observed=True)
    expected = by_donor[["share", outcome]].mean()
    r, p = pearsonr(expected["share"], expected[outcome])
    ax = cepip.pl.donor(full, outcome, show=False)
    assert_allclose(ax.collections[0].get_offsets(), expected)
    assert f"{len(expected)} donors; unadjusted Pearson r = {r:.2f}, p = {p:.2g} " in text(ax)


def test_cscore(full):
    ax = cepip.pl.cscore(full, show=False)
    order = [label.get_text() for label in ax.get_xticklabels()]
    assert_allclose(ax.images[0].get_array(), cepip.get.cscore(full).loc[order, order])
    module = [place for place, gene in enumerate(order) if gene in PARTNERS]
    assert np.ptp(module) == len(module) - 1
    pairs = points(cepip.pl.cscore(full, key="adjusted", against="cscore", show=False))["Pairs"]
    assert_allclose(np.sort(pairs[:, 1]), np.sort(cepip.get.cscore_pairs(full, key="adjusted")["est"]))


def test_the_users_colours_and_axes(analysed):
    analysed.uns["cepip_group_colors"] = ["#111111", "#222222", "#333333", "#444444"]
    cepip.tl.validate(analysed)
    _, ax = plt.subplots()
    assert cepip.pl.fit(analysed[analysed.obs["cepip_group"] != "PreIP"], ax=ax, show=False) is ax
    assert [to_hex(layer.get_facecolor()) for layer in ax.collections[1:4]] == ["#222222", "#333333", "#444444"]
    with refused(analysed, "panel="):
        cepip.pl.band(analysed, ax=ax)
    assert cepip.pl.fit(analysed) is None


@pytest.mark.parametrize("name", sorted(set(cepip.pl.__all__) - {"fit", "prss", "overview"}))
def test_a_missing_step_names_the_function(toy, name):
    cepip.tl.fit(toy, "GOI", PARTNERS)
    with refused(toy, r"Run `cepip\.tl\.\w+` first"):
        getattr(cepip.pl, name)(toy)
    assert not plt.get_fignums()


def test_runs_that_stopped_show_why(toy):
    toy.obs["level"] = np.where(np.arange(toy.n_obs) < 3, "rare", "$a_b^$")
    toy.obsm["umap"] = np.zeros((toy.n_obs, 2))
    toy.var_names = ["$x_$", *toy.var_names[1:]]
    run_everything(toy, "$x_$", ["NEG1"], groupby="level")
    assert set(points(cepip.pl.fit(toy, subset="$a_b^$", show=False))) == {"TREP", "non-TREP"}
    with refused(toy, "Choose a `subset`"):
        cepip.pl.fit(toy)
    for name in sorted(set(cepip.pl.__all__) - OTHER_KINDS):
        plot = getattr(cepip.pl, name)
        options = {"panel": "A"} if "panel" in inspect.signature(plot).parameters else {}
        assert "3 cells" in text(plot(toy, subset="rare", show=False, **options))
        drawn = plot(toy, subset="$a_b^$", show=False, **options)
        drawn.figure.savefig(BytesIO(), dpi=20)
        assert name in {"prss", "pitcher", "controls", "bend"} or "falling" in text(drawn)
        plt.close("all")


def test_thinning_keeps_every_occupied_spot(full, monkeypatch):
    everything = points(cepip.pl.fit(full, show=False))["Pre-IP TREP"]
    monkeypatch.setattr(spots, "_THIN_FROM", 10)
    monkeypatch.setattr(spots, "_THIN_GRID", 20)
    thinned = cepip.pl.fit(full, show=False).collections[0].get_offsets()
    assert len(thinned) < len(everything) / 2
    assert (np.abs(everything[:, None] - thinned) / np.ptp(everything, axis=0)).max(axis=2).min(axis=1).max() <= 1 / 20
