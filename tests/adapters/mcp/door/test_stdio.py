"""`substrate stdio`, through the official SDK's client and through raw lines."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters, types

from substrate_adapters.mcp.protocol import ACKNOWLEDGED, LISTEN, SUBSCRIPTION_ID, UPDATED
from tests.adapters.mcp.door.launching import INITIALIZE
from tests.adapters.mcp.upstream.support import noted
from tests.daemon.test_daemon import tls  # noqa: F401
from tests.harness import BIN, PATIENCE, eventually

pytestmark = pytest.mark.slow

URI = "note://today"
TOOLS_CHANGED = "notifications/tools/list_changed"
CANCELLED = "notifications/cancelled"
ERAS = pytest.mark.parametrize("era", ["legacy", "modern"])
WAYS = pytest.mark.parametrize("way", ["socket", "http"])


def start(serve, way="socket", **settings):
    """A folder in the socket's place stands for a file system that has no sockets, and leaves HTTP as the way."""
    broker = serve(start=False)
    if way == "http":
        (broker.home / "mcp.sock").mkdir(parents=True)
        broker.home.chmod(0o700)
    settings |= {"grpc": "127.0.0.1:0", "http": "127.0.0.1:0"}
    broker.journal = broker.folder / "journal"
    script = str(Path(__file__).with_name("talkative.py"))
    server = {"command": sys.executable, "args": ["-S", script], "env": {"JOURNAL": broker.journal}}
    broker.configure({"mcpServers": {"talk": server}, "timeouts": {"drain": "1s"}} | settings)
    broker.start().enrol("ada", "talk.*")
    return broker


def received(broker, tool):
    return [call for call in noted(broker.journal, "tools/call") if call["params"]["name"] == tool]


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return start(serve_for_module, doors={"mcp": "127.0.0.1:0"})


@pytest.fixture(params=["socket", "http"])
def launch_either(request, launch):
    """Like `launch`, once for each way to the door."""
    over_http = request.param == "http"
    return lambda broker, *args: launch(broker, *args, env={"SUBSTRATE_URL": broker.address} if over_http else {})


@pytest.mark.anyio
@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_official_client_lists_calls_reads_and_is_asked(broker, mode, version):
    steps = []

    async def agree(context, params):
        return types.ElicitResult(action="accept", content={"sure": params.message == "Sure?"})

    async def stepped(progress, total, message):
        steps.append(progress)

    command = StdioServerParameters(command=str(BIN / "substrate"), args=["stdio", "--as", "ada"], env=broker.env)
    with anyio.fail_after(PATIENCE):
        async with Client(command, mode=mode, elicitation_callback=agree) as client:
            assert client.protocol_version == version
            assert "talk__echo" in [tool.name for tool in (await client.list_tools()).tools]
            assert (await client.call_tool("talk__route", {"region": "Zürich"})).structured_content[
                "region"
            ] == "Zürich"
            assert (await client.call_tool("talk__confirm")).structured_content["answer"]["content"] == {"sure": True}
            await client.call_tool("talk__steps", {"count": 3}, progress_callback=stepped)
            assert (await client.read_resource(URI)).contents[0].text == "sunny"
            assert steps == [1, 2, 3]
            if mode == "auto":
                async with client.listen(resource_subscriptions=[URI]) as events:
                    await client.call_tool("talk__touch")
                    assert (await anext(aiter(events))).uri == URI


@ERAS
def test_calls_overlap_arrive_exactly_and_can_be_cancelled(broker, launch_either, era):
    client, before = launch_either(broker, era), len(noted(broker.journal, CANCELLED))
    hangs = len(received(broker, "hang"))
    hanging = client.begin("hang")
    many = {client.begin("echo", number=2**80 + n): 2**80 + n for n in range(30)}
    assert {one: client.response(one)["result"]["structuredContent"]["number"] for one in many} == many
    text = "é\u2028" + "x" * 5 * 2**20
    assert client.call("echo", text=text) == {"text": text}

    eventually(lambda: len(received(broker, "hang")) > hangs)
    client.notify(CANCELLED, requestId=hanging)
    eventually(lambda: len(noted(broker.journal, CANCELLED)) > before)
    at_once = [client.begin("hang") for _ in range(5)]
    for one in at_once:
        client.notify(CANCELLED, requestId=one)
    client.call("echo")
    eventually(lambda: broker.admin("status")["running_calls"] == 0)
    assert client.end() == ""
    assert not any(map(client.responses, [hanging, *at_once]))


def test_a_bad_line_gets_an_error_and_the_next_is_served(broker, launch_either):
    client = launch_either(broker, "legacy")
    for line in (b"", b"{broken", b"\xff", b"[]", b"7", b'{"jsonrpc": "2.0", "id": null, "method": "ping"}'):
        client.write(line)
    client.write(b'{"jsonrpc": "2.0", "id": "twice", "method": "ping", "params": {"a": 1, "a": 2}}')
    client.write(b'{"jsonrpc": "2.0", "id": "long", "method": "ping", "params": {"a": %b}}' % (b"9" * 5000))
    client.write(b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": 18446744073709551617, "method": "ping"}\r')
    client.write([{"jsonrpc": "2.0", "id": name, "method": "ping"} for name in "ab"])
    assert "caps.body" in client.response(client.begin("echo", text="x" * 20 * 2**20))["error"]["message"]
    client.end()
    assert [one["error"]["code"] for one in client.responses(None)] == [-32700] * 2 + [-32600] * 3
    assert "appears twice" in client.response("twice")["error"]["message"]
    assert "digits" in client.response("long")["error"]["message"]
    assert client.response(2**64 + 1)["result"] == {}
    assert [sorted(one["id"] for one in batch) for batch in client.heard if isinstance(batch, list)] == [["a", "b"]]


def test_search_lists_two_tools_and_a_hidden_one_still_gets_its_headers(broker, launch_either):
    client = launch_either(broker, "modern", "--as", "ada", "--search")
    assert len(client.tools()) == 2
    assert client.call("talk__route", region="north") == {"region": "north"}
    for method in ("no/such", "née"):
        assert "error" in client.response(client.send(method))
    assert client.end() == ""


def test_the_end_of_input_finishes_what_is_open_though_the_streams_are_files(broker, tmp_path):
    requests = [("initialize", INITIALIZE), ("tools/call", {"name": "talk__confirm"}), ("tools/list", {})]
    lines = [{"jsonrpc": "2.0", "id": n, "method": one[0], "params": one[1]} for n, one in enumerate(requests)]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    with (tmp_path / "in").open() as given, (tmp_path / "out").open("w") as taken:
        command = [BIN / "substrate", "stdio", "--as", "ada"]
        subprocess.run(command, env=broker.env, stdin=given, stdout=taken, timeout=PATIENCE, check=True)
    said = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert sorted(one["id"] for one in said if "result" in one) == [0, 1, 2]


def test_a_signal_ends_the_session_and_with_it_the_open_call(broker, launch_either):
    client, hangs = launch_either(broker, "legacy"), len(received(broker, "hang"))
    hanging = client.begin("hang")
    eventually(lambda: len(received(broker, "hang")) > hangs)
    client.process.send_signal(signal.SIGTERM)
    client.end()
    assert client.response(hanging)["error"]["data"] == {"reason": "CANCELLED"}
    eventually(lambda: broker.admin("status")["running_calls"] == 0)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
@WAYS
def test_a_restart_costs_only_the_calls_in_flight(serve, launch, how, way):
    broker = start(serve, way)
    legacy, modern = clients = launch(broker, "legacy"), launch(broker, "modern")
    legacy.send("logging/setLevel", level="error")
    legacy.response(legacy.send("resources/subscribe", uri=URI))
    listening = modern.send(LISTEN, notifications={"toolsListChanged": True, "resourceSubscriptions": [URI]})
    legacy.begin("confirm")  # first, since a legacy server does not say which of an agent's calls it asks about
    (stale,) = eventually(lambda: legacy.told("elicitation/create"))
    in_flight = [client.begin("hang") for client in clients]
    eventually(lambda: len(received(broker, "hang")) == 2 and modern.told(ACKNOWLEDGED))

    broker.stop(how)
    for client, request_id in zip(clients, in_flight, strict=True):
        response = client.response(request_id)
        assert "error" in response or response["result"]["isError"]
        client.heard[:] = [one for one in client.heard if one.get("method") not in (TOOLS_CHANGED, UPDATED)]
    meanwhile = [client.begin("echo", at="night") for client in clients]
    broker.start()
    for client, request_id in zip(clients, meanwhile, strict=True):
        assert client.response(request_id)["result"]["structuredContent"] == {"at": "night"}
    eventually(lambda: all(client.told(TOOLS_CHANGED) and client.told(UPDATED) for client in clients))
    for client in clients:  # a client of each era has its own process
        client.call("touch")
    eventually(lambda: all(len(client.told(UPDATED)) == 2 for client in clients))
    legacy.call("chat")
    assert [one["params"]["level"] for one in eventually(lambda: legacy.told("notifications/message"))] == ["error"]
    assert {one["params"]["_meta"][SUBSCRIPTION_ID] for one in modern.told(UPDATED)} == {listening}
    assert len(modern.told(ACKNOWLEDGED)) == 1 and not modern.responses(listening)

    # A late yes to the old question must not be taken for the new one's answer.
    assert [one["params"]["requestId"] for one in legacy.told(CANCELLED)] == [stale["id"]]
    confirming = legacy.begin("confirm")
    (fresh,) = eventually(lambda: legacy.told("elicitation/create")[1:])
    for question, action in ((stale, "accept"), (fresh, "decline")):
        legacy.write({"jsonrpc": "2.0", "id": question["id"], "result": {"action": action}})
    assert legacy.response(confirming)["result"]["structuredContent"]["answer"] == {"action": "decline"}
    assert (len(received(broker, "hang")), len(received(broker, "echo"))) == (2, 2)
    assert len(legacy.responses(1)) == 1
    for client in clients:
        client.end()


@WAYS
def test_a_subscription_is_restored_though_its_server_is_down_at_first_after_a_restart(serve, launch, way):
    broker = start(serve, way)
    client = launch(broker, "modern")
    listening = client.send(LISTEN, notifications={"toolsListChanged": True, "resourceSubscriptions": [URI]})
    eventually(lambda: client.told(ACKNOWLEDGED))
    broker.stop()
    client.heard.clear()
    working = broker.config.read_text()
    broker.configure(working.replace("talkative.py", "missing.py"))
    broker.start()
    eventually(lambda: client.told(TOOLS_CHANGED))

    broker.configure(working)
    broker.admin("reload")

    eventually(lambda: client.told(UPDATED))
    client.call("touch")
    assert eventually(lambda: client.told(UPDATED)[1:])[0]["params"]["_meta"][SUBSCRIPTION_ID] == listening


def test_an_empty_token_does_not_make_the_client_the_operator(broker):
    done = broker.run("stdio", env={"SUBSTRATE_TOKEN": ""}, status=2)
    assert "SUBSTRATE_TOKEN" in done.stderr and not done.stdout


def test_a_new_key_is_taken_up_in_the_same_session_and_a_revoked_agent_is_refused(broker, launch_either):
    name = f"rotated-{len(broker.admin('agent_list')['agents'])}"
    broker.enrol(name, "talk.*")
    client = launch_either(broker, "legacy", "--as", name, "--server", "talk")
    client.response(client.send("resources/subscribe", uri=URI))
    broker.run("agent", "rotate", name)
    assert "echo" in client.tools()
    eventually(lambda: client.told(UPDATED))
    broker.admin("agent_revoke", name=name)
    assert client.response(client.send("tools/list"))["error"]["data"]["reason"] == "REVOKED"
    late = launch_either(broker, "modern", "--as", name)
    assert late.response(late.send("tools/list"))["error"]["data"]["reason"] == "REVOKED"


def test_from_another_home_either_url_leads_to_the_door_with_a_key_or_a_token(broker, launch, tmp_path):
    door, key = broker.admin("status")["doors"]["mcp"], str(broker.home / "keys" / "ada.pem")
    token = {"SUBSTRATE_TOKEN": broker.admin("token_create", name="ada")["token"]}
    ways = [
        (["--url", broker.address, "--key", key], {}),
        (["--url", door, "--key", key], {}),
        (["--url", door.removesuffix("mcp")], token),
        ([], token | {"SUBSTRATE_URL": broker.address}),
    ]
    for client in [launch(broker, "legacy", "--home", tmp_path, *args, env=env) for args, env in ways]:
        assert client.call("talk__echo", a=1) == {"a": 1}
    astray = launch(broker, "legacy", "--as", "ada", "--url", broker.http)
    assert "Nothing is served at this path" in astray.response(1)["error"]["message"]


def test_tls_is_trusted_through_the_home_or_a_given_certificate_and_not_otherwise(serve, launch, tls):  # noqa: F811
    broker = start(serve, tls=tls)
    http, grpc = (url.replace("127.0.0.1", "localhost") for url in (broker.http, broker.address))
    ways = [[], ["--url", http, "--ca", tls["cert"]], ["--url", grpc, "--ca", tls["cert"]], ["--url", http]]
    *trusting, wary = [launch(broker, "modern", "--as", "ada", *args) for args in ways]
    for client in trusting:
        assert "talk__echo" in client.tools()
    assert "certificate" in wary.response(wary.send("tools/list"))["error"]["message"]


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        ([], "--as NAME"),
        (["--as", "nobody"], "substrate agent add nobody"),
        (["--as", "ada", "--server", "talk", "--search"], "either --server"),
        (["--as", "ada", "--url", "http://127.0.0.1:port"], "https://HOST:PORT"),
    ],
)
def test_a_mistake_is_explained_on_standard_error(broker, args, advice):
    done = broker.run("stdio", *args, status=2)
    assert advice in done.stderr and not done.stdout


@WAYS
def test_a_call_that_a_stopping_broker_turns_away_goes_to_the_next_and_lost_state_is_told(serve, launch, way):
    broker = start(serve, way, timeouts={"drain": "20s"})
    fresh, *used = [launch(broker, era) for era in ("legacy", "legacy", "modern")]
    assert "echo" in fresh.tools() and all(client.call("count") for client in used)
    used[0].begin("hang")
    eventually(lambda: received(broker, "hang"))
    broker.process.terminate()
    eventually(lambda: httpx2.get(f"{broker.http}/readyz").status_code == 503)
    turned_away = fresh.begin("echo", a=1)
    eventually(lambda: broker.sql("select id from calls where tool = 'talk.echo' and state = 'refused'"))
    broker.stop()
    broker.start()

    assert fresh.response(turned_away)["result"]["structuredContent"] == {"a": 1}
    assert len(received(broker, "echo")) == 1
    for client in used:
        assert client.response(client.begin("count"))["result"]["content"][0]["text"].startswith("STATE_LOST")
    assert used[1].call("count") == {"count": 1}
