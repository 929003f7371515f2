import pytest

from tests.didcomm.peers import Peers


@pytest.fixture(scope="module")
def peers():
    with Peers() as running:
        yield running
