import pytest

import cepip

from support import quietly


@pytest.fixture(scope="session")
def _toy():
    return cepip.datasets.toy()


@pytest.fixture
def toy(_toy):
    return _toy.copy()


@pytest.fixture(scope="session")
def _analysed(_toy):
    with quietly():
        return cepip.tl.cepip(_toy, "GOI", donor_key="donor", copy=True)


@pytest.fixture
def analysed(_analysed):
    """The toy after the whole method."""
    return _analysed.copy()
