"""State and long calls, with the broker's times set so short that a client outlasts them."""

import json
from contextlib import ExitStack, closing

import pytest

from tests.adapters.mcp.upstream.support import keeper
from tests.harness import program
from tests.oracle.client import Client
from tests.oracle.support import mirror
from tests.oracle.wires import Stdio

HASTY = {"timeouts": {"call": "200ms"}}


def test_a_value_is_still_there_after_a_pause(oracle):
    def scenario(route):
        client, other = route.connect(), route.connect()
        client.text("remember", a=1)
        other.text("work", seconds=1)
        return json.loads(client.text("remember"))

    server = mirror(eras=["legacy"])
    assert oracle.compare(server, scenario, routes=["door", "combined"], settings={"idle": "100ms"}) == {"a": 1}


def test_an_imported_servers_silent_call_outlasts_the_default_timeout(oracle):
    def scenario(route):
        client = route.connect()
        client.list()
        return client.text("work", seconds=1)

    assert "done" in oracle.compare(mirror(), scenario, routes=["imported"], config=HASTY)


def test_any_call_that_reports_progress_outlasts_it(oracle):
    def scenario(route):
        client = route.connect()
        client.list()
        return client.call("work", {"steps": 40, "seconds": 1.5}, progress=True)["content"][0]["text"]

    assert "done" in oracle.compare(mirror(eras=["legacy"]), scenario, config={"timeouts": {"call": "700ms"}})


def test_two_windows_of_an_imported_server_keep_their_own_state(oracle):
    def scenario(route):
        windows = [route.connect() for _ in range(2)]
        for number, window in enumerate(windows):
            window.text("remember", window=number)
        windows[0].close()
        route.connect().text("remember", window=2)
        return json.loads(windows[1].text("remember"))

    assert oracle.compare(mirror(), scenario, routes=["imported"]) == {"window": 1}


@pytest.mark.parametrize(("caps", "served"), [({}, 72), ({"children": 8}, 7)])
def test_six_windows_with_a_dozen_imported_servers_meet_a_cap_only_if_one_is_set(serve, caps, served):
    own = {"isolation": "per-session", "imported_for": ["operator"]}
    names = [f"s{number}" for number in range(12)]
    broker = serve({"caps": caps, "mcpServers": {name: keeper(**own) for name in names}})

    def dial(receive):
        return Stdio(
            receive,
            [program("substrate"), "stdio", "--as", "operator"],
            cwd=broker.folder,
            env=broker.env,
            log=broker.folder / "stderr.log",
        )

    with ExitStack() as stack:
        windows = [stack.enter_context(closing(Client([], dial))) for _ in range(6 if served > 12 else 1)]
        results = []
        for window in windows:
            window.greet()
            results += [window.call(f"{name}__add", {"item": name}) for name in names]
    assert len({result["structuredContent"]["pid"] for result in results if not result.get("isError")}) == served
    assert all("caps.children" in result["content"][0]["text"] for result in results if result.get("isError"))
