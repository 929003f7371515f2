"""How long a call and a start may take."""

import asyncio

import pytest

from substrate_adapters.mcp.servers.entry import Entry
from substrate_adapters.mcp.servers.server import resolve
from substrate_adapters.mcp.supervision import startup
from substrate_adapters.mcp.upstream.failures import Failure
from substrate_adapters.mcp.upstream.stdio import StderrTail
from tests.adapters.mcp.door.callers import Agent, text
from tests.adapters.mcp.upstream.support import keeper
from tests.oracle.support import mirror

DEFAULT = 0.5
LONGER = 0.8
STEADY = {"seconds": LONGER, "step": 0.02}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    own = {"isolation": "per-session"}
    servers = {
        "plain": keeper(),
        "stated": keeper(call_timeout=DEFAULT),
        "guarded": keeper(),
        "own": keeper(**own),
        "own-stated": keeper(call_timeout=DEFAULT, **own),
        "asks": mirror() | own,
    }
    timeouts = {"call": DEFAULT, "input": 0.1, "longest_call": 2}
    resilience = [{"tools": "guarded.*", "timeout": DEFAULT}]
    return serve_for_module({"mcpServers": servers, "timeouts": timeouts, "resilience": resilience})


@pytest.fixture
def user(broker):
    yield (made := Agent(broker, broker.client()))
    made.close()


def reasons(user, calls):
    """They run side by side."""
    began = [user.sdk.call(tool, arguments, wait=False, **options) for tool, arguments, options in calls]
    return [(error := user.sdk.wait(call.id, check=False).error) and error.reason for call in began]


def test_progress_renews_the_default_timeout_and_no_deadline_that_somebody_chose(user):
    calls = [
        ("plain.work", STEADY, {}),
        ("plain.work", {"seconds": 60}, {}),
        ("plain.work", STEADY | {"seconds": 60}, {}),
        ("plain.work", STEADY, {"timeout": DEFAULT}),
        ("stated.work", STEADY, {}),
        ("guarded.work", STEADY, {}),
    ]
    assert reasons(user, calls) == [None] + ["TIMEOUT"] * 5


def test_a_sessions_own_server_has_no_deadline_unless_somebody_chose_one(user):
    calls = [
        ("own.work", {"seconds": LONGER}, {}),
        ("own.resources/read", {"uri": f"cart://?after={LONGER}"}, {}),
        ("own.prompts/get", {"name": "any", "arguments": {"seconds": str(LONGER)}}, {}),
        ("own.work", {"seconds": 60}, {"timeout": DEFAULT}),
        ("own-stated.work", {"seconds": 60}, {}),
    ]
    assert reasons(user, calls) == [None] * 3 + ["TIMEOUT"] * 2


def test_a_sessions_own_server_waits_for_its_user_beyond_the_usual_time(user):
    def think(_question):
        assert user.sdk.call("plain.work", {"seconds": 60}, check=False).error.reason == "TIMEOUT"
        return {"action": "accept", "content": {"colour": "teal"}}

    assert "teal" in text(user.caller("legacy", "asks", elicitation=think).call("ask", {"kind": "elicitation"}))


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("entry", "talks", "starts"),
    [
        ({"command": "server"}, False, False),
        ({"command": "server"}, True, True),
        ({"command": "npx", "args": ["-y", "server"]}, False, True),
        ({"command": "sh", "args": ["-c", "cd /srv && /opt/bin/uvx server"]}, False, True),
        ({"command": "npx", "start_timeout": 0.05}, True, False),
    ],
)
async def test_a_server_that_is_installing_itself_gets_longer_to_start(monkeypatch, tmp_path, entry, talks, starts):
    monkeypatch.setattr(startup, "USUAL", 0.05)
    server = resolve(Entry(**entry), tmp_path, {})
    assert await has_time(server, talks, 0.15) is starts


@pytest.mark.anyio
async def test_talk_does_not_earn_a_server_time_for_ever(monkeypatch, tmp_path):
    monkeypatch.setattr(startup, "USUAL", 0.05)
    monkeypatch.setattr(startup, "WHILE_INSTALLING", 0.1)
    assert not await has_time(resolve(Entry(command="server"), tmp_path, {}), True, 60)


async def has_time(server, talks, seconds):
    stderr, loop = StderrTail(server.secrets), asyncio.get_running_loop()
    done = loop.time() + seconds
    try:
        async with startup.in_time(server, stderr):
            while loop.time() < done:
                stderr.feed(b"downloading\n") if talks else None
                await asyncio.sleep(0.005)
    except Failure:
        return False
    return True
