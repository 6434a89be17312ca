"""Settings that the tests and the docstrings' examples share."""

import logging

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


@pytest.fixture(autouse=True)
def faults():
    """Fail on any fault that a run or a save has outlived. A test that causes one takes it from this list."""
    records, logger = [], logging.getLogger("cepip.faults")
    handler = logging.Handler()
    handler.emit = records.append
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    yield records
    logger.removeHandler(handler)
    if records:
        raise AssertionError(records[0].getMessage()) from records[0].exc_info[1]
