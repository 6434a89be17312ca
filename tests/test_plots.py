"""What the plots draw."""

import inspect
import re
from io import BytesIO
from itertools import combinations, pairwise

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.legend import Legend
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy.stats import linregress, pearsonr, t

import cepip
from cepip._core.gate.crossval import strata_edges
from cepip._draw import spots
from cepip._draw.text import Ruler

from support import PARTNERS, from_columns, quietly, refused, reloaded

OTHER_KINDS = {"programs", "screen", "scan", "cscore", "diff_cscore", "project"}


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


def named_layers(ax):
    """The scatter layers that have a name and a count, which must be the number drawn."""
    layers = {}
    for layer in ax.collections:
        if found := re.fullmatch(r"(.*) \(([\d,]+)\)", layer.get_label()):
            layers[found[1]] = layer
            assert len(layer.get_offsets()) == int(found[2].replace(",", ""))
    return layers


def points(ax):
    return {label: np.asarray(layer.get_offsets()) for label, layer in named_layers(ax).items()}


def line(ax, label):
    return next(drawn for drawn in ax.lines if drawn.get_label() == label).get_xydata()


def text(drawn):
    return " ".join(item.get_text() for item in drawn.figure.findobj(Text)).replace("\n", " ")


def colors(ax):
    return {label: to_hex(layer.get_facecolor()) for label, layer in named_layers(ax).items()}


def drawn_texts(figure):
    """Render a figure, and return the texts that it really draws, with their boxes."""
    drawn, draw = {}, Text.draw

    def record(item, renderer):
        draw(item, renderer)
        if item.get_visible() and item.get_text():
            drawn[item] = item.get_window_extent(renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    return drawn


def assert_legible(figure):
    """No text is cut off, or touches another. Return the texts."""
    boxes, page = drawn_texts(figure), figure.bbox.padded(1)
    assert [item for item, box in boxes.items() if not (page.contains(*box.min) and page.contains(*box.max))] == []
    inner = {item: box.padded(-0.1 * item.get_fontsize() * figure.dpi / 72) for item, box in boxes.items()}
    assert [(first, second) for first, second in combinations(inner, 2) if inner[first].overlaps(inner[second])] == []
    return list(boxes)


@pytest.fixture(scope="module")
def piled():
    """Half of the cells have no GOI, and 300 no partners either."""
    rng = np.random.default_rng(0)
    x = np.append(np.zeros(500), rng.uniform(1, 4, 500))
    y = np.where(np.arange(1000) < 300, 0, np.abs(0.5 * x + rng.normal(0.3, 0.4, 1000)))
    with quietly():
        return cepip.tl.cepip(from_columns(x=x, y=y, odd=np.arange(1000) % 2 == 1), "x", "y", repeats=4, copy=True)


@pytest.mark.parametrize("name", cepip.pl.__all__)
def test_every_plot_is_legible_in_the_users_style_and_works_on_a_subset(full, name):
    plot = getattr(cepip.pl, name)
    if name == "project":
        full = cepip.tl.project(cepip.datasets.simulate(600, 300, 12, rng=1), full, copy=True)
    with plt.style.context(["dark_background", {"font.size": 6}]):
        figure = plot(full, show=False).figure
        texts = assert_legible(figure)
    assert all(4.9 < item.get_fontsize() < 7.3 for item in texts)
    on_the_background = [item for item in texts if name != "validate" or not item.get_text().isdigit()]
    assert min(min(to_rgb(item.get_color())) for item in on_the_background) > 0.6
    lines = [line for ax in figure.axes for line in ax.lines]
    assert all(max(to_rgb(line.get_color())) > 0.15 for line in lines)
    assert not re.search(r"Nothing to draw|\bDE\b|pct_|NMP|P(re|ost)-?IP|Strong|…", text(figure))
    assert sum(not ax.has_data() for ax in figure.axes) == 0
    part = plot(full[full.obs["cepip_group"] == "PostIP"], title="Mine, $x_$", legend=False, show=False).figure
    assert "Nothing to draw" not in text(part)
    assert (part.get_suptitle() or part.axes[0].get_title()) == "Mine, $x_$"
    assert not part.findobj(Legend)


def test_six_panels_are_ready_to_print(full):
    with mpl.rc_context({"font.size": 6}):
        figure, axes = plt.subplots(2, 3, figsize=(7.1, 4.8), layout="constrained")
        for ax, name in zip(axes.flat, ("fit", "copula", "screen", "deg", "cscore", "donor"), strict=True):
            assert getattr(cepip.pl, name)(full, ax=ax) is ax
        assert_legible(figure)
    assert np.min([ax.bbox.size / figure.dpi for ax in axes.flat]) > 1
    assert axes[0, 0].get_title() == "GOI and its partners"


def test_an_empty_title_removes_the_note_too(full):
    ax = cepip.pl.fit(full, title="", show=False)
    assert (ax.get_title(), "explains" in text(ax)) == ("", False)


def test_names_stay_apart_when_the_figure_shrinks(full):
    figure, (scan, heatmap) = plt.subplots(2, figsize=(6, 9), gridspec_kw={"hspace": 3})
    cepip.pl.scan(full, ax=scan)
    cepip.pl.cscore(full, ax=heatmap)
    shown = []
    for height in (14, 4):
        figure.set_figheight(height)
        boxes = drawn_texts(figure)
        for names in (scan.texts, heatmap.get_yticklabels()):
            genes = {item.get_text(): boxes[item] for item in names if item in boxes and " " not in item.get_text()}
            assert not any(first.overlaps(second) for first, second in combinations(genes.values(), 2))
            shown.append(set(genes))
    assert len(shown[0]) == len(cepip.get.scan(full)) > len(shown[2])
    assert shown[2] == set(cepip.get.scan(full).nlargest(len(shown[2]), "de")["goi"])
    assert len(shown[1]) > len(shown[3]) > 0


def test_fit(full):
    ax, cells, summary = cepip.pl.fit(full, show=False), cepip.get.cells(full), cepip.get.summary(full).iloc[0]
    drawn = points(ax)
    assert_allclose(drawn["High state"], cells.query("ip_side == 'Post-IP'")[["x", "y"]])
    assert sum(map(len, drawn.values())) == len(cells)
    above_zero = cells.query("x > 0")
    assert_allclose(np.interp(above_zero["x"], *line(ax, "Curve of all cells").T), above_zero["fitted"], atol=1e-3)
    assert line(ax, "Split point (IP)")[0, 0] == summary["ip_x"]
    assert f"explains {summary['de']:.0%} of its partners' variation, over all 2,000 cells" in text(ax)
    best = points(cepip.pl.fit(full, trep=True, show=False))["High state, TREP"]
    assert_allclose(best, cells.query("trep and ip_side == 'Post-IP'")[["x", "y"]])
    assert "500 cells at hand" in text(cepip.pl.fit(full[:500], show=False))
    assert (ax.get_xlabel(), ax.get_ylabel()[:11]) == ("GOI", "mean of MOD")
    with refused(full, "Pass one of them"):
        cepip.pl.fit(full, color="sex", trep=True)


def test_a_pile_shows_its_size(piled):
    def discs(ax):
        unnamed = (layer for layer in ax.collections if layer.get_label().startswith("_"))
        return [layer.get_sizes().item() for layer in unnamed if isinstance(layer, PathCollection)]

    whole, halves = cepip.pl.fit(piled, show=False), cepip.pl.fit(piled, color="odd", show=False)
    for ax in (whole, halves, cepip.pl.fit(piled, color="x", show=False)):
        assert [item.xy for item in ax.texts if item.get_text() == "300 cells"] == [(0, 0)]
    assert "x is 0 in 50% of them" in text(whole)
    assert discs(halves) == pytest.approx([discs(whole)[0] / 2, discs(whole)[0]], rel=0.05)
    assert "300 cells" in text(cepip.pl.copula(piled, show=False))


@pytest.mark.parametrize(("plot", "step", "cells"), [("overview", "core", "core"), ("validate", "validate", "Module")])
def test_a_curve_of_chosen_cells_says_so_beside_that_of_all(full, plot, step, cells):
    ax, summary = getattr(cepip.pl, plot)(full, panel="A", show=False), cepip.get.summary(full).iloc[0]
    for label, table in (("Curve of all cells", "curve"), (f"Curve of the {cells} only", f"{step}_curve")):
        assert_allclose(line(ax, label)[-50:], cepip.get.table(full, table)[["x", "y"]][-50:])
    assert f"explains {summary['de']:.0%}. The {cells}'s {summary[f'{step}_de']:.0%} is inflated" in text(ax)


def test_states(full):
    part = full[:600].copy()
    with quietly():
        cepip.tl.cepip(part, "GOI", PARTNERS, mask_obs=part.obs["sex"] == "F", cmrf=False)
    part.obsm["X_pca"] = np.column_stack([part.obsm["X_umap"], np.ones(600)])
    drawn, side = points(cepip.pl.states(part, basis="pca", show=False)), part.obs["cepip_ip_side"]
    for label, cells in (
        ("Low state", side == "Pre-IP"),
        ("High state", side == "Post-IP"),
        ("Other cells", side.isna()),
    ):
        assert_allclose(drawn[label], part.obsm["X_umap"][cells])
    with refused(part, "no embedding 'X_tsne'.*'X_umap', 'X_pca'"):
        cepip.pl.states(part, basis="tsne")
    with refused(part, "is no embedding"):
        cepip.pl.states(part, basis="cepip")


def test_opposed_partners_are_said_to_be_negated(full):
    part = full[:600].copy()
    part.obs["opposed"] = -part[:, PARTNERS].to_df().mean(axis=1)
    with quietly():
        cepip.tl.cepip(part, "GOI", ["opposed"], direction="negative")
    assert "High: the partners' negated mean is" in text(cepip.pl.states(part, show=False))
    assert "rank of the partners' negated mean" in text(cepip.pl.copula(part, show=False))


def test_colours_are_scanpys(full):
    import scanpy as sc

    adata = full.copy()
    adata.obs["cepip_group"] = adata.obs["cepip_group"].cat.reorder_categories(["NMPost", "PostIP", "PreIP", "NMPre"])
    adata.uns["sex_colors"], adata.obs["old"] = ["gold", "#123456"], adata.obs["age"] > 80
    xy = cepip.get.cells(adata)[["x", "y"]].to_numpy()
    for column in ("cepip_group", "cepip_ip_side", "cepip_cell_class", "sex", "diagnosis", "old"):
        ax = cepip.pl.fit(adata, color=None if column == "cepip_ip_side" else column, show=False)
        ours = [(*place, color) for label, color in colors(ax).items() for place in points(ax)[label]]
        with quietly(Warning):
            theirs = sc.pl.umap(adata, color=column, show=False).collections[0].get_facecolors()
        assert sorted(ours) == sorted((*place, to_hex(color)) for place, color in zip(xy, theirs, strict=True))
    curves = cepip.pl.compare(adata, panel="D", show=False)
    drawn = {curve.get_label(): curve.get_color() for curve in curves.lines}
    assert [drawn[level] for level in adata.obs["diagnosis"].cat.categories] == list(adata.uns["diagnosis_colors"])


def test_a_colour_and_a_name_mean_the_same_cells_in_every_figure(full):
    figures = [getattr(cepip.pl, name)(full, show=False) for name in ("fit", "states", "pitcher", "overview", "band")]
    figures += [cepip.pl.validate(full, show=False), cepip.pl.fit(full, color="cepip_group", show=False)]
    layers = [layer for drawn in figures for ax in drawn.figure.axes for layer in named_layers(ax).items()]
    seen = pd.DataFrame(
        [(name, to_hex(layer.get_edgecolor()), len(layer.get_offsets())) for name, layer in layers],
        columns=["name", "color", "n_cells"],
    ).drop_duplicates()
    assert seen["name"].is_unique
    assert seen.query("color != '#bdbdbd'")["color"].is_unique
    assert len(seen) > 15


def test_a_number_gets_a_colour_bar(full):
    adata = full.copy()
    adata.obs["number"] = np.where(np.arange(adata.n_obs) < 7, np.nan, adata.obs["total_counts"])
    ax = cepip.pl.fit(adata, color="number", show=False)
    assert_allclose(ax.collections[0].get_array(), adata.obs["number"][7:])
    assert ([bar.get_ylabel() for bar in ax.child_axes], len(points(ax)["No value"])) == (["number"], 7)
    assert list(points(cepip.pl.fit(adata, color="donor", show=False)))[-1] == "12 other levels"


def test_residual_and_prss(full):
    ax, cells = cepip.pl.residual(full, show=False), cepip.get.cells(full).query("top_ep")
    assert_allclose(points(ax)["Best-explained cells (TREP)"][:, 1], cells["y"] - cells["fitted"])
    curve = line(ax, "Curve of the best-explained only")
    assert np.interp(line(ax, "Split point (IP)")[0, 0], *curve.T) == pytest.approx(0, abs=1e-3)
    assert_allclose(cepip.pl.prss(full, show=False).lines[0].get_xydata(), cepip.get.prss(full)[["k", "prss"]])


def test_classes(full):
    cells, summary = cepip.get.cells(full), cepip.get.summary(full).iloc[0]
    core = cells.query("core")
    assert_allclose(points(cepip.pl.pitcher(full, show=False))["Core"], core[["s_score", "k_score"]])
    ax = cepip.pl.copula(full, show=False)
    assert_allclose(points(ax)["Core"], core[["u", "v"]])
    lower = np.array_split(line(ax, "Adaptive band"), 2)[0][:-1]
    assert_allclose(np.interp(cells["u"], *lower.T), cells["spine"] - cells["delta_adapt"], atol=1e-3)
    assert_allclose(line(ax, "Mean of all cells").mean(axis=0), 0.5, atol=0.005)
    gated = points(cepip.pl.band(full, panel="H", show=False))
    assert_allclose(gated["Recovered"], cells.query("cell_class == 'Recovered'")[["u", "v"]])
    assert len(gated["Removed"]) == summary["n_removed"]
    ax, classes = cepip.pl.module(full, show=False), full.obs["cepip_cell_class"]
    by_color = {color: len(points(ax)[label]) for label, color in colors(ax).items()}
    expected = zip(full.uns["cepip_cell_class_colors"], classes.value_counts(sort=False), strict=True)
    assert by_color == {to_hex(color): count for color, count in expected}
    counts = cepip.pl.validate(full, panel="B", show=False).collections[0].get_array()
    assert np.trace(counts) / counts.sum() == summary["validate_agreement"]


@pytest.mark.parametrize("data", ["full", "piled"])
def test_gate(data, request):
    cells = cepip.get.cells(adata := request.getfixturevalue(data))
    for iteration, pool in (("last", cells.query("in_module")), ("first", cells.query("pass_stage1"))):
        bars = cepip.pl.rskfcv(adata, iteration=iteration, panel="A", show=False).containers[1]
        assert sum(bars.datavalues) == len(pool)
        strata = list(points(cepip.pl.rskfcv(adata, iteration=iteration, panel="B", show=False)).values())
        assert_allclose(sorted(np.concatenate(strata).tolist()), pool[["u", "v"]].sort_values(["u", "v"]))
        assert all(lower[:, 0].max() <= upper[:, 0].min() for lower, upper in pairwise(strata))
        assert [len(stratum) for stratum in strata] == np.diff(strata_edges(len(pool), 5)).tolist()


def test_donors_and_genes(full):
    shares, tested = cepip.get.donor_shares(full), cepip.get.associate(full)
    assert_allclose(cepip.pl.donor(full, show=False).containers[0].datavalues, np.sort(shares["pct_PostIP"]))
    assert points(cepip.pl.associate(full, show=False))["FDR < 0.05"][0].tolist() == [tested["beta_std"][0], 0]
    up = cepip.get.deg(full).query("contrast == 'NMPost_vs_NMPre' and significant and log2fc > 0")
    up = up[~up["defines_state"]]
    volcano = points(cepip.pl.deg(full, "NMPost_vs_NMPre", show=False))
    assert_allclose(volcano["Up in “High, outside the Module”"][:, 0], up["log2fc"])


def test_opposed_genes_are_not_counted_as_partners(full):
    pairs, ax = cepip.get.screen(full).query("goi == 'MOD1'"), cepip.pl.screen(full, "MOD1", show=False)
    assert_allclose(points(ax)["Partners"], pairs.query("rs > 0")[["rs", "tau"]])
    assert_allclose(points(ax)["Opposed genes"], pairs.query("rs < 0")[["rs", "tau"]])
    assert "8 genes with Spearman ≥ 0.6 and Kendall ≥ 0.5; 2 as far the other way" in text(ax)


def test_an_outcome_with_levels_gets_no_line(full):
    by_donor = full.obs.assign(share=100 * (full.obs["cepip_group"] == "PostIP"))
    shares = by_donor.groupby(["diagnosis", "donor"], observed=True)["share"].mean()
    ax = cepip.pl.donor(full, "diagnosis", show=False)
    assert (list(ax.lines), [label.get_text() for label in ax.get_xticklabels()]) == ([], ["control", "case"])
    x, y = ax.collections[0].get_offsets().T
    assert_allclose(y[x > 0.5], shares["case"])
    assert f"difference {shares['case'].mean() - shares['control'].mean():+.1f} points, not adjusted" in text(ax)


@pytest.mark.parametrize("outcome", ["cognition", "age"], ids=["stored by associate", "read from obs"])
def test_an_outcome_against_the_share(full, outcome):
    by_donor = full.obs.assign(share=100 * (full.obs["cepip_group"] == "PostIP")).groupby("donor", observed=True)
    expected = by_donor[["share", outcome]].mean()
    r = pearsonr(expected["share"], expected[outcome]).statistic
    ax = cepip.pl.donor(full, outcome, show=False)
    assert_allclose(ax.collections[0].get_offsets(), expected)
    assert f"{len(expected)} donors; Pearson r = {r:.2f}, not adjusted" in text(ax)
    fit, (x, y) = linregress(expected["share"], expected[outcome]), line(ax, "Straight line, 95% interval").T
    assert_allclose(y, fit.intercept + fit.slope * x)
    at_the_end = fit.stderr * np.sqrt(expected["share"].var(ddof=0) + (x[-1] - expected["share"].mean()) ** 2)
    ribbon = ax.collections[1].get_paths()[0].vertices
    assert np.ptp(ribbon[ribbon[:, 0] == x[-1], 1]) == pytest.approx(2 * t.ppf(0.975, len(expected) - 2) * at_the_end)


def test_cscore(full):
    ax = cepip.pl.cscore(full, show=False)
    order = [label.get_text() for label in ax.get_xticklabels()]
    assert_allclose(ax.images[0].get_array(), cepip.get.cscore(full).loc[order, order])
    module = [place for place, gene in enumerate(order) if gene in PARTNERS]
    assert np.ptp(module) == len(module) - 1
    pairs = points(cepip.pl.cscore(full, key="adjusted", against="cscore", show=False))["Pairs"]
    assert_allclose(np.sort(pairs[:, 1]), np.sort(cepip.get.cscore_pairs(full, key="adjusted")["est"]))


def test_cscore_heatmaps_share_an_order(toy):
    cepip.tl.cscore(toy, toy.var_names[:20], layer="counts", depth_key="total_counts", groupby="diagnosis")

    def order(subset, genes=None, **options):
        ax = cepip.pl.cscore(toy, genes, subset=subset, show=False, **options)
        names = [label.get_text() for label in ax.get_xticklabels()]
        assert_allclose(ax.images[0].get_array(), cepip.get.cscore(toy, subset=subset).loc[names, names])
        return names

    assert order("case") == order("control")
    genes = ["MOD3", "HK1", "MOD1", "HK2"]
    assert order("case", genes, cluster=False) == genes != order("case", genes)


def test_the_users_colours_and_axes(analysed):
    analysed.uns["cepip_group_colors"] = ["#111111", "#222222", "#333333", "#444444"]
    cepip.tl.validate(analysed)
    _, ax = plt.subplots()
    assert cepip.pl.band(analysed[analysed.obs["cepip_group"] != "NMPre"], panel="I", ax=ax, show=False) is ax
    assert list(colors(ax).values())[:2] == ["#111111", "#333333"]
    with refused(analysed, "panel="):
        cepip.pl.band(analysed, ax=ax)
    assert cepip.pl.fit(analysed) is None


@pytest.mark.parametrize("name", sorted(set(cepip.pl.__all__) - {"fit", "prss", "overview"}))
def test_a_missing_step_names_the_function(toy, name):
    cepip.tl.fit(toy, "GOI", PARTNERS)
    with refused(toy, r"Run `cepip\.tl\.\w+` first"):
        getattr(cepip.pl, name)(toy)
    assert not plt.get_fignums()


def test_the_band_is_drawn_before_the_gate_has_run(analysed):
    after = points(cepip.pl.band(analysed, panel="G", show=False))
    cepip.tl.band(analysed)
    assert "cepip_cell_class" not in analysed.obs
    np.testing.assert_equal(points(cepip.pl.band(analysed, panel="G", show=False)), after)


def test_runs_that_stopped_show_why(toy):
    toy.obs["level"] = np.where(np.arange(toy.n_obs) < 3, "rare", "$a_b^$")
    toy.obsm["umap"] = np.zeros((toy.n_obs, 2))
    toy.var_names = ["$x_$", *toy.var_names[1:]]
    run_everything(toy, "$x_$", ["NEG1"], groupby="level")
    assert set(points(cepip.pl.fit(toy, subset="$a_b^$", show=False))) == {"Cells"}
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
    everything = points(cepip.pl.fit(full, show=False))["Low state"]
    monkeypatch.setattr(spots, "_THIN_FROM", 10)
    monkeypatch.setattr(spots, "_THIN_GRID", 20)
    thinned = cepip.pl.fit(full, show=False).collections[0].get_offsets()
    assert len(thinned) < len(everything) / 2
    spans = np.ptp(cepip.get.cells(full)[["x", "y"]].to_numpy(), axis=0)
    assert (np.abs(everything[:, None] - thinned) / spans).max(axis=2).min(axis=1).max() <= 1 / 20


@pytest.mark.parametrize("version", ["", ".12"])
def test_ids_that_are_cut_short_stay_apart(version):
    ruler, room = Ruler("small"), np.float64(60)  # as it is when taken from axes
    names = [ruler.shorten(f"ENSG00000{digits}{version}", room) for digits in ("218227", "230202")]
    assert [name.partition("…")[2] for name in names] == [f"8227{version}", f"0202{version}"]
    assert max(map(ruler.width, names)) <= 60


def test_long_names_that_begin_alike_stay_apart(toy):
    names = {"case": "small intestine", "control": "large intestine"}
    stem = "CD4-positive, alpha-beta memory T cell of the "
    toy.obs["site"] = toy.obs["diagnosis"].cat.rename_categories(lambda level: stem + names[level])
    toy.var_names = [f"GRCh38_antisense_{gene}" for gene in toy.var_names]
    with quietly():
        cepip.tl.cepip(toy, toy.var_names[0], donor_key="donor", skcs=False, cmrf=False)
        cepip.tl.compare(toy, "site")
        cepip.tl.programs(toy, donor_key="donor")
    ax = cepip.pl.compare(toy, panel="B", show=False)
    assert_legible(ax.figure)
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert {(label[:8], label[-15:]) for label in labels} == {(stem[:8], end) for end in names.values()}
    for ax in (cepip.pl.screen(toy, show=False), cepip.pl.programs(toy, panel="B", show=False)):
        assert {item.get_text()[-4:] for item in ax.texts if "…" in item.get_text()} >= set(PARTNERS)


def test_letters_that_the_font_lacks_get_room(toy):
    toy.obs["donor"] = toy.obs["donor"].cat.rename_categories(lambda donor: "星形胶质细胞" * 3 + donor)
    with quietly(UserWarning):  # matplotlib's too, of each letter
        cepip.tl.programs(toy, donor_key="donor")
        assert_legible(cepip.pl.programs(toy, panel="C", show=False).figure)
