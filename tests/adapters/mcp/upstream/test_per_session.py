"""A server for each client session, as callers that bring no workspace find it."""

import json

from tests.adapters.mcp.door.callers import Legacy
from tests.adapters.mcp.upstream.support import is_gone, tool_names
from tests.harness import eventually
from tests.oracle.support import mirror

PER_SESSION = {"isolation": "per-session"}


def connect(broker, server="mirror", agent="ada", **options):
    token = broker.admin("token_create", name=agent)["token"]
    return Legacy(f"{broker.http}/mcp/{server}".rstrip("/"), token, **options)


def said(client, tool, /, **arguments):
    return json.loads(client.call(tool, arguments)["content"][0]["text"])


def test_each_session_has_a_process_from_its_beginning_to_its_end(serve):
    broker = serve({"mcpServers": {"mirror": mirror() | PER_SESSION}})
    ada = broker.enrol("ada", "*")
    assert (broker.provider("mirror")["state"], broker.provider("mirror")["pids"]) == ("idle", [])

    first = connect(broker)
    [first_pid] = broker.provider("mirror")["pids"]
    second = connect(broker, "")
    assert said(first, "remember", a=1) == {"a": 1}
    assert said(second, "mirror__remember", b=2) == {"b": 2}

    assert first.post(None, verb="DELETE").status == 200
    eventually(lambda: is_gone(first_pid))
    assert said(second, "mirror__remember") == {"b": 2}
    assert second.post(None, verb="DELETE").status == 200
    eventually(lambda: not broker.provider("mirror")["pids"])
    assert (broker.provider("mirror")["state"], broker.provider("mirror")["tools"]) == ("idle", 10)

    assert "mirror.remember" in tool_names(ada)
    assert json.loads(ada.call("mirror.remember").text) == {}


def test_a_held_call_runs_in_the_session_that_made_it_or_not_at_all(serve):
    rule = {"name": "review", "tools": "mirror.remember", "when": "has(args.review)", "then": "hold"}
    broker = serve({"mcpServers": {"mirror": mirror() | PER_SESSION}, "rules": [rule]})
    ada = broker.enrol("ada", "*")
    staying, leaving = connect(broker), connect(broker)
    said(staying, "remember", mine=1)
    for number, client in enumerate((staying, leaving)):
        client.begin("remember", review=number)
    held = eventually(lambda: len(ids := broker.sql("SELECT call_id FROM approvals")) == 2 and ids)
    assert leaving.post(None, verb="DELETE").status == 200

    for (id,) in held:
        broker.admin("approve", id=id)
    calls = {call.state: call for call in (ada.wait(id, check=False) for (id,) in held)}
    assert json.loads(calls["succeeded"].text) == {"mine": 1, "review": 0}
    assert "session that made the call has ended" in calls["refused"].error.message


def test_a_cached_answer_is_not_given_to_another_session(serve):
    cached = {"tools": "mirror.*", "cache": "1h"}
    broker = serve({"mcpServers": {"mirror": mirror() | PER_SESSION}, "resilience": [cached]})
    broker.enrol("ada", "*")
    first, second = connect(broker), connect(broker)
    said(first, "remember", mine=1)
    assert [said(client, "remember") for client in (first, second)] == [{"mine": 1}, {}]
