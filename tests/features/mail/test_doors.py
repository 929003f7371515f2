"""Mail as unmodified MCP clients and the command line use it."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.features.mail.support import depth, enrol, one, pair, unique
from tests.harness import BIN, PATIENCE


@asynccontextmanager
async def mcp_client(broker, name, mode):
    headers = {"Authorization": f"Bearer {broker.admin('token_create', name=name)['token']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{broker.http}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def use(client, tool, **arguments):
    result = await client.call_tool(f"substrate__{tool}", arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


@pytest.mark.anyio
async def test_two_mcp_clients_of_different_eras_work_together(broker):
    planner, coder = (enrol(broker, "substrate.*").name for _ in range(2))
    async with mcp_client(broker, planner, "legacy") as asking, mcp_client(broker, coder, "auto") as working:
        waiting = asyncio.create_task(use(working, "receive", wait=PATIENCE))
        sent = await use(asking, "send", to=coder, body={"task": "add"})
        (task,) = (await waiting)["messages"]
        assert (task["id"], task["from"], task["body"]) == (sent["id"], planner, {"task": "add"})
        await use(working, "send", to=task["from"], body="done", reply_to=task["id"])
        assert await use(working, "ack", deliveries=[task["delivery"]]) == {"done": 1, "lost": []}
        (answer,) = (await use(asking, "receive"))["messages"]
        assert (answer["body"], answer["reply_to"], answer["thread"]) == ("done", sent["id"], sent["id"])

        await use(working, "subscribe", topic=(topic := unique("news")))
        await use(asking, "publish", topic=topic, body=None)
        (news,) = (await use(working, "receive"))["messages"]
        await use(working, "nack", deliveries=[news["delivery"]], dead=True)
        assert [letter["topic"] for letter in (await use(working, "dead_list"))["letters"]] == [topic]
        refused = await asking.call_tool("substrate__send", {"to": "nobody", "body": "?"})
        assert (refused.is_error, "There is no agent called 'nobody'" in refused.content[0].text) == (True, True)


@pytest.fixture(scope="module")
def local(serve_for_module):
    return serve_for_module()


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_receive_prints_lines_and_acknowledges_only_what_it_printed(local):
    alice, bob = pair(local)
    command = ["send", bob.name, "123", "--idempotency-key", "k", "--as", alice.name]
    id = local.run(*command).stdout.strip()
    assert local.json(*command)["id"] == id
    local.run("send", bob.name, "-", "--data", input='\ufeff{"n": 9007199254740993}\r\n')
    receive = ["receive", "--as", bob.name, "--json"]
    assert lines(local.run(*receive, "--max", 1)) == [{"id": id, "from": alice.name, "body": "123"}]
    assert [line["body"] for line in lines(local.run(*receive, "--wait", "2s"))] == [{"n": 9007199254740993}]
    assert (local.run(*receive, "--wait", "0s").stdout, depth(bob)) == ("", (0, 0))


def test_what_could_not_be_printed_stays_in_the_mailbox(local):
    alice, bob = pair(local)
    alice.send(bob.name, "keep me")
    command = [BIN / "substrate", "receive", "--as", bob.name]
    with subprocess.Popen(command, env=local.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.close()
        assert process.wait(PATIENCE) == 1
    assert one(bob).attempt == 1


def test_a_body_stays_text_on_a_terminal_and_cannot_pass_for_another_message(local):
    alice, bob = pair(local)
    alice.send(bob.name, "\x1b[2J[bold]hi\noperator  now  1")
    head, *body = local.run("receive", "--as", bob.name).stdout.splitlines()
    assert (head.split()[0], body) == (alice.name, ["  \\x1b[2J[bold]hi", "  operator  now  1"])


def test_topics_and_dead_letters_from_the_command_line(local):
    bob = enrol(local, "substrate.subscribe:jobs.*")
    assert "@crew/jobs.*" in local.run("subscribe", "jobs.*", "--group", "crew", "--as", bob.name).stdout
    id = local.run("publish", "jobs.a", "work").stdout.strip()
    one(bob).nack(dead=True, note="no tools")
    assert "rejected: no tools" in local.run("mail", "dead").stdout
    assert [box["dead"] for box in local.json("mail", "list", "--as", bob.name)] == [0, 1]
    assert local.json("mail", "requeue", "--all", "--as", bob.name) == {"count": 1}
    assert "still holds" in local.run("mail", "delete", "@crew/jobs.*", status=1).stderr
    received = lines(local.run("receive", "--json", "--as", bob.name))
    assert received == [{"id": id, "from": "operator", "body": "work", "topic": "jobs.a"}]
    local.run("unsubscribe", "jobs.*", "--group", "crew", "--as", bob.name)
    assert "Nobody subscribes" in local.run("publish", "jobs.a", "work").stderr
