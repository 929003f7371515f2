"""A legacy client whose stream breaks, and that comes back for the rest."""

import asyncio
import json

import pytest

from substrate_adapters.mcp.door.streams import Trails
from tests.adapters.mcp.door.callers import text
from tests.adapters.mcp.door.test_tasks import between_calls, extended
from tests.harness import eventually


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module({"mcpServers": {"legacy": extended("legacy")}})


def events(response):
    """Each event's id, and its message if it has one."""
    event_id = None
    for line in response.http:
        name, _, value = line.decode().strip().partition(":")
        if name == "id":
            event_id = value.strip()
        elif name == "data":
            yield event_id, json.loads(value) if value else None


def broken_after(response, count):
    """The id of the last event that was read."""
    read = events(response)
    *_, (event_id, _) = (next(read) for _ in range(count))
    response.hang_up()
    return event_id


def resume(client, event_id):
    return client.post(None, {"last-event-id": event_id}, verb="GET")


def slow(client, **arguments):
    return client.send("tools/call", {"name": "slow", "arguments": arguments}, progressToken="p")


def first_progress(response):
    event_id = next(event_id for event_id, message in events(response) if message)
    response.hang_up()
    return event_id


def test_the_rest_of_an_answer_comes_once_and_the_tool_runs_once(agent):
    user = agent()
    client = user.caller("legacy", "legacy")
    last = first_progress(slow(client))
    client.call("release")
    client.call("release")
    eventually(lambda: not user.running())
    rest = [(event_id, message) for event_id, message in events(resume(client, last)) if message]
    assert (len(rest), rest[0][1]["params"]["progress"], text(rest[1][1]["result"])) == (2, 2, "slow of legacy")
    assert resume(client, rest[1][0]).status == 204
    calls = client.value("received", method="tools/call")["params"]
    assert [params["name"] for params in calls].count("slow") == 1


def test_a_question_that_was_asked_during_the_break_is_not_lost(agent):
    client = agent().caller("legacy", "legacy", elicitation=lambda params: {"action": "decline"})
    last = first_progress(slow(client, ask=True))
    client.call("release")
    client.call("release")
    assert text(client.result(resume(client, last))) == '{"action": "decline"}'


def test_a_call_that_says_nothing_is_given_an_id_to_come_back_with(agent):
    client = agent().caller("legacy", "legacy")
    last = broken_after(client.begin("slow"), 1)
    again = resume(client, last)
    assert broken_after(again, 1) == last
    resumed = resume(client, last)
    client.call("release")
    client.call("release")
    assert text(client.result(resumed)) == "slow of legacy"


def test_a_stream_is_resumed_only_by_its_session_and_with_the_right(agent):
    user = agent("legacy.slow", "legacy.release")
    client = user.caller("legacy", "legacy")
    last = first_progress(slow(client))
    assert [resume(other.caller("legacy", "legacy"), last).status for other in (user, agent())] == [400, 400]
    user.admin("agent_disallow", allow=["legacy.slow"])
    assert resume(client, last).status == 403
    client.call("release")
    client.call("release")


def test_what_belongs_to_no_request_is_kept_through_a_break(agent, tmp_path):
    user = agent()
    client = user.caller("legacy", "legacy")
    stream = client.listen()
    between_calls(client, tmp_path, "acme/first")
    last = next(event_id for event_id, message in events(stream) if message["method"] == "notifications/message")
    stream.hang_up()
    witness = user.caller("legacy", "legacy").listen()
    between_calls(client, tmp_path, "acme/second")
    witness.until("notifications/message")
    resumed = resume(client, last)
    assert [message["method"] for message in resumed.until("notifications/message")] == [
        "acme/second",
        "notifications/message",
    ]


class Connection(list):
    write = list.append

    def stop_reading(self):
        pass


def test_memory_is_bounded_and_the_heaviest_agent_loses_first():
    async def fill():
        trails = Trails(most_bytes=4 * 2**20)
        modest = trails.begin("ada", "one", [])
        modest.add(b"1")
        for _ in range(10):
            flooded = trails.begin("bob", "two", [])
            for _ in range(30):
                flooded.add(b"0" * 100_000)
            assert (flooded.size < 1.2 * 2**20, trails.size <= 4 * 2**20) == (True, True)
        flooded.attach(kept := Connection(), 0)
        assert kept[-1].startswith(f"id: {flooded.name}-30\n".encode())
        assert not flooded.has_all_after(0)
        assert trails.find("ada", "one", f"{modest.name}-0") == (modest, 0)
        trails.drop_session("ada", "one")
        trails.drop_session("bob", "two")
        assert trails.size == 0

    asyncio.run(fill())
