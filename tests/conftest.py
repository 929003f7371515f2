import gc
import itertools
import os
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

# Container images often forbid it, and then each of some hundreds of brokers would compile all the source again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("tests.harness", "tests.adapters.mcp.door.callers")

from tests.harness import Broker  # noqa: E402
from tests.postgres import Postgres  # noqa: E402
from tests.raw import LAB  # noqa: E402
from tests.relay import Relay  # noqa: E402

_numbers = itertools.count()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--passed", type=Path, metavar="FILE", help="leave out the tests in FILE, and add those that pass")


def pytest_terminal_summary(terminalreporter, config):
    if (passed := config.getoption("passed")) and not hasattr(config, "workerinput"):
        with passed.open("a") as file:
            file.writelines(f"{report.nodeid}\n" for report in terminalreporter.stats.get("passed", ()))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if (passed := config.getoption("passed")) and passed.exists():
        done = set(passed.read_text().splitlines())
        items[:] = [item for item in items if item.nodeid not in done]
    for item in items:
        for fixture, marker in (("postgres", "postgres"), ("browser", "slow")):
            if fixture in item.fixturenames:
                item.add_marker(marker)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The thousands of tests, and all that they import, last to the end. Looking for garbage there takes seconds."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    """Shared by all the tests of a process. One that stops the database makes a `Postgres` of its own."""
    server = Postgres()
    try:
        yield server.start()
    finally:
        server.close()


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def new_store(request):
    """Runs a test on each database. `serve(config, store=new_store())` gives a broker an empty one."""
    return request.getfixturevalue("postgres").new_store if request.param == "postgres" else lambda: None


def _brokers(request, tmp_path_factory):
    with ExitStack() as running:

        def serve(config=None, *, start=True, beside=None, **options):
            """`beside` is a broker on PostgreSQL, of which this is to be another node. `store=None` is SQLite."""
            if os.environ.get("TEST_STORE") == "postgres" and not beside and "store" not in options:
                options["store"] = request.getfixturevalue("postgres").new_store()
            folder = tmp_path_factory.mktemp("broker")
            broker = beside.sibling(folder) if beside else Broker(folder, config, **options)
            running.callback(broker.close)
            return broker.start() if start else broker

        yield serve


@pytest.fixture
def serve(request, tmp_path_factory):
    """`serve(config)` starts a broker that lasts for one test."""
    yield from _brokers(request, tmp_path_factory)


@pytest.fixture(scope="module")
def serve_for_module(request, tmp_path_factory):
    """For tests that can share a broker, each with agents of its own. Starting one takes about a second."""
    yield from _brokers(request, tmp_path_factory)


@pytest.fixture(scope="module")
def broker(serve_for_module):
    """Serves lab.py. A folder or a file that needs another config has a fixture of this name."""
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
