import itertools
from contextlib import closing

import pytest

from tests.core.raw import LAB
from tests.core.relay import Relay

_numbers = itertools.count()


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(LAB)


@pytest.fixture
def name():
    return f"agent{next(_numbers)}"


@pytest.fixture
def agent(broker, name):
    """The client of a fresh agent, called `name`, that may call all of lab.py."""
    return broker.enrol(name, "lab.*")


@pytest.fixture
def gate(tmp_path):
    """The file that lab.py's waiting tools wait for. It appears at the end of the test at the latest."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").touch()
    return tmp_path / "marks"


@pytest.fixture
def relay(broker):
    with closing(Relay(broker)) as relay:
        yield relay
