"""Tasks, MCP Apps, methods outside MCP and broken streams, directly and through the broker."""

import json
import subprocess

import pytest

from tests.adapters.mcp.door.test_tasks import between_calls, extended
from tests.adapters.mcp.upstream.support import listening, reaches
from tests.conformance.test_server import HERE as CONFORMANCE
from tests.conformance.test_server import run_suite
from tests.harness import ROOT, environment, eventually, program, unavailable
from tests.oracle.client import ERAS, LEGACY, META, MODERN
from tests.oracle.programs import published
from tests.oracle.support import HERE

EVERY_ROUTE = ("imported", "door", "combined")
HANDLES = [r"\b[0-9a-f]{32}\b", r"\b[0-9a-f-]{36}\b", r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)"]
TAKES_TASKS = {"extensions": {f"{META}tasks": {}}}
ANSWERS = {"elicitation": {"action": "accept", "content": {"interpretation": "snake"}}}


def until(client, task, *statuses):
    about = {"taskId": task["taskId"]}
    eventually(lambda: client.request("tasks/get", about, recorded=False)["status"] in statuses)
    return client.request("tasks/get", about)


def without_status_notices(route):
    """A server need not send them, and how many it does is a matter of timing."""
    heard = route.transcript[0]["result"]
    route.transcript[0]["result"] = [one for one in heard if one["method"] == "elicitation/create"]


@pytest.fixture(scope="module")
def fastmcp(tmp_path_factory):
    python = ROOT / ".venvs/tasks/bin/python"
    if not python.exists():
        unavailable("`make oracle` installs fastmcp-tasks")
    folder = tmp_path_factory.mktemp("fastmcp")
    with listening([python, HERE / "servers" / "background.py"], folder, HOME=str(folder)) as url:
        yield {"url": f"{url}/mcp"}


def test_server_everything_researches_as_a_task_and_asks_meanwhile(oracle):
    def scenario(route):
        client = route.connect(answers=ANSWERS)
        client.call("simulate-research-query", {"topic": "no task"})
        arguments = {"name": "simulate-research-query", "arguments": {"topic": "python", "ambiguous": True}}
        task = client.request("tools/call", arguments, task={"ttl": 60000}, recorded=False)["task"]
        until(client, task, "input_required")
        result = client.request("tasks/result", {"taskId": task["taskId"]})
        until(client, task, "completed")
        client.note("listed", [one["status"] for one in client.request("tasks/list", recorded=False)["tasks"]])
        without_status_notices(route)
        return result["content"][0]["text"]

    server = published("mcp-server-everything", "stdio")
    assert "python (snake)" in oracle.compare(server, scenario, varying=HANDLES)


def test_fastmcp_runs_a_task_and_asks_meanwhile(oracle, fastmcp):
    def scenario(route):
        client = route.connect(era=MODERN, answers=ANSWERS, capabilities=TAKES_TASKS)
        task = client.call("confirm_delete", {"filename": "a.txt"})
        about = {"taskId": task["taskId"]}
        asked = eventually(lambda: client.request("tasks/get", about, recorded=False).get("inputRequests"))
        client.note("asked", list(asked.values()))
        client.request(
            "tasks/update", about, inputResponses=dict.fromkeys(asked, ANSWERS["elicitation"]), recorded=False
        )
        return until(client, task, "completed")["result"]["content"][0]["text"]

    assert (
        oracle.compare(fastmcp, scenario, routes=EVERY_ROUTE, varying=[r'"taskId": ".*"', *HANDLES]) == "Deleted a.txt"
    )


@pytest.mark.timeout(300)
def test_the_conformance_suite_finds_no_fault_with_tasks_through_the_broker(serve, fastmcp, tmp_path):
    broker = serve({"mcpServers": {"tasks": fastmcp}})
    reaches(broker, "tasks", "ready")
    broker.enrol("suite", "*")
    token = broker.admin("token_create", name="suite")["token"]

    def failed(url, name):
        scenario = ["--scenario", f"tasks-{name}", "--spec-version", MODERN, "--force"]
        [complaints] = run_suite(url, tmp_path / name, *scenario).values()
        return set(complaints)

    names = ["lifecycle", "capability-negotiation", "wire-fields", "request-state-removal", "mrtr-input"]
    names += ["request-headers", "dispatch-and-envelope", "required-task-error"]
    with listening([program("node"), CONFORMANCE / "relay.cjs", broker.http], tmp_path, TOKEN=token) as relay:
        brokered = {name: failed(f"{relay}/mcp/tasks", name) for name in names}
    assert brokered == {name: set() for name in names}


def test_a_published_app_shows_its_page_and_calls_its_own_tool(oracle):
    def scenario(route):
        client = route.connect(capabilities={"extensions": {f"{META}ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}})
        tools = {tool["name"]: tool for tool in client.list()}
        page = client.read(tools["get-system-info"]["_meta"]["ui"]["resourceUri"])["contents"][0]
        client._prefix = ""  # a page knows nothing of the broker's names
        polled = client.request("tools/call", {"name": "poll-system-stats", "arguments": {}}, recorded=False)
        return page["mimeType"], client.note("polled", sorted(polled["structuredContent"]))

    mime_type, polled = oracle.compare(published("mcp-system-monitor-server", "--stdio"), scenario, routes=EVERY_ROUTE)
    assert (mime_type, "cpu" in polled) == ("text/html;profile=mcp-app", True)


@pytest.mark.parametrize("era", ERAS)
def test_methods_outside_mcp_pass_both_ways(oracle, era):
    def scenario(route):
        client = route.connect(era=era, capabilities={"experimental": {"acme/chat": {"v": 2}}, "smell": {}})
        client.call("show")
        client.request("acme/unknown")
        if era == LEGACY:
            client.notify("notifications/acme/seen", {"n": 2})
            client.call("received", {"method": "notifications/acme/seen"})
            # Over HTTP, what comes during a call takes another stream than what follows it, and the two have no order.
            between_calls(client, route.project, "notifications/acme/news")
            client.hears("notifications/acme/news")
            client.hears("notifications/message")
        return client.request("acme/echo", {"n": [1, None]})["params"]

    server = extended("legacy" if era == LEGACY else "modern", "acme")
    assert oracle.compare(server, scenario, routes=EVERY_ROUTE) == {"n": [1, None]}


@pytest.mark.parametrize(("path", "prefix"), [("/mcp/everything", ""), ("/mcp", "everything__")])
def test_the_typescript_client_resumes_a_broken_stream_and_runs_a_task(serve, path, prefix):
    broker = serve({"mcpServers": {"everything": published("mcp-server-everything", "stdio")}})
    reaches(broker, "everything", "ready")
    broker.enrol("sdk", "everything.*")
    env = environment(TOKEN=broker.admin("token_create", name="sdk")["token"])
    command = [program("node"), HERE / "sdk_tasks.mjs", broker.http + path, prefix]
    seen = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, timeout=90, check=True).stdout)
    assert (seen["progress"], seen["report"]) == ([1, 2, 3, 4], "# Research Report: python (snake)")
    assert "completed" in seen["resumed"]
    assert broker.sql("SELECT COUNT(*) FROM calls WHERE tool LIKE '%long-running%'") == [(1,)]
