"""What the user owns is never changed or lost, and a step never mixes old results with new data."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cepip

from support import PARTNERS, assert_same_analysis, assert_same_table, refused, reloaded

LATER = [cepip.tl.validate, cepip.tl.bend, cepip.tl.donor_shares, cepip.tl.deg]


def test_a_step_writes_and_removes_only_its_own_columns(toy):
    cepip.tl.fit(toy, "GOI", PARTNERS)
    toy.obs["cepip_group"], toy.obs["cepip_x"], toy.uns["cepip_group_colors"] = "mine", 1, ["red"]
    cepip.tl.skcs(toy)
    with refused(toy, "cepip_group.*would be replaced"):
        cepip.tl.inflection_point(toy)
    cepip.tl.fit(toy, "GOI", PARTNERS[:3])
    assert toy.obs.filter(like="cepip_").columns.tolist() == ["cepip_ep", "cepip_trep", "cepip_group", "cepip_x"]
    assert (toy.obs["cepip_group"] == "mine").all()
    assert toy.uns["cepip_group_colors"] == ["red"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda obs: obs.astype(str),
        lambda obs: obs.iloc[::-1].set_axis(obs.index),
        lambda obs: obs.drop(columns=obs.columns),
    ],
)
def test_the_columns_are_copies_that_later_steps_neither_read_nor_restore(analysed, edit):
    clean, ours = analysed.copy(), analysed.obs.filter(like="cepip_")
    analysed.obs = analysed.obs.drop(columns=ours.columns).join(edit(ours))
    edited = analysed.obs.copy()
    for tool in LATER:
        tool(analysed)
        tool(clean)
    assert_same_analysis(analysed, clean)
    assert_same_table(cepip.get.donor_shares(analysed), cepip.get.donor_shares(clean))
    pd.testing.assert_frame_equal(analysed.obs, edited)
    assert cepip.pl.module(analysed, show=False).has_data()


def test_editing_a_column_or_a_getters_result_in_place_spares_the_record(analysed):
    before = analysed.copy()
    analysed.obs.loc[:, "cepip_ep"] = 0.0
    cells = cepip.get.cells(analysed)
    cells.loc[:, "x"] = 0.0
    cepip.get.partners(analysed, "GOI").clear()
    assert_same_analysis(analysed, before)


def test_colours_stay_with_their_labels(analysed):
    chosen = {"NMPost": "black", "PostIP": "red", "PreIP": "blue", "NMPre": "grey"}
    analysed.obs["cepip_group"] = analysed.obs["cepip_group"].cat.reorder_categories(list(chosen))
    analysed.uns["cepip_group_colors"] = list(chosen.values())
    cepip.tl.bend(analysed)
    assert analysed.obs["cepip_group"].cat.categories.tolist() == list(chosen)
    cepip.tl.cmrf(analysed, seed=1)
    assert (
        dict(zip(analysed.obs["cepip_group"].cat.categories, analysed.uns["cepip_group_colors"], strict=True)) == chosen
    )


@pytest.mark.parametrize("gene", ["GOI", "MOD8"])
@pytest.mark.parametrize("tool", [cepip.tl.controls, cepip.tl.deg])
def test_one_changed_value_is_noticed(analysed, tool, gene):
    analysed.X = analysed.X.toarray()
    analysed.X[-1, analysed.var_names.get_loc(gene)] += 0.1
    with refused(analysed, "not those that the fit read"):
        tool(analysed)


@pytest.mark.parametrize("column", ["cell_type", "keep", "donor", None])
@pytest.mark.parametrize("check", [False, True])
def test_a_screen_is_not_used_with_other_cells_or_values(toy, column, check):
    toy.obs["keep"] = np.arange(toy.n_obs) > 100
    cepip.tl.screen(toy, "GOI", groupby="cell_type", mask_obs="keep", donor_key="donor")
    if column is None:
        toy.X, check = toy.X[::-1], False
    else:
        toy.obs[column] = toy.obs[column].array[::-1]
    with refused(toy, f"'{column}' have changed" if column else "not those that the screen read"):
        cepip.tl.check_partners(toy, layer="counts") if check else cepip.tl.scan(toy)


def test_dtypes_and_the_order_of_categories_change_nothing(toy, tmp_path):
    toy.X = toy.X.astype(np.float64) * (1 + 1e-9)
    toy.obs["batch"], toy.obs["donor"] = [f"b{i % 12}" for i in range(toy.n_obs)], toy.obs["donor"].cat.codes
    cepip.tl.screen(toy, "GOI", groupby="cell_type", donor_key="donor")
    cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", covariates=["batch", "activity"], cmrf=False)
    expected = cepip.get.controls(cepip.tl.controls(toy, n_sets=19, copy=True))
    toy = reloaded(toy, tmp_path)
    toy.X = sparse.csc_matrix(toy.X, dtype=np.float32)
    toy.obs = toy.obs.astype({"activity": np.float32, "donor": float, "cell_type": str})
    toy.obs["batch"] = toy.obs["batch"].cat.reorder_categories(toy.obs["batch"].cat.categories[::-1])
    for tool in (cepip.tl.scan, cepip.tl.donor_shares):
        tool(toy)
    cepip.tl.associate(toy, "cognition")
    cepip.tl.controls(toy, n_sets=19)
    assert_same_table(cepip.get.controls(toy), expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["x", "subset", "group"])
def test_the_index_may_be_named_like_a_stored_column(toy, analysed, name, tmp_path):
    toy.obs.index.name = name
    cepip.tl.cepip(toy, "GOI", donor_key="donor")
    toy = reloaded(toy, tmp_path)
    cepip.tl.validate(toy)
    assert_same_analysis(toy, analysed)


@pytest.mark.parametrize(
    "ids",
    [
        lambda codes: pd.to_datetime(codes, unit="D"),
        lambda codes: [b"P%d" % code for code in codes],
        lambda codes: codes + 0.5,
        lambda codes: [("site", code) for code in codes],
    ],
)
def test_any_kind_of_label_can_be_a_donor(toy, ids):
    toy.obs["donor"] = ids(toy.obs["donor"].cat.codes.to_numpy(int))
    cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", cmrf=False)
    cepip.tl.donor_shares(toy)
    cepip.tl.associate(toy, "cognition")
    assert cepip.get.associate(toy)["n"][0] == 24


@pytest.mark.parametrize("argument", ["groupby", "donor_key", "covariates"])
def test_levels_that_read_alike_are_refused(toy, argument):
    toy.obs["level"] = pd.Series(np.resize(np.array([1, "1", 2], object), toy.n_obs), toy.obs_names)
    with refused(toy, "'level' has different levels that read alike"):
        cepip.tl.fit(toy, "GOI", PARTNERS, **{argument: "level"})


def test_writing_to_a_temporary_view_warns(toy):
    with pytest.warns(ad.ImplicitModificationWarning) as caught:
        cepip.tl.screen(toy[:500], "GOI")
    assert "view" in str(caught[0].message)
    assert "cepip_screen" not in toy.uns


def test_without_a_record_only_what_looks_like_ours_is_ours(analysed):
    bare = ad.AnnData(analysed.X, analysed.obs.assign(cepip_group="mine"), analysed.var)
    with refused(bare, "cepip_group.*would be replaced"):
        cepip.tl.cepip(bare, "GOI", PARTNERS)
    cepip.tl.fit(bare, "GOI", PARTNERS)
    assert bare.obs.filter(like="cepip_").columns.tolist() == ["cepip_ep", "cepip_trep", "cepip_group"]


def test_a_changed_covariate_is_noticed_whatever_its_offset(toy):
    toy.obs["day"] = 20240101 + np.arange(toy.n_obs) % 3
    cepip.tl.fit(toy, "GOI", PARTNERS, covariates="day")
    toy.obs["day"] = toy.obs["day"].to_numpy()[::-1]
    with refused(toy, "'day' have changed"):
        cepip.tl.controls(toy)


def test_colours_outlast_their_column(analysed):
    analysed.uns["cepip_group_colors"] = colors = ["red", "blue", "grey", "black"]
    cepip.tl.band(analysed)
    cepip.tl.cmrf(analysed)
    assert analysed.uns["cepip_group_colors"].tolist() == colors


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_two_analyses_joined_are_not_shown_as_one(analysed):
    with refused(both := ad.concat([analysed, analysed], uns_merge="first"), "other cells"):
        cepip.get.cells(both)
