from contextlib import ExitStack

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.harness")

from tests.harness import Broker  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


def _brokers(tmp_path_factory):
    with ExitStack() as running:

        def serve(config=None, *, start=True, **options):
            broker = Broker(tmp_path_factory.mktemp("broker"), config, **options)
            running.callback(broker.close)
            return broker.start() if start else broker

        yield serve


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(config)` starts a broker that lasts for one test."""
    yield from _brokers(tmp_path_factory)


@pytest.fixture(scope="module")
def serve_for_module(tmp_path_factory):
    """For tests that can share a broker, each with agents of its own. Starting one takes about a second."""
    yield from _brokers(tmp_path_factory)
