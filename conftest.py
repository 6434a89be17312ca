"""Settings that the tests and the docstrings' examples share."""

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Keep `clear_cache` away from the user's downloads, and close the figures."""
    monkeypatch.setenv("CEPIP_CACHE", str(tmp_path))
    yield
    plt.close("all")
