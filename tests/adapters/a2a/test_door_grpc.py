"""The A2A door on the broker's gRPC listener."""

import math
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
import httpx2
import pytest
from a2a.client import ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc as old_grpc
from a2a.types import (
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    ListTasksRequest,
    SubscribeToTaskRequest,
)
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError

from substrate.config.model import Settings
from substrate.daemon.status import Addresses
from tests.adapters.a2a.caller import call_in, message, send
from tests.adapters.a2a.door_world import CONFIG, data, enrol, skill, state, verifier
from tests.adapters.a2a.scripted import interface, scripted
from tests.harness import PATIENCE

pytestmark = pytest.mark.anyio

Code = grpc.StatusCode
GET = "/lf.a2a.v1.A2AService/GetTask"
SEND = "/lf.a2a.v1.A2AService/SendMessage"
DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(CONFIG | {"caps": {"body": "8KiB"}})


@pytest.fixture(scope="module")
def token(broker):
    return enrol(broker, "lab.*", "desk.*")[1]


class Bearer(grpc.aio.UnaryUnaryClientInterceptor):
    def __init__(self, token):
        self._token = token

    async def intercept_unary_unary(self, continuation, details, request):
        details.metadata.add("authorization", f"Bearer {self._token}")
        return await continuation(details, request)


class StreamBearer(grpc.aio.UnaryStreamClientInterceptor):
    __init__ = Bearer.__init__
    intercept_unary_stream = Bearer.intercept_unary_unary


@asynccontextmanager
async def connect(broker, provider, token, *, streaming=False):
    def channel(address):
        return grpc.aio.insecure_channel(address, DIRECT, interceptors=[Bearer(token), StreamBearer(token)])

    async with httpx2.AsyncClient(trust_env=False, headers={"authorization": f"Bearer {token}"}) as web:
        config = ClientConfig(
            streaming=streaming, httpx_client=web, supported_protocol_bindings=["GRPC"], grpc_channel_factory=channel
        )
        url = f"{broker.http}/a2a/{provider}"
        async with await ClientFactory(config).create_from_url(url, relative_card_path="extendedAgentCard") as client:
            yield client


def channel_to(broker):
    return grpc.insecure_channel(broker.address.removeprefix("grpc://"), DIRECT)


def refusal(broker, method, request, token=None, **metadata):
    metadata |= {"authorization": f"Bearer {token}"} if token else {}
    body = request if isinstance(request, bytes) else request.SerializeToString()
    with channel_to(broker) as channel, pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary(method)(body, metadata=list(metadata.items()), timeout=PATIENCE)
    return raised.value.code(), raised.value.details()


def grpc_interfaces(broker, token, path="lab/extendedAgentCard"):
    headers = {"authorization": f"Bearer {token}"}
    card = httpx2.get(f"{broker.http}/a2a/{path}", headers=headers, trust_env=False).json()
    return [(one["url"], one["tenant"]) for one in card["supportedInterfaces"] if one["protocolBinding"] == "GRPC"]


def for_lab(request):
    request.tenant = "lab"
    return request


async def test_a_client_finds_grpc_by_the_card_and_uses_every_operation(broker, tmp_path):
    name, token = enrol(broker, "lab.echo", "lab.until")
    async with connect(broker, "lab", token) as client:
        card = await client.get_extended_agent_card(
            GetExtendedAgentCardRequest(), signature_verifier=verifier(broker.did)
        )
        assert [one.id for one in card.skills] == ["echo", "until"]
        task = await send(client, message({"value": 42}, **skill("echo")))
        assert data(task) == {"result": 42} and await client.get_task(GetTaskRequest(id=task.id)) == task
        claims = call_in(task).receipt.verify(broker.did)
        assert (claims["agent"], claims["door"]) == (name, "a2a")
        at_once = {"return_immediately": True}
        waiting = await send(
            client, message({"gate": str(tmp_path / "never")}, configuration=at_once, **skill("until"))
        )
        assert state(await client.cancel_task(CancelTaskRequest(id=waiting.id))) == "canceled"
        assert [one.id for one in (await client.list_tasks(ListTasksRequest())).tasks] == [waiting.id, task.id]
        with pytest.raises(TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=task.id))
        with pytest.raises(TaskNotFoundError):
            await client.get_task(GetTaskRequest(id=task.id, tenant="desk"))
        with pytest.raises(InvalidParamsError, match="not finite"):
            await send(client, message({"value": [math.nan]}, **skill("echo")))


async def test_a_stream_asks_and_is_answered(broker, token):
    async with connect(broker, "desk", token, streaming=True) as client:
        task = await send(client, message({}, **skill("consent")))
        assert state(task) == "input_required"
        assert data(await send(client, message("yes", task_id=task.id))) == {"action": "accept"}


async def test_a_revocation_ends_an_open_stream(broker):
    token = enrol(broker, "lab.order")[1]
    async with connect(broker, "lab", token, streaming=True) as client:
        sending = client.send_message(message({"lines": []}, **skill("order")))  # held, so nothing else would end it
        following = client.subscribe(SubscribeToTaskRequest(id=(await anext(sending)).task.id))
        await anext(following)
        broker.run("token", "revoke", token)
        with pytest.raises(A2AClientError, match=r"UNKNOWN: .*REVOKED"):  # it has made a call, which may yet run
            await anext(sending)
        with pytest.raises(A2AClientError, match="UNAUTHENTICATED"):
            await anext(following)
    assert "Traceback" not in broker.log


def test_a_client_of_0_3_names_the_provider_in_the_metadata(broker, token):
    metadata = [("authorization", f"Bearer {token}"), ("substrate-provider", "desk")]
    said = old.Message(message_id="m", role=old.ROLE_USER, content=[old.Part(text="hi")], metadata={"skill": "shout"})
    with channel_to(broker) as channel:
        stub = old_grpc.A2AServiceStub(channel)
        first, *_, last = stub.SendStreamingMessage(old.SendMessageRequest(request=said), metadata=metadata)
        task = stub.GetTask(old.GetTaskRequest(name=f"tasks/{first.task.id}"), metadata=metadata)
        assert last.status_update.final and task.artifacts[0].parts[0].text == "HI"
        assert "shout" in [one.id for one in stub.GetAgentCard(old.GetAgentCardRequest(), metadata=metadata).skills]
        with pytest.raises(grpc.RpcError, match="TaskNotFoundError: You have no task"):
            stub.GetTask(old.GetTaskRequest(name="tasks/none"), metadata=metadata)


def test_a_stranger_is_turned_away_alike_for_every_name(broker):
    said = {refusal(broker, GET, GetTaskRequest(id="x", tenant=name)) for name in ("lab", "absent")}
    assert [code for code, _ in said] == [Code.UNAUTHENTICATED]


@pytest.mark.parametrize(
    ("method", "body", "metadata", "code", "said"),
    [
        (GET, GetTaskRequest(id="x"), {}, Code.INVALID_ARGUMENT, "`tenant`"),
        (GET, GetTaskRequest(id="x", tenant="not a name"), {}, Code.INVALID_ARGUMENT, "`tenant`"),
        (GET, GetTaskRequest(id="x", tenant="lab"), {"a2a-version": "2.0"}, Code.FAILED_PRECONDITION, "A2A 1.0"),
        (GET, b"\xff hunter2", {}, Code.INVALID_ARGUMENT, "not a lf.a2a.v1.GetTaskRequest"),
        (GET + "s", b"", {}, Code.UNIMPLEMENTED, "no such method"),
        (SEND, for_lab(message("x" * 80_000)), {}, Code.RESOURCE_EXHAUSTED, "caps.body"),
        (SEND, for_lab(message()), {}, Code.INVALID_ARGUMENT, "alidation"),
        (
            "/a2a.v1.A2AService/SendMessage",
            old.SendMessageRequest(request=old.Message(content=[old.Part()])),
            {"substrate-provider": "lab"},
            Code.INVALID_ARGUMENT,
            "not a request of A2A 0.3",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_requests_are_told_why_and_leave_nothing_in_the_log(broker, token, method, body, metadata, code, said):
    given, words = refusal(broker, method, body, token, **metadata)
    assert (given, said in words) == (code, True), words
    assert "Traceback" not in broker.log and "hunter2" not in broker.log and "Abort" not in broker.log


def test_behind_a_proxy_the_card_gives_grpc_only_where_the_config_says_how_to_reach_it(serve):
    broker = serve({"public_url": "https://broker.example"})
    token = enrol(broker)[1]
    assert grpc_interfaces(broker, token) == []
    broker.configure({"public_url": "https://broker.example", "public_grpc": "grpc.example:443"})
    broker.admin("reload")
    assert grpc_interfaces(broker, token) == [("grpc.example:443", "lab")]


def test_the_well_known_card_has_grpc_where_a_wrapped_agents_own_has(serve):
    with scripted() as both, scripted() as plain:
        both.card["supportedInterfaces"].append(interface("127.0.0.1:1", "GRPC"))
        broker = serve({"a2aAgents": {"both": {"url": both.url}, "plain": {"url": plain.url}}})
        token, outsider = enrol(broker, "both.*", "plain.*")[1], enrol(broker)[1]
        assert grpc_interfaces(broker, token, "both") == [(broker.address.removeprefix("grpc://"), "both")]
        assert grpc_interfaces(broker, token, "plain") == grpc_interfaces(broker, outsider, "both") == []


def test_a_door_that_is_off_is_not_served(serve):
    broker = serve({"doors": {"a2a": "off"}})
    assert refusal(broker, GET, GetTaskRequest(id="x", tenant="lab"), enrol(broker)[1])[0] == Code.UNIMPLEMENTED
    assert httpx2.get(f"{broker.http}/a2a/lab", trust_env=False).status_code == 404


def test_without_the_extra_the_broker_runs_and_the_door_names_it(serve, tmp_path):
    (tmp_path / "a2a.py").write_text("raise ImportError")
    broker = serve(env={"PYTHONPATH": str(tmp_path)})
    assert "substrate-broker[a2a]" in refusal(broker, GET, b"", enrol(broker)[1])[1]
    response = httpx2.get(f"{broker.http}/a2a/lab", trust_env=False)
    assert response.status_code == 501 and "substrate-broker[a2a]" in response.text


@pytest.mark.parametrize(
    ("http", "listener", "given"),
    [
        ("10.0.0.5:1", "127.0.0.1:2", None),
        ("10.0.0.5:1", "10.0.0.5:2", "10.0.0.5:2"),
        ("[::1]:1", "[::1]:2", "[::1]:2"),
    ],
)
def test_a_listener_on_loopback_is_not_offered_to_other_machines(http, listener, given):
    config = SimpleNamespace(settings=Settings())
    addresses = Addresses(lambda: config, grpc=listener, urls={"/a2a": f"http://{http}/a2a"})
    assert addresses.grpc_address("/a2a") == given
