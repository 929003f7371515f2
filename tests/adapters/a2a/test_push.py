"""Push notifications, as a client on a2a-sdk and its webhook see them."""

import asyncio
import threading
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from unittest.mock import patch

import httpx2
import pytest
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import BasePushNotificationSender, InMemoryPushNotificationConfigStore
from a2a.types import (
    CancelTaskRequest,
    DeleteTaskPushNotificationConfigRequest,
    GetTaskPushNotificationConfigRequest,
    ListTaskPushNotificationConfigsRequest,
    Task,
    TaskPushNotificationConfig,
)
from a2a.utils import errors

from substrate_adapters.a2a.push.delivery import Fault, Step, next_step, pause_ms
from tests.adapters.a2a.agent import serving
from tests.adapters.a2a.caller import BINDINGS, connect, message, send
from tests.adapters.a2a.door_world import CONFIG, enrol, skill, state
from tests.adapters.a2a.test_door_grpc import connect as over_grpc
from tests.adapters.a2a.webhook import gist, receiving
from tests.harness import PATIENCE, eventually

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

SECRETS = {"token": "token-7f3a91", "authentication": {"scheme": "Bearer", "credentials": "credentials-c41d08"}}
DAY_MS = 24 * 3_600_000


@pytest.fixture(scope="module")
def hooks():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def remote():
    configs = InMemoryPushNotificationConfigStore()
    sender = BasePushNotificationSender(httpx2.AsyncClient(trust_env=False), configs)
    handler = partial(DefaultRequestHandler, push_config_store=configs, push_sender=sender)
    with ExitStack() as stack:
        with patch("tests.adapters.a2a.agent.DefaultRequestHandler", handler):
            agent = stack.enter_context(serving())
        yield agent


@pytest.fixture(scope="module")
def config(hooks):
    return CONFIG | {"outgoing": {"allow": [hooks.origin]}}


@pytest.fixture(scope="module")
def broker(serve_for_module, config, remote):
    filters = [{"name": "mail", "tools": "lab.echo", "on": "results", "find": "email", "then": "redact"}]
    return serve_for_module(config | {"a2aAgents": {"remote": {"url": remote.url}}, "filters": filters})


@asynccontextmanager
async def at(broker, provider, binding="JSONRPC"):
    """The client of a new agent, whose name is `agent`."""
    name, token = enrol(broker, f"{provider}.*")
    url = f"{broker.http}/a2a/{provider}"
    async with over_grpc(broker, provider, token) if binding == "GRPC" else connect(url, token, binding) as client:
        client.agent = name
        yield client


@pytest.fixture
async def lab(broker):
    async with at(broker, "lab") as client:
        yield client


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


def pushing(url, *, wait=False, **fields):
    return {"configuration": {"return_immediately": not wait, "task_push_notification_config": {"url": url, **fields}}}


def echo(url, value="hi", **fields):
    return message({"value": value}, **skill("echo"), **pushing(url, **fields))


def five_steps(gate, url=None, **fields):
    options = pushing(url, **fields) if url else {"configuration": {"return_immediately": True}}
    return message({"gate": str(gate)}, **skill("five_steps"), **options)


def steps(hook):
    events = [
        body["statusUpdate"].get("metadata", {}).get("substrate/event") for body in hook.taken if "statusUpdate" in body
    ]
    return [event["data"]["progress"] for event in events if event]


def trouble(broker, agent, state):
    def found():
        return [one for one in broker.admin("a2a_undelivered", agent=agent)["webhooks"] if one["state"] == state]

    return eventually(found)[0]


def sql(broker, *args):
    return asyncio.to_thread(broker.sql, *args)


def settled(broker, task):
    """Waits until the task's webhooks have been sent all that they will be."""
    return asyncio.to_thread(eventually, lambda: not broker.sql("SELECT 1 FROM queue WHERE call_id = $1", task.id))


def without_ids(value):
    """What two runs of one task have in common."""
    if isinstance(value, list):
        return list(map(without_ids, value))
    if not isinstance(value, dict):
        return value
    kept = {
        key: without_ids(member)
        for key, member in value.items()
        if not (key in ("id", "timestamp") or key.endswith("Id") or key.startswith("substrate/"))
    }
    return {key: member for key, member in kept.items() if member != {}}


# What is sent


@pytest.mark.parametrize("texts", [["chunks"], ["ask", "Oslo"], ["reject"]], ids="-".join)
async def test_a_webhook_gets_what_it_gets_from_the_agent_itself(broker, remote, hooks, texts):
    async def converse(client):
        hook = hooks.hook()
        task = await send(client, message(texts[0], **pushing(hook.url, wait=True, **SECRETS)))
        for text in texts[1:]:
            hook.until(state(task))
            task = await send(client, message(text, task_id=task.id, context_id=task.context_id))
        hook.until(state(task))
        assert {(body.get("task") or {}).get("id") or next(iter(body.values()))["taskId"] for body in hook.taken} == {
            task.id
        }
        names = "authorization", "x-a2a-notification-token", "content-type"
        return [(without_ids(post.body), [post.headers[name] for name in names]) for post in hook.posts]

    async with connect(remote.url, "unused") as direct, at(broker, "remote") as through:
        assert await converse(through) == await converse(direct)


@pytest.mark.parametrize("binding", [*BINDINGS, "GRPC"])
async def test_a_tools_progress_and_result_arrive_in_order(broker, hooks, gate, binding):
    hook = hooks.hook()
    async with at(broker, "lab", binding) as lab:
        await send(lab, five_steps(gate, hook.url))
    eventually(lambda: steps(hook) == [1, 2])
    gate.touch()
    assert hook.until("completed")[-2:] == ["artifact", "completed"]
    assert "task" in hook.taken[0] and steps(hook) == [1, 2, 3, 4, 5]
    assert len({post.headers["substrate-notification"] for post in hook.posts}) == len(hook.posts)
    assert not hook.posts[0].headers.keys() & {"authorization", "x-a2a-notification-token"}


async def test_a_client_of_0_3_gets_the_whole_task_each_time(broker, hooks):
    answers = iter([200, 200, 200, 503])  # so that the task has to be put together again midway
    hook, token = hooks.hook(lambda body: next(answers, 200)), enrol(broker, "remote.*")[1]
    said = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "chunks"}]}
    push = {"url": hook.url, "token": "t", "authentication": {"schemes": ["Bearer"], "credentials": "c"}}

    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"authorization": f"Bearer {token}"}
        return httpx2.post(f"{broker.http}/a2a/remote", json=request, headers=headers, trust_env=False).json()["result"]

    task = ask("message/send", message=said, configuration={"blocking": True, "pushNotificationConfig": push})
    assert hook.until("completed") == ["submitted", *["working"] * 4, "completed"]
    assert [len(body["artifacts"][0]["parts"]) for body in hook.taken[2:]] == [1, 2, 3, 3]
    assert hook.taken[-1] == ask("tasks/get", id=task["id"])
    assert [hook.posts[0].headers[name] for name in ("x-a2a-notification-token", "authorization")] == ["t", "Bearer c"]
    assert ask("tasks/pushNotificationConfig/get", id=task["id"])["pushNotificationConfig"] == push | {"id": task["id"]}


async def test_questions_holds_and_cancels_are_told(broker, lab, hooks, gate):
    asked, held, cancelled = hooks.hook(), hooks.hook(), hooks.hook()
    async with at(broker, "desk") as desk:
        task = await send(desk, message({}, **skill("consent"), **pushing(asked.url, wait=True)))
        asked.until("input_required")
        await send(desk, message("yes", task_id=task.id))
    assert asked.until("completed").count("input_required") == 1

    task = await send(lab, message({"lines": []}, **skill("order"), **pushing(held.url)))
    held.until("auth_required")
    broker.admin("approve", id=task.id)
    held.until("completed")

    task = await send(lab, five_steps(gate, cancelled.url))
    cancelled.until(state(await lab.cancel_task(CancelTaskRequest(id=task.id))))


async def test_a_task_that_waits_for_its_caller_costs_nothing_until_it_goes_on(broker, hooks):
    first, second = hooks.hook(), hooks.hook()
    async with at(broker, "remote") as client:
        task = await send(client, message("ask", **pushing(first.url, wait=True)))
        await settled(broker, task)
        await send(client, message("Oslo", task_id=task.id, **pushing(second.url, id="second")))
    assert second.until("completed") == ["working", "artifact", "completed"]
    assert first.until("completed") == ["submitted", "input_required", *second.story]


async def test_a_task_that_is_authorised_elsewhere_is_told_however_late(serve, config, remote, hooks):
    agents = {"remote": {"url": remote.url, "auth_wait": "0.1s"}}
    broker, hook = serve(config | {"a2aAgents": agents, "timeouts": {"input": "0.2s"}}), hooks.hook()
    async with at(broker, "remote") as client, connect(remote.url, "unused") as direct:
        await send(client, message("auth", **pushing(hook.url)))
        watches = "SELECT 1 FROM calls WHERE tool = 'remote.task' AND ended_ms IS NOT NULL"
        await asyncio.to_thread(eventually, lambda: len(broker.sql(watches)) > 1)
        await send(direct, message("Oslo", task_id=remote.messages[-1].task_id))
    story = hook.until("completed")
    assert story.count("auth_required") == 1 and "artifact" in story


async def test_a_refusal_is_told_once_and_a_message_not_at_all(broker, lab, hooks):
    refused, answered = hooks.hook(), hooks.hook()
    await settled(broker, await send(lab, message({"lines": 1}, **skill("order"), **pushing(refused.url))))
    async with at(broker, "remote") as client:
        [answer] = [one async for one in client.send_message(message("reply", **pushing(answered.url)))]
    await settled(broker, Task(id=answer.message.metadata["substrate/call"]["id"]))
    assert (refused.story, answered.posts) == (["rejected"], [])


async def test_a_message_that_is_sent_again_is_not_told_again(broker, lab, hooks):
    hook = hooks.hook()
    task = await send(lab, request := echo(hook.url))
    story = hook.until("completed")
    await send(lab, request)
    await settled(broker, task)
    assert hook.story == story


# Configs


@pytest.mark.parametrize("binding", [*BINDINGS, "GRPC"])
async def test_configs_are_created_read_replaced_and_deleted(broker, hooks, gate, binding):
    first, kept, replaced, deleted = (hooks.hook() for _ in range(4))
    async with at(broker, "lab", binding) as lab:
        task = await send(lab, five_steps(gate, first.url))
        eventually(lambda: steps(first) == [1, 2])

        async def create(id, hook):
            wanted = TaskPushNotificationConfig(task_id=task.id, id=id, url=hook.url, **SECRETS)
            assert await lab.create_task_push_notification_config(wanted) == wanted
            return wanted

        async def listed(**options):
            request = ListTaskPushNotificationConfigsRequest(task_id=task.id, **options)
            return await lab.list_task_push_notification_configs(request)

        await create("x", replaced)
        wanted, _ = await create("x", kept), await create("y", deleted)
        get = lab.get_task_push_notification_config
        assert await get(GetTaskPushNotificationConfigRequest(task_id=task.id, id="x")) == wanted
        page = await listed(page_size=2)
        rest = await listed(page_token=page.next_page_token)
        assert [[one.id for one in part.configs] for part in (page, rest)] == [[task.id, "x"], ["y"]]
        for _ in range(2):
            await lab.delete_task_push_notification_config(
                DeleteTaskPushNotificationConfigRequest(task_id=task.id, id="y")
            )
        with pytest.raises(errors.TaskNotFoundError):
            await get(GetTaskPushNotificationConfigRequest(task_id=task.id, id="y"))
        gate.touch()
        kept.until("completed")
        await create("late", deleted)
    await settled(broker, task)
    assert (steps(kept), replaced.posts, deleted.posts) == ([3, 4, 5], [], [])


async def test_configs_are_private_to_the_tasks_caller(broker, lab, hooks):
    task = await send(lab, echo(hooks.hook().url, id="mine"))
    mine = {"task_id": task.id, "id": "mine"}
    async with at(broker, "lab") as other:
        for attempt in (
            other.create_task_push_notification_config(TaskPushNotificationConfig(**mine, url=hooks.hook().url)),
            other.get_task_push_notification_config(GetTaskPushNotificationConfigRequest(**mine)),
            other.list_task_push_notification_configs(ListTaskPushNotificationConfigsRequest(task_id=task.id)),
            other.delete_task_push_notification_config(DeleteTaskPushNotificationConfigRequest(**mine)),
            send(other, message("yes", task_id=task.id, **pushing(hooks.hook().url))),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
    assert await sql(broker, "SELECT config_id FROM a2a_webhooks WHERE task_id = $1", task.id) == [("mine",)]


async def test_a_config_that_will_not_do_is_refused_before_any_call(broker, lab, hooks):
    url = hooks.hook().url
    with receiving() as unlisted:
        for fields, words in [
            ({"url": unlisted.hook().url}, "ADDRESS_NOT_ALLOWED.*`outgoing.allow`"),
            ({"url": "ftp://127.0.0.1/x"}, "does not begin with https://"),
            ({"url": "http://[::1"}, "malformed"),
            ({"url": ""}, "url|Validation"),
            ({"url": url, "token": "a\r\nx: y"}, "`token` goes in an HTTP header"),
            ({"url": url, "token": "a" * 20_000}, "16,384"),
            ({"url": url, "authentication": {"scheme": "Two words", "credentials": "c"}}, "one word"),
            ({"url": url, "id": "a\0"}, "NUL"),
        ]:
            with pytest.raises(errors.InvalidParamsError, match=words):
                await send(lab, echo(**fields))
    assert not await sql(broker, "SELECT id FROM calls WHERE agent = $1", lab.agent)


async def test_caps_on_configs(serve, config, hooks, gate):
    broker, url = serve(config | {"caps": {"webhooks": 11}}), hooks.hook().url
    async with at(broker, "lab") as lab:
        task = await send(lab, five_steps(gate))

        def create(id):
            return lab.create_task_push_notification_config(TaskPushNotificationConfig(task_id=task.id, id=id, url=url))

        made = await asyncio.gather(*(create(str(number)) for number in range(11)), return_exceptions=True)
        [refusal] = [one for one in made if isinstance(one, Exception)]
        assert "has 10 already" in str(refusal)
        await send(lab, five_steps(gate, url))
        with pytest.raises(errors.InvalidParamsError, match=r"11 webhooks waiting \(caps.webhooks\)"):
            await send(lab, echo(url))
        await create(next(one.id for one in made if one is not refusal))

        def offered():
            card = httpx2.get(f"{broker.http}/a2a/lab/.well-known/agent-card.json", trust_env=False).json()
            return card["capabilities"]["pushNotifications"]

        assert offered()
        broker.configure(config | {"caps": {"webhooks": 0}})
        broker.admin("reload")
        assert not offered()
        with pytest.raises(errors.PushNotificationNotSupportedError, match=r"caps\.webhooks"):
            await send(lab, echo(url))


# What must not get out


async def test_a_webhooks_secrets_reach_neither_the_agent_nor_any_file(broker, hooks):
    hook = hooks.hook(lambda body: 400)
    async with at(broker, "remote") as client:
        await send(client, message("chunks", **pushing(hook.url.replace("//", "//ada:pass%40-93be@"), **SECRETS)))
    eventually(lambda: "completed" in [gist(post.body) for post in hook.posts])
    assert hook.posts[0].headers["authorization"] == "Basic YWRhOnBhc3NALTkzYmU="
    assert all("substrate-notification" in post.headers for post in hook.posts)  # none is from the agent
    assert "is failing" in broker.log
    everything = b"".join([*broker.files().values(), str(trouble(broker, client.agent, "skipped some")).encode()])
    for secret in ("token-7f3a91", "credentials-c41d08", "93be@", hook.url.rpartition("/")[2]):
        assert secret.encode() not in everything


async def test_filters_cover_notifications(lab, hooks):
    hook = hooks.hook()
    await send(lab, echo(hook.url, "ada@example.com"))
    hook.until("completed")
    assert "[redacted:email]" in str(hook.taken) and "ada@example.com" not in str(hook.taken)


@pytest.mark.parametrize("loss", ["agent", "token", "right"])
async def test_nothing_is_sent_once_the_caller_may_not_see_the_task(broker, lab, hooks, gate, loss):
    released = threading.Event()
    hook = hooks.hook(lambda body: released.wait(PATIENCE) and 200)
    await send(lab, echo(hook.url, wait=True))
    eventually(lambda: hook.posts)  # the rest has been read by now, and waits behind this one
    if loss == "agent":
        broker.admin("agent_revoke", name=lab.agent)
    elif loss == "token":
        broker.admin("token_revoke", id=broker.admin("token_list", name=lab.agent)["tokens"][0]["id"])
    else:
        broker.admin("agent_disallow", name=lab.agent, allow=["lab.*"])
    released.set()
    assert ("NOT_ALLOWED" if loss == "right" else "REVOKED") in trouble(broker, lab.agent, "given up")["fault"]
    assert len(hook.posts) == 1


async def test_a_config_that_is_given_again_with_a_new_token_outlasts_the_old_one(broker, lab, hooks):
    released = threading.Event()
    hook = hooks.hook(lambda body: released.wait(PATIENCE) and 200)
    task = await send(lab, echo(hook.url, wait=True))
    eventually(lambda: hook.posts)
    [old] = broker.admin("token_list", name=lab.agent)["tokens"]
    async with connect(f"{broker.http}/a2a/lab", broker.admin("token_create", name=lab.agent)["token"]) as renewed:
        await renewed.create_task_push_notification_config(TaskPushNotificationConfig(task_id=task.id, url=hook.url))
    broker.admin("token_revoke", id=old["id"])
    released.set()
    assert hook.until("completed") == ["working", "artifact", "completed"]


async def test_notifications_wait_through_a_pause_and_outlast_their_token(broker, hooks):
    released, name = threading.Event(), enrol(broker, "lab.*")[0]
    hook = hooks.hook(lambda body: released.wait(PATIENCE) and 200)
    token = broker.admin("token_create", name=name, ttl="2s")["token"]
    async with connect(f"{broker.http}/a2a/lab", token) as lab:
        await send(lab, echo(hook.url, wait=True))
    headers = {"authorization": f"Bearer {token}"}
    eventually(lambda: httpx2.get(f"{broker.http}/a2a/lab/tasks", headers=headers, trust_env=False).status_code == 401)
    broker.admin("agent_pause", name=name)
    released.set()
    assert "PAUSED" in trouble(broker, name, "retrying")["fault"] and len(hook.posts) == 1
    broker.admin("agent_resume", name=name)
    hook.until("completed")


async def test_a_redirect_is_followed_only_within_the_origin(broker, lab, hooks):
    with receiving() as other:
        near, far = hooks.hook(), other.hook()
        for hook in (near, far):
            await send(lab, echo(hooks.hook(lambda body, url=hook.url: (307, {"location": url})).url, **SECRETS))
        near.until("completed")
        assert "HTTP 307" in trouble(broker, lab.agent, "retrying")["fault"] and not far.posts


async def test_the_guard_is_asked_again_at_each_delivery(serve, config, hooks, gate):
    broker, hook = serve(config), hooks.hook()
    async with at(broker, "lab") as lab:
        await send(lab, five_steps(gate, hook.url))
    eventually(lambda: steps(hook) == [1, 2])
    broker.configure(CONFIG)
    broker.admin("reload")
    gate.touch()
    assert "outgoing.allow" in trouble(broker, lab.agent, "retrying")["fault"] and steps(hook) == [1, 2]
    broker.configure(config)
    broker.admin("reload")
    eventually(lambda: steps(hook) == [1, 2, 3, 4, 5])


# Webhooks that fail


async def test_a_failed_notification_is_sent_again_before_any_later_one(broker, lab, hooks, gate):
    answers = iter([200, 503, 500, 200, 404])
    hook = hooks.hook(lambda body: next(answers, 200))
    gate.touch()
    await send(lab, five_steps(gate, hook.url))
    hook.until("completed")
    assert steps(hook) == [1, 2, 3, 4, 5]
    assert len({post.headers["substrate-notification"] for post in hook.posts[1:4]}) == 1
    assert broker.admin("a2a_undelivered", agent=lab.agent)["webhooks"] == []


async def test_an_update_that_a_webhook_will_not_take_does_not_cost_it_the_rest(broker, lab, hooks):
    hook = hooks.hook(lambda body: 422 if "artifactUpdate" in body else 200)
    await send(lab, echo(hook.url))
    assert "artifact" not in hook.until("completed")
    assert trouble(broker, lab.agent, "skipped some")["skipped"] == 1


async def test_webhooks_that_hang_hold_up_neither_their_tasks_nor_another(lab, hooks):
    released = threading.Event()
    slow, quick = hooks.hook(lambda body: released.wait(PATIENCE) and 200), hooks.hook()
    for task in await asyncio.gather(*(send(lab, echo(slow.url, wait=True)) for _ in range(20))):
        assert state(task) == "completed"
    await send(lab, echo(quick.url))
    quick.until("completed")
    eventually(lambda: len(slow.posts) == 20)
    assert not slow.taken
    released.set()
    eventually(lambda: slow.story.count("completed") == 20)


async def test_a_webhook_is_given_up_after_a_day_and_replacing_it_goes_on_from_there(broker, lab, hooks):
    down, up = hooks.hook(lambda body: 503), hooks.hook()
    task = await send(lab, echo(down.url))
    trouble(broker, lab.agent, "retrying")
    age = f"UPDATE a2a_webhooks SET failing_since_ms = failing_since_ms - {DAY_MS} WHERE task_id = $1"
    await sql(broker, age, task.id)
    assert trouble(broker, lab.agent, "given up")["fault"] == f"{hooks.origin} answered HTTP 503."
    assert "given up" in " ".join(broker.run("a2a", "undelivered", "--agent", lab.agent).stdout.split())
    await lab.create_task_push_notification_config(TaskPushNotificationConfig(task_id=task.id, url=up.url))
    up.until("completed")
    assert "task" in up.taken[0]


@pytest.mark.parametrize(
    ("fault", "failures", "failing_ms", "step"),
    [
        (Fault("", has_later=True), 300, DAY_MS - 1, Step.RETRY),
        (Fault("", 429, has_later=True), 300, DAY_MS - 1, Step.RETRY),
        (Fault(""), 300, DAY_MS, Step.GIVE_UP),
        (Fault("", 500, has_later=True), 7, 0, Step.RETRY),
        (Fault("", 500, has_later=True), 8, 0, Step.SKIP),
        (Fault("", 500), 300, DAY_MS - 1, Step.RETRY),
        (Fault("", 500), 300, DAY_MS, Step.SKIP),
    ],
)
def test_what_follows_a_failure(fault, failures, failing_ms, step):
    assert next_step(fault, failures, failing_ms) is step


def test_the_pause_doubles_up_to_five_minutes_and_heeds_retry_after():
    assert [pause_ms(Fault(""), failures) for failures in (1, 2, 3, 12, 10**6)] == [250, 500, 1000, 300_000, 300_000]
    asked = ["7", "86400", "Wed, 21 Oct 2026 07:28:00 GMT", "9" * 5000]
    assert [pause_ms(Fault("", 429, one), 1) for one in asked] == [7000, 300_000, 250, 250]


# Crashes, nodes and pruning


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_delivery_goes_on_where_it_was_after_a_restart(serve, new_store, config, hooks, gate, end):
    broker, restarted = serve(config, store=new_store()), threading.Event()
    hook = hooks.hook(
        lambda body: 200 if len(hook.posts) < 3 or restarted.is_set() else restarted.wait(PATIENCE) and 503
    )
    gate.touch()
    async with at(broker, "lab") as lab:
        await send(lab, five_steps(gate, hook.url, wait=True, **SECRETS))
    eventually(lambda: len(hook.posts) == 3)
    getattr(broker, end)()
    restarted.set()
    broker.start()
    hook.until("completed")
    assert steps(hook) == [1, 2, 3, 4, 5] and hook.posts[-1].headers["x-a2a-notification-token"] == SECRETS["token"]


async def test_another_node_tells_of_a_task_whose_node_was_killed(serve, postgres, config, hooks, gate):
    one, hook = serve(config, store=postgres.new_store()), hooks.hook()
    async with at(one, "lab") as lab:
        task = await send(lab, five_steps(gate, hook.url))
    eventually(lambda: steps(hook) == [1, 2])
    serve(beside=one)
    one.kill()
    assert hook.until("failed").count("failed") == 1 and steps(hook) == [1, 2]
    assert hook.taken[-1]["statusUpdate"]["metadata"]["substrate/call"].items() >= {
        ("id", task.id),
        ("state", "unknown"),
    }


async def test_a_config_and_its_secret_are_pruned_with_their_task(serve, new_store, config, hooks):
    broker, hook = serve(config, store=new_store()), hooks.hook()
    async with at(broker, "lab") as lab:
        gone, kept = [await send(lab, echo(hook.url)) for _ in range(2)]
        eventually(lambda: hook.story.count("completed") == 2)
        await sql(broker, "DELETE FROM calls WHERE id = $1", gone.id)
        assert broker.admin("store_prune")["pruned"]["a2a_webhooks"] == 1
    assert await sql(broker, "SELECT task_id FROM a2a_webhooks") == [(kept.id,)]
    assert len(await sql(broker, "SELECT 1 FROM secrets WHERE kind LIKE 'a2a.webhook:%'")) == 1
