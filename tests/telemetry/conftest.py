import pytest

from tests.telemetry.collector import Collector


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running
