import pytest

from tests.adapters.models.server import ModelServer


@pytest.fixture(scope="module")
def server():
    with ModelServer() as running:
        yield running
