"""The plots of a projection, whose points are new cells and whose curves are the reference's."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

import cepip
from cepip import get, pl, tl
from cepip._report.contents import plots_of
from cepip._report.part import Part
from cepip._store.stored import Stored

from support import quietly, shallow_cohort

PARTNERS = [f"g{i}" for i in range(1, 8)]
PROGRAMS = {"key": "cepip_programs"}


def analyse(**options):
    with quietly():
        return tl.cepip(shallow_cohort(0, n_cells=2000), "g0", PARTNERS, donor_key="donor", copy=True, **options)


def project(reference, adata=None, **options):
    with quietly():
        return tl.project(adata or shallow_cohort(1, n_cells=1000), reference, copy=True, **options)


def words(drawn):
    return " ".join(" ".join(text.get_text() for text in drawn.figure.findobj(Text)).split())


@pytest.fixture(scope="module")
def reference():
    adata = analyse(repeats=4)
    tl.programs(adata, donor_key="donor")
    return adata


@pytest.fixture(scope="module")
def projected(reference):
    adata = project(reference)
    adata.obs["case"] = np.unique(adata.obs["donor"], return_inverse=True)[1] % 2 == 1
    with quietly():
        tl.compare(adata, "case")
    return adata


@pytest.fixture(autouse=True)
def _tidy():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", ["prss", "rskfcv", "validate", "bend", "controls", "stability"])
def test_figures_of_the_fitting_are_left_to_the_reference(projected, name):
    with pytest.raises(cepip.InputError, match=r"is a projection.*of the reference"):
        getattr(pl, name)(projected)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fit", {}, "Curve of the reference"),
        ("compare", {"panel": "D"}, "Curve of the reference"),
        ("overview", {"panel": "A"}, "Curve of the reference's core"),
        ("residual", {}, "The reference's best-explained cells cross"),
        ("pitcher", {}, "In the reference, Spearman"),
        ("band", {"panel": "A"}, "Spine of the reference"),
        ("band", {"panel": "C"}, "95% of the reference's core"),
        ("rskfcv", {"panel": "Q"}, "Classes by state"),
    ],
)
def test_what_was_fitted_is_named_as_the_references(projected, name, options, expected):
    text = words(getattr(pl, name)(projected, show=False, **options))
    assert expected in text
    assert "Curve of all cells" not in text
    assert "reference's scale" not in text


def test_the_reports_caption_says_whose_curve_it_is(projected):
    captions = {plot.label: plot.caption for plot in plots_of(Part(Stored(projected, "cepip"), "all", ""))}
    assert "are the reference's" in captions["fit"]


def test_mapped_values_say_so_and_zeros_are_those_measured(reference):
    adata = shallow_cohort(1, n_cells=1000)
    adata.X = adata.X.toarray()
    adata.X[:950, 0] = 0  # more than the reference has, so that they are mapped to another value
    ax = pl.fit(project(reference, adata, scale="rank"), show=False)
    assert ax.get_xlabel() == "g0, on the reference's scale"
    assert f"g0 is 0 in {np.mean(adata.X[:, 0] == 0):.0%}" in words(ax)


def test_a_step_that_stopped_in_the_reference_says_where():
    adata = project(analyse(s_min=1, k_min=1))
    for plot in (pl.pitcher, pl.copula, pl.module):
        assert "in the reference: the SKCS core of 0 cells" in words(plot(adata, show=False))


def test_programs_report_their_replication_and_no_held_out_test(reference):
    adata = project(reference, **PROGRAMS)
    assert get.project(adata, **PROGRAMS)["replicates"][0]
    text = words(pl.programs(adata, show=False))
    assert "; replicates here" in text
    assert not re.search(r"\bnan\b|held-out", text)
    assert "in held-out donors, p" in words(pl.programs(reference, panel="B", show=False))


def test_programs_in_too_few_cells_say_so(reference):
    adata = project(reference, shallow_cohort(1, n_cells=1000)[:8].copy(), **PROGRAMS)
    assert "too few to correlate" in words(pl.programs(adata, show=False))


@pytest.mark.parametrize("key", ["cepip", "cepip_programs"])
def test_cells_without_donors_are_saved(reference, tmp_path, key):
    adata = shallow_cohort(1, n_cells=300)
    del adata.obs["donor"]
    report = cepip.save(project(reference, adata, key=key), tmp_path, figures=False)
    assert "replication is tested across cells" in report.read_text("utf-8")
