"""Subscriptions and list changes. To show that something was not sent, a test waits for what was sent after it."""

import asyncio
from contextlib import suppress

import pytest

import substrate
from tests.adapters.mcp.door.callers import META
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.slow

UPDATED = "notifications/resources/updated"
TOOLS, RESOURCES, PROMPTS = (f"notifications/{name}/list_changed" for name in ("tools", "resources", "prompts"))


def next_update(stream):
    return stream.until(UPDATED)[-1]["params"]["uri"]


def methods(messages):
    return [message["method"] for message in messages]


def test_a_subscriber_hears_of_its_own_resources_alone(agent, era, server):
    client = agent().caller(era, server)
    stream = client.listen(wanted := f"{server}://host/docs")
    for uri in (f"{server}://host/secret", wanted, f"{wanted}/a"):
        client.value("touch", uri=uri)
    assert [next_update(stream), next_update(stream)] == [wanted, f"{wanted}/a"]


def test_an_update_never_names_a_part_that_the_agent_may_not_read(agent, era, server):
    folder = f"{server}://host/docs"
    client = agent(f"{server}.resources/read:{folder}", f"{server}.touch").caller(era, server)
    stream = client.listen(folder)
    client.value("touch", uri=f"{folder}/layoffs")
    assert next_update(stream) == folder


def test_a_subscription_is_granted_only_if_both_the_rights_and_the_server_grant_it(agent, era, server):
    client = agent(f"{server}.resources/read:{server}://host/docs/*").caller(era, server)
    uris = [f"{server}://host/{path}" for path in ("docs/a", "secret", "docs/missing")]
    assert client.listen(*uris).held == uris[:1]


def test_an_update_on_the_combined_path_has_the_uri_that_was_asked_for(agent, era, server):
    client = agent().caller(era)
    stream = client.listen(uri := f"substrate://{server}/both://host/readme")
    client.value(f"{server}__touch", uri="both://host/readme")
    assert next_update(stream) == uri


def test_the_server_keeps_a_subscription_until_its_last_subscriber_leaves(agent, era, server):
    user, uri = agent(), "both://host/readme"
    (first, stream), (second, staying) = ((one := user.caller(era, server), one.listen(uri)) for _ in range(2))
    first.request("resources/unsubscribe", {"uri": uri}) if era == "legacy" else stream.hang_up()
    first.value("touch", uri=uri)
    assert next_update(staying) == uri
    assert first.value("subscriptions") == {"uris": [uri]}
    second.post(None, verb="DELETE") if era == "legacy" else staying.hang_up()
    eventually(lambda: first.value("subscriptions") == {"uris": []})


@pytest.mark.parametrize("how", ["crash", "restart"])
def test_a_subscription_outlasts_its_server_and_says_that_it_may_have_missed_something(agent, era, server, how):
    client = (user := agent()).caller(era, server)
    stream = client.listen(uri := f"{server}://host/docs")
    client.call("crash") if how == "crash" else user.admin("provider_restart", name=server)
    assert next_update(stream) == uri
    client.value("touch", uri=f"{uri}/a")
    assert next_update(stream) == f"{uri}/a"


def test_a_subscription_ends_with_the_right_to_it(agent, era, server):
    right = f"{server}.resources/read:{server}://host/secret"
    user = agent(right, f"{server}.resources/read:both://*", f"{server}.touch", f"{server}.subscriptions")
    client = user.caller(era, server)
    stream = client.listen(f"{server}://host/secret", "both://host/readme")
    user.admin("agent_disallow", allow=[right])
    eventually(lambda: client.value("subscriptions") == {"uris": ["both://host/readme"]}, 5)
    for uri in stream.held:
        client.value("touch", uri=uri)
    assert next_update(stream) == "both://host/readme"


@pytest.mark.anyio
async def test_the_sdk_subscribes_and_listens_until_it_cancels(agent, broker, server):
    user, events, uri = agent(), asyncio.Queue(), "both://host/readme"
    async with asyncio.timeout(PATIENCE), substrate.AsyncClient(home=broker.home, token=user.token) as sdk:
        waits = [
            asyncio.create_task(sdk.call(tool, arguments, on_event=events.put_nowait))
            for tool, arguments in [(f"{server}.resources/subscribe", {"uri": uri}), ("substrate.listen", {})]
        ]
        assert [(await events.get()).kind for _ in waits] == ["listening"] * 2
        await sdk.call(f"{server}.touch", {"uri": uri})
        await sdk.call(f"{server}.change", {"what": "prompts"})
        heard = {event.kind: event.data for event in [await events.get(), await events.get()]}
        assert heard == {"resource_updated": {"uri": uri}, "prompts_changed": {"provider": server}}
        for wait in waits:
            wait.cancel()
            with suppress(asyncio.CancelledError):
                await wait
        await asyncio.to_thread(eventually, lambda: not user.sdk.call(f"{server}.subscriptions").value["uris"], 5)


@pytest.mark.parametrize("path", ["", "own"])
def test_a_tool_that_a_server_adds_is_announced_listed_and_callable(agent, era, server, path):
    client, prefix = agent().caller(era, path and server), "" if path else f"{server}__"
    stream = client.listen()
    client.value(f"{prefix}change", what="tools", name="new")
    stream.until(TOOLS)
    assert f"{prefix}new" in [tool["name"] for tool in client.request("tools/list")["tools"]]
    assert client.value(f"{prefix}new") == {"called": "new"}


def test_a_change_is_announced_only_to_an_agent_with_a_right_to_that_list(agent, era, server):
    client = agent(f"{server}.change", f"{server}.prompts/get:greet").caller(era, server)
    stream = client.listen()
    for what in ("resources", "prompts"):
        client.value("change", what=what)
    assert methods(stream.until(PROMPTS)) == [PROMPTS]


def test_nothing_of_another_agents_instance_or_of_a_hidden_server_is_announced(agent, era):
    client = (user := agent("modern.*")).caller(era)
    stream = client.listen("modern://host/docs")
    agent().caller(era, "modern").value("change", what="prompts")
    user.admin("provider_restart", name="legacy")
    client.value("modern__touch", uri="modern://host/docs")
    assert methods(stream.until(UPDATED)) == [UPDATED]


@pytest.mark.parametrize("through", ["agent", "group"])
def test_a_change_of_rights_is_a_change_of_every_list(agent, era, through):
    client = (user := agent("legacy.echo")).caller(era)
    user.admin("agent_allow", groups=[group := f"group-{user.name}"])
    stream = client.listen()
    user.admin(f"{through}_allow", allow=["modern.echo"], name=user.name if through == "agent" else group)
    assert methods(stream.until(PROMPTS)) == [TOOLS, RESOURCES, PROMPTS]
    assert [tool["name"] for tool in client.request("tools/list")["tools"]] == ["legacy__echo", "modern__echo"]


def test_a_modern_client_hears_only_the_kinds_that_it_asked_for_under_its_requests_id(agent, server):
    client = agent().caller("modern", server)
    stream = client.send("subscriptions/listen", {"notifications": {"promptsListChanged": True}})
    assert next(stream)["params"]["notifications"] == {"promptsListChanged": True}
    for what in ("resources", "prompts"):
        client.value("change", what=what)
    assert next(stream) == {"jsonrpc": "2.0", "method": PROMPTS, "params": {"_meta": {f"{META}subscriptionId": 1}}}


def test_a_legacy_client_that_reopens_its_stream_learns_what_it_may_have_missed(agent, server):
    client = agent().caller("legacy", server)
    client.request("resources/subscribe", {"uri": (uri := f"{server}://host/docs")})
    client.value("touch", uri=uri)
    assert next_update(first := client.listen()) == uri
    second = client.listen()
    assert list(first) == []
    assert methods(second.until(PROMPTS)) == [TOOLS, RESOURCES, PROMPTS]


def test_a_legacy_sessions_subscriptions_pass_to_its_next_token(agent, server):
    client = (user := agent()).caller("legacy", server)
    client.listen(uri := f"{server}://host/docs")
    client.headers["authorization"] = f"Bearer {user.admin('token_create')['token']}"
    stream = client.listen()
    user.operator.call("admin.token_revoke", {"id": user.token_id})
    assert next_update(stream) == uri
    client.value("touch", uri=f"{uri}/a")
    assert next_update(stream) == f"{uri}/a"
