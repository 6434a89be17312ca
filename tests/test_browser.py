"""The report in a real browser: on a desk, on a phone and on paper."""

import os
import shutil
from importlib.util import find_spec

import numpy as np
import pytest

import cepip

from support import quietly

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
A4_TEXT_WIDTH = 672
LONG = "CD4-positive_alpha-beta_memory_T_cell_of_the_peripheral_blood_and_lymph"

pytestmark = pytest.mark.skipif(
    not (BROWSER and find_spec("playwright")) and not os.environ.get("CEPIP_NEEDS_BROWSER"),
    reason="needs Playwright, and Chromium on the PATH",
)

# What sticks out of the page, unless it is a figure that scrolls by itself, and the cells that their text overflows.
STICKING_OUT = """() => [...document.body.querySelectorAll("*")]
    .filter(part => getComputedStyle(part.parentElement).overflowX != "auto")
    .filter(part => part.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (part.matches("td, th") && part.scrollWidth > part.clientWidth + 1))
    .map(part => part.outerHTML.slice(0, 100))"""
SHOWN_IN_FOLDS = "() => [...document.querySelectorAll('details > :not(summary)')].map(part => part.checkVisibility())"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert BROWSER, "Chromium is not on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)


@pytest.fixture(scope="module", params=["one", "several"])
def report(request, _toy, tmp_path_factory):
    adata, is_one = _toy.copy(), request.param == "one"
    adata.obs["cell_type"] = np.resize([LONG, "B"], adata.n_obs)
    adata.obs["diagnosis"] = adata.obs["diagnosis"].cat.rename_categories({"case": LONG})
    chosen = {"donor_key": "donor", "groupby": None if is_one else "cell_type"}
    with quietly():
        cepip.tl.programs(adata, **chosen)
        cepip.tl.cepip(adata, "GOI", cmrf=False, **chosen)
        cepip.tl.donor_shares(adata)
        cepip.tl.deg(adata, ["PostIP_vs_PreIP", "PostIP_vs_NMPost"])
        cepip.tl.controls(adata, n_sets=19)
        cepip.tl.associate(adata, ["cognition", "diagnosis"])
        for key in ("cepip", "cepip_programs"):
            cepip.tl.compare(adata, "diagnosis", counts_layer="counts", key=key)
        cepip.tl.diff_cscore(adata, "diagnosis", donor_key="donor", n_genes=8, layer="counts", depth_key="total_counts")
    folder = tmp_path_factory.mktemp("report")
    return cepip.save(adata, folder, source=f"{LONG}.h5ad", checks=False, figures=is_one, dpi=20)


@pytest.fixture
def page(browser, report):
    page, requested = browser.new_page(offline=True), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert [url for url in requested if not url.startswith("data:")] == [report.as_uri()]


@pytest.mark.parametrize("width", [1300, 400])
def test_the_page_fits_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert not any(page.evaluate(SHOWN_IN_FOLDS))
    for fold in page.locator("summary").all():
        fold.click()
    assert set(page.evaluate(SHOWN_IN_FOLDS)) == {True}
    assert page.evaluate(STICKING_OUT) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_every_link_leads_to_its_heading(page):
    links = page.locator("nav a, .index a").all()
    assert len(links) >= 8
    for link in links:
        link.click()
        target = page.locator(":target")
        assert target.inner_text().startswith(link.inner_text())
        assert -1 <= target.bounding_box()["y"] < page.viewport_size["height"]


def test_print_unfolds_everything_and_clips_nothing(page):
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    assert set(page.evaluate(SHOWN_IN_FOLDS)) == {True}
    assert page.evaluate(STICKING_OUT) == []
