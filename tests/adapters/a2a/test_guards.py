"""Grants, rules and the record reach every way in which something gets to a wrapped agent, or out to a webhook."""

import uuid

import httpx2
import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, TaskPushNotificationConfig
from a2a.utils.errors import InvalidParamsError

from substrate import Grant, SubstrateError, load_key
from tests.adapters.a2a.agent import serving
from tests.adapters.a2a.caller import EXACT, call_in, connect, message, send
from tests.adapters.a2a.door_world import enrol, news, state
from tests.adapters.a2a.test_door_grpc import connect as over_grpc
from tests.adapters.a2a.webhook import receiving
from tests.harness import eventually
from tests.policy.test_opa import Server

pytestmark = pytest.mark.anyio

KEY = "sk-proj-" + "a1B2" * 12
EXACTLY = {"a2a-extensions": EXACT}
PARTS_POLICY = 'package parts\n\ndefault verdict := "deny"\n\nverdict := "allow" if input.args.data.amount < 500\n'
NOT_PARIS = "!has(args.text) || args.text != 'Paris'"


@pytest.fixture(scope="module")
def real():
    with serving() as agent:
        yield agent


@pytest.fixture(scope="module")
def hooks():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def broker(serve_for_module, real, hooks):
    to_hooks = {"tools": "substrate.a2a_webhook", "when": f"args.origin == '{hooks.origin}' && args.provider == "}
    rules = [
        {"name": "ivan", "tools": "real.*", "when": "agent.name == 'ivan' && args.text == 'Bern'", "then": "deny"},
        {"name": "keep", "tools": "kept.task", "when": "has(args.cancel)", "then": "deny"},
        to_hooks | {"name": "no-hooks", "when": to_hooks["when"] + "'kept'", "then": "deny"},
        to_hooks | {"name": "ask-hooks", "when": to_hooks["when"] + "'asked'", "then": "hold"},
    ]
    config = {
        "a2aAgents": {name: {"url": real.url} for name in ("real", "kept", "asked")},
        "agents": {"ivan": {"allow": "real.send"}},
        "rules": rules,
        "filters": [{"name": "keys", "tools": "real.send", "agents": "ivan", "find": "secrets", "then": "redact"}],
        "outgoing": {"allow": [hooks.origin]},
    }
    return serve_for_module(config)


@pytest.fixture
def deputy(broker):
    """The name and token of an agent with no right, and its grant from ivan."""
    name, token = enrol(broker)
    ivan, holder = (load_key(broker.home / "keys" / f"{one}.pem") for one in ("ivan", name))
    return name, token, Grant.issue(ivan, holder.did, "real.send", broker=broker.did, when=NOT_PARIS)


def test_an_answer_is_under_the_grant_and_under_its_issuers_rules_and_filters(broker, real, deputy):
    name, _, grant = deputy
    client = broker.client(name)

    def answering(text):
        inputs = {"elicitation": lambda _: {"action": "accept", "content": {"answer": text}}}
        try:
            return client.call("real.send", {"text": "ask"}, grants=grant, inputs=inputs).text
        except SubstrateError as error:
            return str(error)

    assert answering("Oslo") == "Sunny in Oslo."
    assert "condition that this call does not meet" in answering("Paris")
    assert "The rule ivan denies" in answering("Bern")
    assert answering(KEY) == "Sunny in [redacted:api_key]."
    assert not {"Paris", "Bern", KEY} & {said.parts[0].text for said in real.messages}


async def test_a_grant_judges_every_part_and_serves_to_cancel(broker, real, deputy):
    _, token, grant = deputy
    granted = {"substrate/grants": str(grant)}
    async with connect(f"{broker.http}/a2a/real", token) as client:
        question, heard = await send(client, message("ask", metadata=granted)), len(real.messages)
        for parts in (["fine", "Paris"], ["Par", "is"]):
            assert "does not meet" in news(await send(client, message(*parts, metadata=granted)))
            with pytest.raises(InvalidParamsError, match="does not meet"):
                await send(client, message(*parts, metadata=granted, task_id=question.id))
        assert len(real.messages) == heard
        assert state(await client.cancel_task(CancelTaskRequest(id=question.id, metadata=granted))) == "canceled"
    [(body,)] = broker.sql("SELECT body FROM calls WHERE tool = 'real.task' AND agent = $1", deputy[0])
    assert b"substrate/grants" not in body


@pytest.mark.parametrize("word", ["ask", "hang"])
async def test_a_rule_that_names_the_tool_task_judges_a_cancel(broker, real, word):
    async with over_grpc(broker, "kept", enrol(broker, "kept.send")[1]) as client:
        task = await send(client, message(word, configuration={"return_immediately": word == "hang"}))
        with pytest.raises(InvalidParamsError, match="The rule keep denies"):
            await client.cancel_task(CancelTaskRequest(id=task.id))
        assert state(await client.get_task(GetTaskRequest(id=task.id))) != "canceled"
    assert real.messages[-1].task_id not in real.cancelled


async def test_a_running_turn_that_is_cancelled_on_request_is_recorded_so(broker):
    token = broker.admin("token_create", name="ivan")["token"]
    url = f"{broker.http}/a2a/real"
    async with connect(url, token) as client, connect(url, token, streaming=True, headers=EXACTLY) as listener:
        sending = listener.send_message(message("hang"))
        task = (await anext(sending)).task
        await client.cancel_task(CancelTaskRequest(id=task.id))
        last = [event async for event in sending][-1].status_update
    call = call_in(last)
    assert (state(last), call.id, call.state) == ("canceled", task.id, "cancelled")
    assert call.verify(broker.did) and call.result["structuredContent"]["a2a"]["task"]["id"] == task.id


@pytest.fixture
def opa(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opa")
    (folder / "parts.rego").write_text(PARTS_POLICY)
    server = Server(folder)
    try:
        server.start()
        yield {"url": f"http://{server.address}/v1/data/parts/verdict", "timeout": "20s"}
    finally:
        server.stop()


async def test_opa_judges_every_part_and_no_cancel(serve, real, opa):
    opa |= {"headers": {"Authorization": "Bearer ${OPA_TOKEN}"}}
    broker = serve({"a2aAgents": {"real": {"url": real.url}}, "opa": opa}, env={"OPA_TOKEN": "opa-token"})
    async with connect(f"{broker.http}/a2a/real", enrol(broker, "real.send")[1]) as client:
        question, heard = await send(client, message("ask", {"amount": 1}, {"amount": 2})), len(real.messages)
        assert news(await send(client, message("ask", {"amount": 1}, {"amount": 900}))).startswith("DENIED")
        assert len(real.messages) == heard
        assert state(await client.cancel_task(CancelTaskRequest(id=question.id))) == "canceled"


def pushing(hooks):
    url = f"{hooks.origin}/{uuid.uuid4().hex}"
    return url, message("hello", configuration={"task_push_notification_config": {"url": url}})


async def test_a_rule_can_deny_a_webhook(broker, real, hooks):
    url, request = pushing(hooks)
    async with connect(f"{broker.http}/a2a/kept", enrol(broker, "kept.send")[1]) as client:
        task, heard = await send(client, message("ask")), len(real.messages)
        with pytest.raises(InvalidParamsError, match="The rule no-hooks denies"):
            await send(client, request)
        with pytest.raises(InvalidParamsError, match="The rule no-hooks denies"):
            await client.create_task_push_notification_config(TaskPushNotificationConfig(task_id=task.id, url=url))
    assert len(real.messages) == heard and not broker.sql("SELECT 1 FROM a2a_webhooks WHERE provider = 'kept'")


async def test_a_webhook_can_be_held_and_its_origin_alone_is_recorded(broker, hooks):
    (url, request), (name, token) = pushing(hooks), enrol(broker, "asked.send")
    asking = "SELECT id, state, body FROM calls WHERE tool = 'substrate.a2a_webhook' AND agent = $1"
    async with connect(f"{broker.http}/a2a/asked", token) as client:
        with pytest.raises(InvalidParamsError, match="needs approval"):
            await send(client, request)
        [(call_id, _, body)] = broker.sql(asking, name)
        broker.admin("approve", id=call_id)
        eventually(lambda: broker.sql(asking, name)[0][1] == "succeeded")
        task = await send(client, request)
    assert broker.sql("SELECT 1 FROM a2a_webhooks WHERE task_id = $1", task.id)
    assert hooks.origin.encode() in body and url.encode() not in body


def test_a_client_of_the_older_version_is_under_the_same_grants_and_rules(broker, real, hooks, deputy):
    def sending(provider, token, *texts, configuration=None, **fields):
        said = {"role": "user", "messageId": uuid.uuid4().hex, "parts": [{"kind": "text", "text": t} for t in texts]}
        params = {"message": said | fields, "configuration": configuration or {}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params}
        headers = {"authorization": f"Bearer {token}"}
        return httpx2.post(f"{broker.http}/a2a/{provider}", json=body, headers=headers, trust_env=False).json()

    (_, token, grant), stranger = deputy, enrol(broker, "real.send", "kept.send")[1]
    granted = {"metadata": {"substrate/grants": str(grant)}}
    task_id, heard = sending("real", token, "ask", **granted)["result"]["id"], len(real.messages)
    assert "does not meet" in sending("real", token, "fine", "Paris", taskId=task_id, **granted)["error"]["message"]
    assert sending("real", stranger, "Oslo", taskId=task_id)["error"]["code"] == -32001
    pushed = {"pushNotificationConfig": {"url": hooks.origin}}
    assert "no-hooks denies" in sending("kept", stranger, "hello", configuration=pushed)["error"]["message"]
    assert len(real.messages) == heard
