"""The whole method against the R package's results."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cepip
from cepip._core.gate.search import GateSettings, run_gate
from cepip._core.labels import LABELS
from cepip._core.ranks.dependence import jonckheere_terpstra
from cepip._core.smooth.explanatory import explanatory_power

from support import CASES, SHARED, SHARED_CASES, from_columns, needs_shared, quietly, read_case, read_real

ARBITRARY_K = {"linear", "no_relation_too_few"}
FALLING = {"negative", "negative_no_ip"}
# R's optimiser stops short on this spine at k = 10.
SETTINGS = {"microglia_MT-CO3": {"spine_k": 9}}
TOLERANCES = dict.fromkeys(["fitted", "ip_fitted", "spine", "delta_adapt"], 5e-5)
TOLERANCES |= dict.fromkeys(["s_score", "k_score", "u", "v"], 1e-10)
THROUGH_TREP = {"ep", "ep_rank", "core_ep"}


def cases(names):
    return [pytest.param(name, marks=needs_shared if name in SHARED_CASES else ()) for name in sorted(names)]


def has(name, step):
    """Shared cases may be absent, so they are not read here. They have every step, but one has no donors."""
    if name in SHARED_CASES:
        return (name, step) != ("kang_ifn_ISG15", "donor")
    return step in read_case(name)[1]


def having(step):
    return cases(name for name in CASES if name not in FALLING and has(name, step))


@cache
def run(name):
    cells, expected = read_case(name)
    adata = from_columns(**cells.filter(["x", "y", "donor"]))
    settings = expected["settings"] | SETTINGS.get(name, {})
    with quietly():
        cepip.tl.cepip(adata, "x", "y", donor_key="donor" if "donor" in cells else None, crossing="first", **settings)
    return adata, cepip.get.summary(adata).iloc[0], cells, expected


@pytest.mark.parametrize("name", cases(CASES))
def test_fit(name):
    adata, summary, cells, expected = run(name)
    fit = expected["fit"]
    assert name in ARBITRARY_K or summary["k"] == fit["k"]
    assert_allclose([summary["de"], summary["de_pop"]], [fit["de"], fit["de_pop"]], atol=5e-5, rtol=0)
    assert summary["edf"] == pytest.approx(fit["total_edf"], abs=1e-2 if name.startswith("no_relation") else 1e-3)
    assert_allclose(adata.obsm["cepip"]["fitted"], cells["fitted"], atol=5e-5, rtol=0)
    assert_array_equal(adata.obs["cepip_trep"], cells["trep"])
    assert_allclose(
        explanatory_power(cells["y"].to_numpy(), cells["fitted"].to_numpy(), cells["y"].mean()),
        cells["ep"],
        rtol=1e-6,
        atol=1e-6,
    )


@pytest.mark.parametrize("name", having("fit"))
def test_every_cell(name):
    adata, _, cells, _ = run(name)
    found = cepip.get.cells(adata)
    for column in cells.columns.difference(THROUGH_TREP):
        if column in TOLERANCES:
            assert_allclose(found[column], cells[column], atol=TOLERANCES[column], rtol=0, err_msg=column)
        else:
            pd.testing.assert_series_equal(
                found[column].astype(object), cells[column].astype(object), check_index=False
            )


@pytest.mark.parametrize("name", having("ip"))
def test_inflection_point(name):
    _, summary, _, expected = run(name)
    ip = expected["ip"]
    assert summary["iprs_tier"] == ip["tier"]
    assert summary["n_crossings"] == ip["n_crossings"]
    if not ip["has_ip"]:
        assert summary["status"].startswith("no IP")
        assert np.isnan(summary["iprs"])
        return
    found = summary[["ip_x", "ip_x_low", "ip_x_high", "ip_y", "ip_y_low", "ip_y_high"]].astype(float)
    assert_allclose(found, [ip["ip_x"], *ip["ip_ci"], ip["ip_y"], *ip["ip_y_ci"]], atol=1e-4, rtol=0)
    for score in ("C1", "C2", "C3", "C4", "C5", "IPRS"):
        assert summary[score.lower()] == pytest.approx(ip[score], abs=1e-2 if name == "no_relation" else 1e-3)
    assert summary["ip_test"] == (ip["test"] or "")
    assert summary["ip_needs_review"] == (ip["flag"] != "None")


@pytest.mark.parametrize("name", having("gate"))
def test_later_steps(name):
    adata, summary, _, expected = run(name)
    assert summary["status"] == "ok"
    assert (summary["n_core"], summary["n_removed"]) == (expected["skcs"]["n_core"], expected["gate"]["n_removed"])
    assert_allclose([summary["rho"], summary["tau"]], [expected["skcs"]["rho"], expected["skcs"]["tau"]], atol=1e-10)
    assert summary["delta_base"] == pytest.approx(expected["band"]["delta_base"], abs=5e-5)
    assert summary["spine_monotone"] == expected["band"]["spine_monotone"]
    assert summary["validate_de"] == pytest.approx(expected["validate"]["de"], abs=5e-5)
    assert summary["validate_agreement"] == pytest.approx(expected["validate"]["agreement"], abs=1e-12)

    few = dict.fromkeys(["jt_permutations", "hoeffding_permutations", "dcor_permutations"], 19)
    tests = cepip.get.class_tests(cepip.tl.class_tests(adata, copy=True, **few))["statistic"]
    assert tests[0] == pytest.approx(expected["tests"]["jt"], rel=1e-5)
    assert_allclose(tests[1:], [expected["tests"]["hoeffding_d"], expected["tests"]["dcor"]], atol=1e-10, rtol=0)


@pytest.mark.parametrize("name", having("gate"))
def test_gate_alone(name):
    cells, expected = read_case(name)
    inside = cells[cells["pass_stage1"]]
    anchors, candidates = inside[inside["core"]], inside[~inside["core"]]
    gate = run_gate(*(tuple(part[["u", "v"]].to_numpy().T) for part in (anchors, candidates)), GateSettings())
    reference = expected["gate"]
    assert gate.n_removed == reference["n_removed"]
    for snapshot, field in ((gate.anchors, "rmse_A"), (gate.first, "rmse_B_first"), (gate.last, "rmse_B_last")):
        assert_allclose(snapshot.step.errors, reference[field], atol=1e-10, rtol=0)
    for step in gate.history:
        assert step.effect == pytest.approx(np.atleast_1d(reference["effect"])[step.n_removed], abs=1e-9)
        assert step.p == pytest.approx(np.atleast_1d(reference["p"])[step.n_removed], rel=1e-6)

    classes = pd.Index(LABELS["cell_class"]).get_indexer(cells["cell_class"])
    distance = (cells["v"] - cells["spine"]).abs().to_numpy()
    assert jonckheere_terpstra(distance, classes, 0, None).statistic == expected["tests"]["jt"]


@pytest.mark.parametrize("name", having("donor"))
def test_donor_shares(name):
    adata, _, _, expected = run(name)
    shares = cepip.get.donor_shares(cepip.tl.donor_shares(adata, copy=True)).set_index("donor")
    reference = pd.DataFrame(expected["donor"]).set_index("donor")
    assert_allclose(shares.loc[reference.index, reference.columns], reference)


@pytest.mark.parametrize("name", sorted(FALLING))
def test_a_falling_relation_has_no_ip_until_it_is_negated(name):
    adata, summary, cells, _ = run(name)
    assert "direction='negative'" in summary["status"]
    assert "cepip_ip_side" not in adata.obs
    with quietly():
        negated = cepip.tl.cepip(adata, "x", "y", donor_key="donor", direction="negative", cmrf=False, copy=True)
    assert_allclose(cepip.get.cells(negated)["fitted"], -cells["fitted"], atol=5e-5)
    assert cepip.get.summary(negated)["status"][0] == "ok"


def test_a_small_core_keeps_the_earlier_results():
    adata, summary, _, _ = run("no_relation")
    assert "35 TREP cells" in summary["status"]
    assert "min_spine_cells" in summary["status"]
    assert "cepip_core" in adata.obs
    assert "cepip_group" not in adata.obs


@needs_shared
def test_no_shared_case_is_left_out():
    assert {path.name for path in SHARED.glob("*/cases/*")} <= set(CASES)
    for name in SHARED_CASES:
        expected = read_case(name)[1]
        assert all(has(name, step) == (step in expected) for step in ("fit", "ip", "gate", "donor"))


@needs_shared
def test_onek1k_from_the_matrix():
    adata, (cells, _) = read_real("onek1k"), read_case("onek1k_CD74")
    call = {"partners": ["HLA-DRA", "HLA-DPB1", "HLA-DPA1", "HLA-DRB1", "HLA-DQB1"], "donor_key": "donor"}
    cepip.tl.cepip(adata, "CD74", expressed_only=True, **call)
    assert_allclose(cepip.get.summary(adata)[["ip_x", "ip_x_first"]].iloc[0], [2.975, 0.674], atol=3e-3)
    cepip.tl.cepip(adata, "CD74", expressed_only=True, crossing="first", **call)
    for column in ("trep", "core", "cell_class", "group"):
        assert_array_equal(cepip.get.cells(adata)[column], cells[column])
