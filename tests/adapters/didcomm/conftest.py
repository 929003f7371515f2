import pytest

from tests.adapters.didcomm.peers import Peers


@pytest.fixture(scope="module")
def peers():
    with Peers() as running:
        yield running
