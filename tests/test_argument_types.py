"""Arguments of the wrong type are refused by name, and those that only look different are taken."""

import inspect
import pickle
import typing
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cepip
from cepip._read.expression import Exclude
from cepip._read.population import Mask
from cepip._runtime.arguments import conform

from support import PARTNERS, assert_same_analysis, quietly, refused

PUBLIC = [
    getattr(module, name) for module in (cepip.tl, cepip.get, cepip.pl, cepip.datasets) for name in module.__all__
]
REQUIRED = {
    "variables": "sex",
    "goi": "GOI",
    "groupby": "sex",
    "donor_key": "donor",
    "outcomes": "age",
    "name": "summary",
    "folder": "out",
    "reference": "results.h5ad",
}
NEVER_RIGHT = [
    object(),
    1j,
    b"GOI",
    len,
    np.zeros((2, 2)),
    np.array(1),
    np.array([1j]),
    [[1], [1, 2]],
    {(): object},
    pd.NA,
]


@pytest.mark.parametrize("function", [*PUBLIC, cepip.save], ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_every_argument_is_checked(function, analysed):
    parameters, hints = inspect.signature(function).parameters, typing.get_type_hints(function)
    given = REQUIRED | {"adata": analysed}
    required = {name: given[name] for name, parameter in parameters.items() if parameter.default is parameter.empty}
    for name in parameters.keys() - {"subset", "groups"}:  # levels can be anything
        for value in NEVER_RIGHT:
            with pytest.raises(cepip.InputError, match=f"^`{name}` must be"):
                function(**required | {name: value})
        if parameters[name].default is not inspect.Parameter.empty:
            conform(name, parameters[name].default, hints[name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expressed_only": "False"}, "`expressed_only` must be True or False, not 'False'"),
        ({"layer": ["counts"]}, r"`layer` must be one name or None, not \['counts'\]"),
        ({"rs": "high"}, "`rs` must be a number or None, not 'high'"),
        ({"k": True}, "`k` must be a whole number or 'prss', not True"),
        ({"copy": 2}, "`copy` must be True or False"),
        ({"partners": pd.DataFrame(columns=PARTNERS)}, "a list of names or None, not the DataFrame"),
    ],
)
def test_the_message_says_what_was_given_and_what_is_wanted(toy, options, message):
    with refused(toy, message):
        cepip.tl.fit(toy, "GOI", **options)


@pytest.mark.parametrize(
    "kind", [tuple, set, iter, np.array, pd.Index, pd.Series, pd.Categorical, lambda names: dict.fromkeys(names).keys()]
)
def test_names_come_in_any_collection(kind):
    for hint in (str | Sequence[str] | None, Exclude):
        assert list(conform("partners", kind(PARTNERS), hint)) == PARTNERS


@pytest.mark.parametrize("mask", [np.ones(3, bool), pd.Series([True]), pd.array([True, None]), [True, False]])
def test_masks_are_passed_on_as_they_are(mask):
    assert conform("mask_obs", mask, Mask) is mask


def test_lookalikes_give_the_same_result(toy):
    plain = {"k": 5, "gamma": 2.0, "expressed_only": True, "direction": "positive", "copy": True}
    alike = {"k": np.int8(5), "gamma": 2, "expressed_only": np.True_, "direction": np.str_("positive"), "copy": 1}
    with quietly():
        assert_same_analysis(
            cepip.tl.fit(toy, "GOI", PARTNERS, **plain),
            cepip.tl.fit(toy, np.str_("GOI"), iter(PARTNERS), covariates=None, rng=np.random.SeedSequence(0), **alike),
        )


@pytest.mark.parametrize(("kind", "advice"), [("MuData", "one modality"), ("SpatialData", "one table")])
def test_a_container_of_several_anndatas_is_refused_with_advice(kind, advice):
    with pytest.raises(cepip.InputError, match=f"must be an AnnData.*{advice}"):
        cepip.tl.fit(type(kind, (), {})(), "GOI")


def test_functions_still_behave_as_functions(toy):
    assert pickle.loads(pickle.dumps(cepip.tl.fit)) is cepip.tl.fit
    with pytest.raises(TypeError, match=r"fit\(\) got an unexpected keyword argument 'doner_key'"):
        cepip.tl.fit(toy, "GOI", doner_key="donor")
    with pytest.raises(TypeError, match="positional"):
        cepip.tl.fit(toy, "GOI", PARTNERS, "donor")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cepip.tl.fit(toy, "GOI", PARTNERS, donor_key="donor", mask_obs=np.arange(toy.n_obs) % 20 == 0)
    assert {Path(warning.filename) for warning in caught} == {Path(__file__)}
