"""Every argument of every tool reaches the numerics, and every flag of `cepip run` reaches `tl.cepip`."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cepip
from cepip import tl
from cepip._cli import main
from cepip._cli.parser import METHOD_OPTIONS

from support import PARTNERS, quietly


def cohort(*, counts=False):
    """Log values or counts. `.raw` and the layer `shallow` have fewer reads, and `wrong` is of another kind."""
    adata, rng = cepip.datasets.simulate(500, 90, 12), np.random.default_rng(0)
    obs, deep = adata.obs, adata.layers["counts"].toarray().astype(float)
    shallow = rng.binomial(deep.astype(int), 0.08).astype(float)

    def logged(values):
        return np.log1p(values / obs[["total_counts"]].to_numpy() * 1e4)

    scaled = deep * np.linspace(0.8, 1.2, len(deep))[:, None]
    x, shallow, wrong = (deep, shallow, scaled) if counts else (logged(deep), logged(shallow), deep)
    obs["depth"], obs["kept"] = obs["total_counts"] * rng.uniform(1, 2, len(obs)), rng.random(len(obs)) < 0.8
    obs["batch"], obs["total"] = pd.Categorical(obs["donor"].cat.codes // 2), 1000
    obs["own"] = deep.sum(axis=1)
    var = adata.var.assign(symbol=adata.var.rename({"GOI": "MOD1", "MOD1": "GOI"}).index)
    adata = ad.AnnData(x, obs, var, layers={"shallow": shallow, "wrong": wrong, "log": logged(deep)})
    adata.raw = ad.AnnData(shallow, var=var)
    return adata


def moved():
    adata = tl.fit(cohort(), **NAMED, copy=True)
    adata.layers["moved"], adata.raw, adata.X = adata.X, adata.copy(), adata.layers["shallow"]
    return adata


NAMED = {"goi": "GOI", "partners": PARTNERS, "donor_key": "donor", "k_max": 5}
WHOLE = NAMED | {"repeats": 4}
WIDE = WHOLE | {"coverage": 1.0, "kappa": 2.0}  # so that the gate has cells to remove
STATES = {
    "log": cohort,
    "counts": lambda: cohort(counts=True),
    "done": lambda: tl.cepip(cohort(), **WHOLE, copy=True),
    "done on counts": lambda: tl.fit(cohort(counts=True), **NAMED, layer="log", copy=True),
    "grouped": lambda: tl.cepip(cohort(), **WHOLE, groupby="cell_type", copy=True),
    "wide": lambda: tl.cepip(cohort(), **WIDE, copy=True),
    # Recovered cells so loosely related that their p-values depend on the permutations.
    "lax": lambda: tl.cepip(cohort(), **WHOLE, kappa=20.0, bw=1.0, alpha=1e-30, copy=True),
    "weak": lambda: tl.fit(cohort(), **NAMED | {"partners": ["HK1", "HK2", "HK3"]}, copy=True),
    "two crossings": lambda: tl.fit(cohort(), **NAMED | TWO_CROSSINGS, copy=True),
    "falling": lambda: tl.fit(cohort(), **NAMED | FALLING, copy=True),
    "unchecked": lambda: tl.fit(cohort(), **NAMED, layer="wrong", check_values=False, copy=True),
    "moved": moved,
    "many genes": lambda: tl.cepip(cepip.datasets.simulate(500, 200, 12), **WHOLE, copy=True),
    "shares": lambda: tl.donor_shares(state("done"), copy=True),
    "screened": lambda: tl.screen(cohort(), "GOI", copy=True),
    "two screens": lambda: tl.screen(state("screened"), "MOD1", key_added="other", copy=True),
    "screened counts": lambda: tl.screen(state("counts"), "GOI", layer="log", copy=True),
}

# Changes that several tools share.
SOURCE = {"layer": "shallow", "use_raw": True, "gene_symbols": "symbol"}
CELLS = {"mask_obs": "kept", "groupby": "cell_type", "donor_key": "batch"}
RELATION = {"expressed_only": True, "covariates": ["age"], "min_donor_cells": 40}
RANK = {"rs": 0.77, "tau": 0.595, "exclude": ["MOD2"], "min_partner_cells": 480, "max_cells": 300}
RARE = {"min_pct": 0.999, "min_mean": 9.0}
CURVE = {"k": 4, "k_max": 6, "gamma": 9.0, "min_donors": 13}
IP = {"ip_k": 4, "ip_axis": "x", "z": 1.0, "resid_k": 6, "min_top_cells": 450}
CORE = {"s_min": 0.4, "k_min": 0.6}
BAND = {"kappa": 0.9, "bw": 0.3, "coverage": 0.8, "spine_k": 4, "min_spine_cells": 450, "y_spine": "MOD1"}
GATE = {"folds": 3, "repeats": 7, "seed": 1, "alpha": 1e-30}
COUNTS = {"mask_obs": "kept", "depth_key": "depth", "covariates": ["age"], "layer": "shallow", "use_raw": True}
CSCORE = COUNTS | {"genes": PARTNERS, "n_genes": 9, "n_iter": 0, "eps": 9.0}

# Calls in which some of those matter.
NOISE, FALLING, TWO_CROSSINGS = ({"partners": [gene]} for gene in ("G3", "NEG1", "MOD7"))
WRONG = {"layer": "wrong"}
SEARCH, GOI = NAMED | {"partners": None}, {"goi": "GOI", "donor_key": "donor"}
SCAN = {"gois": ["GOI"], "donor_key": "donor", "cmrf": False}
DIFF = {"groupby": "sex", "donor_key": "donor", "n_genes": 12, "n_permutations": 5}
CONTROLS = {"n_sets": 19, "n_shuffles": 19}
PERMUTATIONS = {"jt_permutations": 9, "hoeffding_permutations": 99, "dcor_permutations": 49}
OUTCOME = {"outcomes": ["cognition"], "min_donors": 5}
COMPARE = {"variables": ["diagnosis"]}
PROJECT = {"reference": "done"}
DONORS = pd.DataFrame({"cognition": range(12)}, [f"D{i + 1:02}" for i in range(12)])

# A tool, the state of the data, a base call, and changes to that call, which are made one at a time.
TABLE = [
    *(
        (tool, "log", base | more, changes)
        for tool, more in [("fit", {}), ("cepip", {"skcs": False, "cmrf": False})]
        for base, changes in [
            (NAMED, SOURCE | CELLS | RELATION | CURVE | {"goi": "NEG1", "direction": "negative"} | NOISE),
            (NAMED | {"k": 5}, {"smoother": "pygam"}),
            (NAMED | NOISE | {"k": 5, "smoother": "pygam"}, {"monotone": True}),
            (NAMED | WRONG, {"check_values": False}),
            (SEARCH, RANK | RARE),
            (SEARCH | {"max_cells": 300}, {"rng": 1}),
            (SEARCH | {"layer": "shallow"}, {"n_partners": 4, "depth_key": "depth"}),
        ]
    ),
    ("cepip", "log", WHOLE, IP | CORE | BAND | {"cmrf": False}),
    ("cepip", "log", WIDE, GATE),
    ("cepip", "log", NAMED | {"cmrf": False}, {"skcs": False}),
    ("cepip", "log", WHOLE | TWO_CROSSINGS, {"crossing": "first"}),
    ("cepip", "log", NAMED | FALLING, {"falling_p": 0.0}),
    ("inflection_point", "done", {}, IP),
    ("inflection_point", "two crossings", {}, {"crossing": "first"}),
    ("inflection_point", "falling", {}, {"falling_p": 0.0}),
    ("skcs", "done", {}, CORE),
    ("band", "done", {}, BAND),
    ("cmrf", "wide", {"repeats": 4}, GATE),
    ("validate", "done", {}, {}),
    ("class_tests", "lax", PERMUTATIONS, dict.fromkeys([*PERMUTATIONS, "max_permuted_cells"], 5) | {"rng": 1}),
    ("donor_shares", "done", {}, {"n_total": "total"}),
    ("associate", "shares", OUTCOME, {"outcomes": ["age"], "predictor": "pct_PreIP", "covariates": ["age"]}),
    ("associate", "shares", OUTCOME, {"min_donors": 13, "donor_table": DONORS}),
    ("associate", "shares", OUTCOME, {"adjust_depth": False, "depth_key": "depth"}),
    ("associate", "shares", OUTCOME | {"outcomes": ["diagnosis"]}, {"reference": "case"}),
    ("compare", "done", COMPARE, {"variables": ["age"], "reference": "case", "covariates": ["age"]}),
    ("compare", "done", COMPARE, {"adjust_depth": False, "depth_key": "depth"}),
    ("compare", "done", {"variables": ["cognition"]}, {"donor_table": DONORS}),
    ("compare", "done on counts", COMPARE | {"depth_key": "depth"}, {"counts_layer": "shallow"}),
    ("compare", "done", COMPARE | {"counts_layer": "log", "depth_key": "depth"}, {"check_values": False}),
    ("deg", "done", {}, {"contrasts": ["PreIP_vs_PostIP"], "unit": "cell", "fdr": 0.5, "lfc": 2.2, "use_raw": True}),
    ("deg", "done", {"use_raw": False}, {"layer": "shallow", "gene_symbols": "symbol"}),
    ("deg", "done", {}, {"min_cells": 99, "min_pct": 0.9, "min_cells_donor": 12, "min_donors": 13}),
    ("deg", "done", {"min_pct": 0.0}, {"min_pct_donors": 0.9, "test": "wilcoxon", "depth_key": "depth"}),
    ("deg", "many genes", {}, {"size_factors": False}),
    ("deg", "done", WRONG, {"check_values": False}),
    ("controls", "done", CONTROLS, {"n_sets": 20, "n_shuffles": 21, "pool_size": 9, "min_de": 0.99}),
    ("controls", "weak", CONTROLS | {"min_de": 0.0}, {"alpha": 0.99}),
    ("controls", "done", CONTROLS, {"gene_sets": {"own": ["HK1", "HK2"]}, "depth_key": "depth", "rng": 1}),
    ("controls", "moved", CONTROLS, {"layer": "moved", "use_raw": True}),
    ("controls", "unchecked", CONTROLS | {"check_values": True}, {"check_values": False}),
    ("stability", "done", {"n_resamples": 3}, {"n_resamples": 2, "with_module": False, "min_donors": 13, "rng": 1}),
    ("stability", "done", {"n_resamples": 8, "with_module": False}, {"level": 0.5}),
    ("bend", "done", {"n_resamples": 99}, {"n_resamples": 49, "level": 0.5, "alpha": 1e-3, "min_donors": 13, "rng": 1}),
    ("screen", "log", GOI, SOURCE | RANK | RARE | {"goi": ["MOD1"], "method": "adjusted", "min_donor_cells": 40}),
    ("screen", "log", GOI | {"rs": 0.3, "tau": 0.2}, {"negative": False}),
    ("screen", "log", GOI | {"max_cells": 300}, {"strata": "sex", "rng": 1}),
    ("screen", "log", GOI | {"method": "adjusted"}, CELLS | {"covariates": ["activity"], "depth_key": "depth"}),
    ("screen", "log", GOI | {"method": "adjusted"}, {"n_partners": 4, "fdr": 0.99}),
    ("screen", "counts", GOI | {"method": "cscore"}, {"min_est": 0.8, "fdr": 0.0, "donor_key": "batch"}),
    ("screen", "log", GOI | WRONG, {"check_values": False}),
    ("programs", "log", {"donor_key": "donor"}, SOURCE | CELLS | {"covariates": ["activity"], "depth_key": "depth"}),
    ("programs", "log", {}, {"n_genes": 40, "min_size": 10, "max_size": 6, "max_cells": 300, "exclude": ["MOD2"]}),
    ("programs", "log", {"max_cells": 300}, {"rng": 1}),
    ("programs", "log", WRONG, {"check_values": False}),
    ("project", "log", PROJECT, {"scale": "rank", "rng": 1, "reference": "grouped"} | CELLS),
    ("project", "log", PROJECT | {"scale": "rank"}, SOURCE | {"depth_key": "depth"}),
    ("project", "log", {"reference": "grouped"}, {"subset": "A"}),
    ("project", "log", PROJECT | WRONG, {"check_values": False}),
    ("check_partners", "screened counts", {}, COUNTS | {"min_est": 0.99, "fdr": 0.0}),
    ("check_partners", "screened counts", WRONG, {"check_values": False}),
    # With and without a screen, `scan` takes different ways.
    *(
        ("scan", start, base, changes)
        for start in ("log", "screened")
        for base, changes in [
            (SCAN, SOURCE | CELLS | RELATION | {"skcs": False, "cmrf": True, "settings": {"k": 4}}),
            (SCAN | WRONG, {"check_values": False}),
        ]
    ),
    ("scan", "log", SCAN, {"gois": ["MOD1"]}),
    ("scan", "log", SCAN | {"layer": "shallow"}, {"depth_key": "depth"}),
    ("scan", "two screens", {"cmrf": False}, {"screen_key": "other"}),
    ("cscore", "counts", {"n_genes": 12}, CSCORE | {"goi": ["GOI"], "groupby": "sex", "min_counts": 1e6}),
    ("cscore", "counts", {"n_genes": 12}, {"donor_key": "donor"}),
    ("diff_cscore", "counts", {"groupby": "sex", "donor_key": "donor", "n_genes": 5}, {"test": "permutation"}),
    ("diff_cscore", "counts", DIFF, CSCORE | {"groupby": "diagnosis", "groups": ["M", "F"], "n_permutations": 7}),
    ("diff_cscore", "counts", DIFF | {"groupby": "cell_type"}, {"donor_key": "batch", "rng": 1}),
    *(
        (tool, "counts", base | more, changes)
        for tool, base in [("cscore", {"n_genes": 12}), ("diff_cscore", DIFF)]
        for more, changes in [
            ({"covariates": ["activity"]}, {"adjust": ["mean"], "covariate_level": "x", "method": "published"}),
            ({"genes": ["GOI", "MOD2", "NEG1"]}, {"gene_symbols": "symbol"}),
            ({"n_genes": 90, "eps": 0.01, "depth_key": "own"}, {"conv": "q95"}),
            (WRONG, {"check_values": False}),
        ]
    ),
]
CASES = [
    pytest.param(tool, start, base, name, value, id=f"{tool}-{start}-{name}")
    for tool, start, base, changes in TABLE
    for name, value in changes.items()
]
FIRST_CALLS = {tool: (start, base) for tool, start, base, _ in reversed(TABLE)}

# Not in `params`: arrays and tables, what the result itself shows, and ways to find an earlier step's input again.
UNSTORED = {"y_spine", "n_total", "donor_table", "gene_sets", "genes", "n_genes", "n_permutations", "screen_key"}
UNSTORED_BY_TOOL = {("cepip", "skcs"), ("cepip", "cmrf"), ("check_partners", "mask_obs"), ("project", "reference")}
UNSTORED_BY_TOOL |= {("controls", name) for name in ("layer", "use_raw", "check_values")}
KEYS = {"screen": "cepip_screen", "check_partners": "cepip_screen", "scan": "cepip_scan"}
KEYS |= {"programs": "cepip_programs", "cscore": "cscore", "diff_cscore": "diff_cscore"}


def arguments(tool):
    return set(inspect.signature(getattr(tl, tool)).parameters)


def tools_with(*names):
    return [tool for tool in tl.__all__ if arguments(tool) & set(names)]


@cache
def state(name):
    with quietly():
        return STATES[name]()


def call(tool, adata, options):
    if options.get("smoother") == "pygam":
        pytest.importorskip("pygam")
    if tool == "project" and isinstance(options["reference"], str):
        options = options | {"reference": state(options["reference"])}
    with quietly():
        return getattr(tl, tool)(adata, **{"copy": True} | options)


def computed(adata, tool, key=None):
    """The numbers, the labels of cells and genes, and the two findings that are stored only in words."""
    key = key or KEYS.get(tool, "cepip")
    entry = adata.uns[key]
    found = {name: matrix.tolist() for name, matrix in entry.get("matrices", {}).items()}
    for name, table in (entry["tables"] | {"summary": entry["summary"]}).items():
        numbers = table.select_dtypes(["number", "bool", "boolean"])
        found[name] = table.filter([*numbers, "gene", "bend_verdict", "controls_finding"]).to_dict("list")
    if key in adata.obsm:
        found["cells"] = adata.obsm[key].to_dict("list")
    return {name: repr(values) for name, values in found.items()}  # so that NaN equals NaN


def stored_params(adata, tool):
    params = adata.uns[KEYS.get(tool, "cepip")]["params"]
    own = params[tool] if isinstance(params.get(tool), dict) else params
    search = own.get("screen") or own
    return params | search | own | {"rng": search.get("seed")}


_BASES = {}


def computed_by_base(tool, start, base):
    if (known := repr((tool, start, base))) not in _BASES:
        _BASES[known] = computed(call(tool, state(start), base), tool)
    return _BASES[known]


@pytest.mark.parametrize("tool", tl.__all__)
def test_the_table_has_every_argument(tool):
    changed = {name for other, _, _, changes in TABLE if other == tool for name in changes}
    tested_below = {"key", "key_added", "copy", "n_jobs", "search"}
    assert changed == arguments(tool) - tested_below - {"adata"}


@pytest.mark.parametrize(("tool", "start", "base", "name", "value"), CASES)
def test_an_argument_changes_the_result_and_is_stored(tool, start, base, name, value):
    result = call(tool, state(start), base | {name: value})
    if name == "check_values" or start == "moved":  # these let a call through
        with pytest.raises(cepip.InputError, match=r"counts|not those that the fit read"):
            call(tool, state(start), base)
    else:
        assert computed(result, tool) != computed_by_base(tool, start, base)
    if name not in UNSTORED and (tool, name) not in UNSTORED_BY_TOOL:
        expected = value if name == "settings" else {name: value}
        assert {name: stored_params(result, tool)[name] for name in expected} == expected


@pytest.mark.parametrize(("name", "value"), [("covariates", ["kept", "depth", "cell_type"]), ("min_donor_cells", 50)])
@pytest.mark.parametrize(("tool", "base"), [("fit", SEARCH), ("cepip", SEARCH), ("scan", SCAN)])
def test_an_argument_of_the_fit_also_reaches_the_search_for_partners(tool, base, name, value):
    def partners(options):
        result = call(tool, state("log"), base | {"layer": "shallow"} | options)
        table = cepip.get.scan(result) if tool == "scan" else cepip.get.table(result, "partners")
        return table["partners" if tool == "scan" else "partner"].tolist()

    assert partners({name: value}) != partners({})


@pytest.mark.parametrize("tool", tl.__all__)
def test_copy_decides_where_the_result_goes(tool):
    start, base = FIRST_CALLS[tool]
    adata, key = state(start).copy(), KEYS.get(tool, "cepip")
    before = adata.uns.get(key)
    copied = call(tool, adata, base | {"copy": True})
    assert adata.uns.get(key) is before
    assert call(tool, adata, base | {"copy": False}) is None
    assert adata.uns[key] is not before
    assert computed(adata, tool) == computed(copied, tool)


@pytest.mark.parametrize("tool", tools_with("key", "key_added"))
def test_the_key_names_the_result(tool):
    start, base = FIRST_CALLS[tool]
    adata, default = state(base.get("reference", start)).copy(), KEYS.get(tool, "cepip")
    for slot in (adata.uns, adata.obsm):
        if default in slot:
            slot["mine"] = slot.pop(default)
    adata.obs = adata.obs.rename(columns=lambda name: name.replace(default, "mine"))
    named = dict.fromkeys(arguments(tool) & {"key", "key_added"}, "mine")
    result = call(tool, adata, base | named | {"reference": adata} if tool == "project" else base | named)
    assert default not in result.uns
    assert computed(result, tool, "mine") == computed_by_base(tool, start, base)


@pytest.mark.parametrize("tool", tools_with("n_jobs"))
def test_n_jobs_sets_the_threads_and_not_the_result(tool):
    start, base = FIRST_CALLS[tool]
    # One subset may be too little work to share out.
    if start in {"done", "wide", "lax"}:
        start = "grouped"
    elif "goi" in base:
        base = base | {"groupby": "cell_type"}
    init = ThreadPoolExecutor.__init__
    with mock.patch.object(ThreadPoolExecutor, "__init__", autospec=True, side_effect=init) as pools:
        result = call(tool, state(start), base | {"n_jobs": 3})
    assert 3 in {made.args[1] for made in pools.call_args_list}
    assert computed(result, tool) == computed_by_base(tool, start, base)


@pytest.mark.parametrize(("tool", "start", "base"), [("cepip", "log", WIDE), ("cmrf", "wide", {"repeats": 4})])
def test_the_exhaustive_search_tries_more_and_finds_the_same(tool, start, base):
    fast, full = (call(tool, state(start), base | {"search": search}) for search in ("fast", "exhaustive"))
    pd.testing.assert_frame_equal(cepip.get.cells(fast), cepip.get.cells(full))
    assert len(cepip.get.table(fast, "gate_history")) < len(cepip.get.table(full, "gate_history"))
    assert stored_params(full, tool)["search"] == "exhaustive"


FLAGS = SOURCE | CELLS | RELATION | RANK | RARE | CORE | BAND | GATE | IP | CURVE | NOISE
FLAGS |= {"direction": "negative", "crossing": "first", "n_partners": 4, "n_jobs": 3, "exclude": ["MOD1", "MOD2"]}
RUN_CASES = [
    *(
        (f"--{name.replace('_', '-')} {'' if value is True else ' '.join(map(str, np.ravel(value)))}", {name: value})
        for name, value in FLAGS.items()
        if name in METHOD_OPTIONS
    ),
    ("--goi MOD1", {"goi": "MOD1"}),
    ("--depth-key depth", {"depth_key": "depth"}),
    ("--exclude MOD1", {"exclude": "MOD1"}),
    ("--no-check-values", {"check_values": False}),
    ("--no-cmrf", {"cmrf": False}),
    ("--no-skcs", {"skcs": False, "cmrf": False}),
]


def test_every_option_of_run_has_a_case():
    assert set(METHOD_OPTIONS) <= set(FLAGS)


@pytest.mark.parametrize(("flags", "expected"), RUN_CASES, ids=[flags for flags, _ in RUN_CASES])
def test_run_hands_on_a_flag_and_otherwise_the_defaults(flags, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("cepip._cli.run.read_file", lambda *_, **__: cohort())
    signature = inspect.signature(tl.cepip)
    with mock.patch.object(tl, "cepip", side_effect=cepip.InputError("Far enough.")) as tool:
        main(["run", str(tmp_path / "data.h5ad"), "--out", str(tmp_path / "out"), "--goi", "GOI", *flags.split()])
    given = signature.bind(*tool.call_args.args, **tool.call_args.kwargs).arguments
    del given["adata"]
    changed = {name: value for name, value in given.items() if value != signature.parameters[name].default}
    assert changed == {"goi": "GOI", "exclude": []} | expected
