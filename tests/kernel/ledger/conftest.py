from contextlib import closing

import pytest

from tests.harness import Broker
from tests.kernel.ledger.history import live_through, shop_config


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    with closing(shop_config(Broker(tmp_path_factory.mktemp("history")))) as broker:
        return live_through(broker.start())


@pytest.fixture
def copy(history, serve):
    """A stopped broker whose home is a copy of the history's."""
    return history.copy(serve)


@pytest.fixture
def auditor(serve):
    """Runs commands with no home and no broker."""
    return serve(start=False)
