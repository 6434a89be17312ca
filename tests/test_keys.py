"""Which stored result a call means when it is given no key."""

import pytest

import cepip
from cepip import get, pl, tl

from support import PARTNERS, assert_same_table


def test_the_only_programs_need_no_key(toy):
    tl.programs(toy, donor_key="donor")
    tl.compare(toy, "diagnosis")
    assert_same_table(get.compare(toy), get.compare(toy, key="cepip_programs"))
    assert "n_programs" in get.summary(toy)
    new = cepip.datasets.toy()
    tl.project(new, toy)
    assert "program" in get.project(new)


def test_the_only_analysis_needs_no_key(toy, tmp_path):
    tl.programs(toy, donor_key="donor")
    tl.fit(toy, "GOI", PARTNERS, key_added="mine")
    tl.inflection_point(toy)
    assert ("mine_ip_side" in toy.obs, "cepip" in toy.uns) == (True, False)
    assert pl.fit(toy, show=False).has_data()
    assert "mine" in (cepip.save(toy, tmp_path, figures=False, checks=False).parent / "01_settings.json").read_text()


def test_of_several_results_only_the_usual_one_needs_no_key(toy):
    for key in ("a", "b"):
        tl.fit(toy, "GOI", PARTNERS, key_added=key)
    with pytest.raises(cepip.InputError, match="Pass as `key` one of 'a', 'b'"):
        tl.inflection_point(toy)
    tl.fit(toy, "GOI", PARTNERS[:2])
    assert get.partners(toy, "GOI") == list(PARTNERS[:2])
    assert len(get.table(toy, "partners")) == 2
