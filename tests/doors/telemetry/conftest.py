import pytest

from tests.doors.telemetry.collector import Collector


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running
