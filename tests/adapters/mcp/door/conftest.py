import re
from contextlib import ExitStack, closing

import pytest

from tests.adapters.mcp.door.callers import ERAS, Agent, versatile
from tests.adapters.mcp.door.launching import Lines


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module({"mcpServers": {era: versatile(era) for era in ERAS}})


@pytest.fixture
def enrol():
    """`enrol(broker, *rights)`. Whatever the test then does, the broker's log must show no fault of its own."""
    operators = {}
    with ExitStack() as agents:

        def enrol(broker, *allow):
            operators[broker] = operators.get(broker) or agents.enter_context(broker.client())
            return agents.enter_context(closing(Agent(broker, operators[broker], *allow)))

        yield enrol
    for broker in operators:
        assert not re.findall(r"^\S+ \S+ error .*|^Traceback.*", broker.log, re.MULTILINE)


@pytest.fixture
def agent(enrol, broker):
    """`agent(*rights)` on the module's broker. With none given, it has all."""
    return lambda *allow: enrol(broker, *allow)


@pytest.fixture
def launch():
    """`launch(broker, era, *options)` runs `substrate stdio`. A variable that is None in `env` is unset."""
    with ExitStack() as running:

        def launch(broker, era, *args, env=None, cwd=None):
            client = Lines(broker, era, args or ["--as", "ada", "--server", "talk"], env or {}, cwd)
            running.enter_context(client.process)
            running.callback(client.reader.join)
            running.callback(client.process.kill)
            return client

        yield launch


@pytest.fixture(params=ERAS, ids="{} client".format)
def era(request):
    return request.param


@pytest.fixture(params=[*ERAS, "grpc"], ids="{} client".format)
def kind(request):
    return request.param


@pytest.fixture(params=ERAS, ids="{} server".format)
def server(request):
    return request.param
