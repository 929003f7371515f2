"""Tasks: a call that its caller leaves and comes back to, in either era's form and in none."""

import sys

import pytest

from tests.adapters.mcp.door.callers import ERAS, META, RpcError, text
from tests.adapters.mcp.upstream.support import SERVERS
from tests.harness import eventually

TASKS, RELATED = f"{META}tasks", f"{META}related-task"


def extended(era, name=None, **settings):
    return {"command": sys.executable, "args": ["-S", str(SERVERS / "extended.py"), era, name or era], **settings}


def between_calls(client, folder, method, **params):
    """Have the server send a message when it has no call."""
    cue = folder / method.replace("/", "-")
    client.request("acme/later", {"method": method, "when": str(cue), **params})
    cue.touch()


@pytest.fixture(scope="module")
def broker(serve_for_module):
    servers = {era: extended(era) for era in ERAS} | {"filtered": extended("legacy", "filtered")}
    filters = [
        {"name": "words", "tools": "filtered.*", "on": "results", "patterns": {"w": "swordfish"}, "then": "redact"}
    ]
    filters += [{"name": "alarm", "tools": "filtered.*", "on": "results", "patterns": {"m": "mayday"}, "then": "block"}]
    return serve_for_module({"mcpServers": servers, "filters": filters})


class WithTasks:
    """A client of either era that takes tasks, with one interface."""

    def __init__(self, user, era, server, *, combined=False):
        self.era, self.prefix = era, f"{server}__" * combined
        self.mcp = user.caller(era, "" if combined else server, elicitation=self.fill_in)
        self.mcp.capabilities["extensions"] = {TASKS: {}}
        self.asked = []

    def fill_in(self, params):
        self.asked.append(params)
        return {"action": "accept", "content": {"for": params["message"]}}

    def start(self, tool="job", meta=None, **arguments):
        params = {"name": self.prefix + tool, "arguments": arguments}
        params |= {"task": {"ttl": 60000}} if self.era == "legacy" else {}
        result = self.mcp.result(self.mcp.send("tools/call", params, **(meta or {})))
        assert result.get("resultType") == ("task" if self.era == "modern" else None)
        return result.get("task", result)

    def about(self, verb, task, **params):
        return self.mcp.request(f"tasks/{verb}", {"taskId": task["taskId"], **params})

    def until(self, task, **wanted):
        return eventually(lambda: wanted.items() <= (now := self.about("get", task)).items() and now)

    def result(self, task):
        if self.era == "legacy":
            return self.about("result", task)
        now = eventually(lambda: (now := self.about("get", task))["status"] != "working" and now)
        if "error" in now:
            raise RpcError(now["error"])
        if "inputRequests" not in now:
            return now["result"]
        self.about("update", task, inputResponses={k: self.mcp.answer_to(v) for k, v in now["inputRequests"].items()})
        return self.result(task)

    def call(self, tool, /, **arguments):
        return self.mcp.call(self.prefix + tool, arguments)

    def received(self, method):
        return self.call("received", method=method)["structuredContent"]["params"]


@pytest.mark.parametrize("combined", [False, True], ids=["/mcp/SERVER", "/mcp"])
def test_a_task_is_one_recorded_call_whose_result_is_fetched_later(agent, era, combined):
    user = agent()
    client = WithTasks(user, era, era, combined=combined)
    offered = client.mcp.about["capabilities"]
    assert "tasks" in offered if era == "legacy" else TASKS in offered["extensions"]
    task = client.start(wait=True, text="report")
    assert (task["status"], task["statusMessage"], task.get("ttl") or task["ttlMs"]) == ("working", "begun", 60000)
    client.until(task, status="working", statusMessage="waiting")
    assert [call["id"] for call in user.running()] == [task["taskId"]]
    client.call("release")
    assert text(client.result(task)) == text(client.result(task)) == "report"
    client.until(task, status="completed", statusMessage="over", createdAt=task["createdAt"])
    assert user.outcome(task["taskId"]) == ("succeeded", None)
    assert [params["name"] for params in client.received("tools/call")].count("job") == 1


@pytest.mark.slow
def test_a_task_asks_its_caller(agent, era, server):
    client = WithTasks(agent(), era, server)
    task = client.start(ask=["a", "b"])
    client.until(task, status="input_required")
    assert text(client.result(task)).count('"accept"') == len(client.asked) == 2
    related = {RELATED: {"taskId": task["taskId"]}} if era == "legacy" else None
    assert [params.get("_meta") for params in client.asked] == [related, related]


def test_a_modern_client_answers_one_request_at_a_time(agent):
    client = WithTasks(agent(), "modern", "modern")
    task = client.start(ask=["a", "b", "c"])
    assert client.until(task, status="input_required")["inputRequests"].keys() == {"a", "b", "c"}
    client.about("update", task, inputResponses={"b": {"action": "decline"}, "unasked": {}})
    assert client.about("get", task)["inputRequests"].keys() == {"a", "c"}
    sent = [client.mcp.send("tasks/update", {"taskId": task["taskId"], "inputResponses": {key: {}}}) for key in "ac"]
    assert all("result" in response.last() for response in sent)
    assert text(client.result(task)) == '{"a": {}, "b": {"action": "decline"}, "c": {}}'


def test_a_short_task_is_not_kept_waiting_for_its_servers_slow_poll(agent):
    client = WithTasks(agent(), "modern", "modern")
    task = client.start(wait=True, poll=3_600_000, meta={"substrate/timeoutMs": 3_600_000})
    client.until(task, statusMessage="waiting", pollIntervalMs=3_600_000)
    client.call("release")
    assert text(client.result(task)) == "done"


def test_a_modern_server_asks_before_it_makes_a_task(agent):
    client = WithTasks(agent(), "modern", "modern")
    params = {"name": "job", "arguments": {"confirm": True}}
    state = client.mcp.result(client.mcp.send("tools/call", params))["requestState"]
    again = params | {"requestState": state, "inputResponses": {"sure": {"action": "accept"}}}
    assert text(client.result(client.mcp.result(client.mcp.send("tools/call", again)))) == "done"


@pytest.mark.slow
def test_how_a_task_ended_is_said_in_the_clients_era(agent, era, server):
    client = WithTasks(agent(), era, server)
    task = client.start(ending="error", text="no fuel")
    with pytest.raises(RpcError, match="no fuel") as raised:
        client.result(task)
    assert raised.value.code == -32050
    client.until(task, status="failed", statusMessage="broken")
    task = client.start(ending="tool error")
    assert client.result(task)["isError"] is True
    client.until(task, status="failed" if era == server == "legacy" else "completed")
    client.until(client.start(ending="cancelled"), status="cancelled", statusMessage="thought better of it")


@pytest.mark.slow
def test_a_cancel_reaches_the_server(agent, era):
    client = WithTasks(agent(), era, era)
    task = client.start(wait=True)
    client.about("cancel", task)
    assert client.about("get", task)["status"] == "cancelled"
    eventually(lambda: client.received("tasks/cancel"))
    if era == "modern":
        client.about("cancel", task)
    else:
        with pytest.raises(RpcError, match="terminal"):
            client.about("cancel", task)


@pytest.mark.slow
def test_a_task_outlasts_the_request_for_its_result_and_the_session(agent):
    user = agent()
    first = WithTasks(user, "legacy", "legacy")
    task = first.start(wait=True)
    waiting = first.mcp.send("tasks/result", {"taskId": task["taskId"]})
    first.until(task, statusMessage="waiting")
    first.mcp.cancel(waiting)
    assert first.mcp.post(None, verb="DELETE").status == 200
    second = WithTasks(user, "legacy", "legacy")
    second.call("release")
    assert text(second.result(task)) == "done"


def test_a_task_is_its_own_agents_and_only_while_that_has_the_right(agent, era):
    user = agent("legacy.*", "modern.release")
    owner, stranger = WithTasks(user, era, "legacy"), WithTasks(agent(), era, "legacy")
    task = owner.start()
    owner.result(task)
    for client in (stranger, WithTasks(user, era, "modern")):
        for verb in ("get", "cancel", "result" if era == "legacy" else "update"):
            with pytest.raises(RpcError, match=r"no task with this id|Method not found"):
                client.about(verb, task)
    user.admin("agent_disallow", allow=["legacy.*"])
    with pytest.raises(RpcError, match="no longer have the right"):
        owner.result(task)


@pytest.mark.slow
def test_filters_hold_for_a_tasks_status_and_result(agent, era):
    client = WithTasks(agent(), era, "filtered")
    task = client.start(wait=True, saying="trying swordfish", text="it is swordfish")
    status = eventually(lambda: (said := client.about("get", task)["statusMessage"]).startswith("trying") and said)
    client.call("release")
    result = text(client.result(task))
    assert result.startswith("it is ")
    assert "swordfish" not in status + result
    task = client.start(wait=True, saying="mayday", text="mayday")
    eventually(lambda: "statusMessage" not in client.about("get", task))
    client.call("release")
    assert "alarm blocked the result" in client.until(task, status="failed")["statusMessage"]
    assert "mayday" not in str(client.about("result" if era == "legacy" else "get", task))


def test_a_refused_task_is_an_error_that_a_legacy_client_can_read(agent):
    with pytest.raises(RpcError, match=r"There is no tool legacy\.job"):
        WithTasks(agent("legacy.release"), "legacy", "legacy").start()


def test_a_legacy_session_lists_its_tasks_and_hears_how_they_go(agent):
    user = agent()
    client, other = WithTasks(user, "legacy", "legacy"), WithTasks(user, "legacy", "legacy")
    stream = client.mcp.listen()
    task = client.start(wait=True, progress=True, meta={"progressToken": "mine"})
    assert [one["taskId"] for one in client.mcp.request("tasks/list")["tasks"]] == [task["taskId"]]
    assert other.mcp.request("tasks/list")["tasks"] == []
    client.until(task, statusMessage="waiting")
    client.call("release")
    heard = []
    while not heard or heard[-1].get("status") != "completed":
        heard += [message["params"] for message in [next(stream)] if "params" in message]
    assert [one.get("statusMessage", one.get("progressToken")) for one in heard] == ["waiting", "mine", "over"]
    assert heard[-1]["taskId"] == heard[1]["_meta"][RELATED]["taskId"] == task["taskId"]


@pytest.mark.slow
def test_a_modern_client_listens_to_its_own_tasks(agent, server):
    client = WithTasks(agent(), "modern", server)
    task, foreign = client.start(wait=True), WithTasks(agent(), "modern", server).start()
    stream = client.mcp.send(
        "subscriptions/listen", {"notifications": {"taskIds": [task["taskId"], foreign["taskId"]]}}
    )
    assert next(stream)["params"]["notifications"] == {"taskIds": [task["taskId"]]}
    client.call("release")
    ended = next(message["params"] for message in stream if message["params"]["status"] == "completed")
    assert text(ended["result"]) == "done"


def test_a_link_in_an_announced_result_leads_to_its_own_server(agent):
    client = WithTasks(agent(), "modern", "modern", combined=True)
    task = client.start(wait=True, ending="link")
    stream = client.mcp.send("subscriptions/listen", {"notifications": {"taskIds": [task["taskId"]]}})
    next(stream)
    client.call("release")
    ended = next(message["params"] for message in stream if message["params"]["status"] == "completed")
    [page] = client.mcp.request("resources/read", {"uri": ended["result"]["content"][0]["uri"]})["contents"]
    assert page["text"] == "<p>modern</p>"


def test_a_caller_that_cannot_ask_for_a_task_gets_its_result(agent, kind, server):
    caller = agent().caller(kind, server, elicitation=lambda params: {"action": "decline"})
    if kind == server:
        with pytest.raises(RpcError, match="It must be a task"):
            caller.call("job")
    else:
        assert text(caller.call("job", {"ask": ["a"]})) == '{"a": {"action": "decline"}}'
    assert text(caller.call("maybe")) == f"maybe of {server}"


def test_a_modern_client_must_declare_tasks_to_ask_after_one(agent):
    with pytest.raises(RpcError) as raised:
        agent().caller("modern", "modern").request("tasks/get", {"taskId": "any"})
    assert (raised.value.code, raised.value.data) == (-32021, {"requiredCapabilities": {"extensions": {TASKS: {}}}})
