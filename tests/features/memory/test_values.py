"""Values, rights, watches and leases on one broker, on each database."""

import asyncio
import json
import re
import subprocess
import sys

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import substrate
from tests.features.memory.support import ask, begun, brief, fifty_writers, refused
from tests.harness import PATIENCE, ROOT, eventually


def test_overwriting_and_deleting_need_the_version_that_was_read(alice, bob, ns):
    key = f"{ns}/plan"
    first = alice.memory.put(key, "a")
    second = bob.memory.put(key, "b", version=first)

    for attempt in (
        lambda: alice.memory.put(key, "c"),
        lambda: alice.memory.put(key, "c", version=first),
        lambda: alice.memory.delete(key, first),
    ):
        with refused("CONFLICT", f"version {second}") as conflict:
            attempt()
        assert conflict.value.details["version"] == second
    entry = alice.memory.get(key)
    assert (entry.value, entry.version, entry.author) == ("b", second, f"bob-{ns}")


def test_a_version_is_not_used_again_after_a_delete_or_an_expiry(alice, ns):
    key, memory = f"{ns}/k", alice.memory
    first = memory.put(key, 1)
    memory.delete(key, first)
    second = memory.put(key, 2, ttl=0.01)
    eventually(lambda: memory.get(key) is None)
    assert memory.list(ns) == []
    with refused("CONFLICT", "does not exist") as conflict:
        memory.put(key, 3, version=second)
    assert conflict.value.details["version"] is None

    assert first < second < memory.put(key, 3)
    assert [change.kind for change in memory.history(key)] == ["put", "expired", "put", "deleted", "put"]


def test_any_json_comes_back_as_it_was_put(alice, ns):
    deep = json.loads("[" * 120 + "]" * 120)
    for number, value in enumerate(
        [None, False, 10**30, 1.0, "", "nul \0 é 🙂", '{"a": 1}', {"z": 1, "a": [None]}, deep]
    ):
        alice.memory.put(f"{ns}/{number}", value)
        assert repr(alice.memory.get(f"{ns}/{number}").value) == repr(value)


def test_history_names_the_author_and_the_call_whose_receipt_verifies(broker, alice, bob, ns):
    put = alice.call("substrate.memory_put", {"key": f"{ns}/k", "value": 1})
    deleted = bob.call("substrate.memory_delete", {"key": f"{ns}/k", "version": put.value["version"]})

    history = alice.memory.history(f"{ns}/k")
    assert [(change.author, change.call) for change in history] == [(f"bob-{ns}", deleted.id), (f"alice-{ns}", put.id)]
    assert put.verify(broker.did)["agent"] == f"alice-{ns}"


def test_a_put_that_is_sent_again_under_its_idempotency_key_is_not_a_conflict(alice, ns):
    calls = [alice.call("substrate.memory_put", {"key": f"{ns}/k", "value": 1}, idempotency_key="once") for _ in "12"]
    assert calls[0].id == calls[1].id
    assert len(alice.memory.history(f"{ns}/k")) == 1


def test_large_values_come_in_pages_with_none_left_out(alice, ns):
    values = [str(number) * 250_000 for number in range(6)]
    for value in values:
        alice.memory.update(f"{ns}/k", lambda _, value=value: value)

    assert len(ask(alice, "history", key=f"{ns}/k")["changes"]) == 4
    assert [change.value for change in alice.memory.history(f"{ns}/k")] == values[::-1]
    assert [change.value for change in alice.memory.watch(f"{ns}/k", after=0, idle=0)] == values


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.timeout(360)  # every lost race is another commit, and a busy machine makes many
async def test_fifty_writers_that_increment_one_value_end_at_the_right_total(broker, ns):
    tries = await fifty_writers([broker], f"{ns}/count")
    assert broker.client().memory.get(f"{ns}/count").value == 100
    assert tries >= 149


def test_update_gives_up_when_its_patience_is_over(alice, bob, ns):
    with refused("CONFLICT"):
        alice.memory.update(f"{ns}/k", lambda _: bob.memory.update(f"{ns}/k", lambda _: "bob"), patience=0.1)


# Rights


def test_private_memory_needs_no_right_and_no_right_reaches_anothers(broker, ns):
    owner, operator = broker.enrol(ns), broker.client()
    key = f"private/{ns}"
    owner.memory.put(key, "mine")
    owner.memory.acquire(key)

    assert owner.tools() == []
    assert [listed.key for listed in owner.memory.list()] == [key]
    assert operator.memory.get(key) is None
    assert operator.memory.history(key) == []
    assert key not in [listed.key for listed in operator.memory.list()]
    assert list(operator.memory.watch(prefix=key, after=0, idle=0)) == []
    operator.memory.acquire(key)
    operator.memory.put(key, "the operator's")
    assert owner.memory.get(key).value == "mine"
    with refused("BAD_ARGUMENTS"):
        operator.memory.get(f"~{ns}/{ns}")


def test_every_tool_refuses_a_key_outside_the_agents_rights(broker, alice, ns):
    more = {"put": {"value": 1}, "delete": {"version": 1}, "renew": {"token": 1}, "release": {"token": 1}}
    for client in (alice, broker.enrol(ns)):
        for tool in ("get", "put", "delete", "history", "watch", "acquire", "renew", "release"):
            with refused("NOT_ALLOWED"):
                ask(client, tool, key=f"{ns}-other/k", **more.get(tool, {}))
        for tool in ("list", "watch"):
            with refused("NOT_ALLOWED"):
                ask(client, tool, prefix=f"{ns}-other/")


def test_a_key_with_a_second_reading_is_refused(alice, ns):
    inside = [
        "",
        "/",
        "/../x/k",
        "/./k",
        "//k",
        "/k/",
        "/a b",
        "/a\n",
        "/a\0",
        "/*",
        "/a\\b",
        "/e\u0301",
        "/" + "k" * 256,
    ]
    for key in [*(ns + rest for rest in inside), f"private/../{ns}/k", "Private/k", f"x:{ns}/k", "/k", "", 5, None]:
        with refused("BAD_ARGUMENTS", "key"):
            ask(alice, "put", key=key, value=1)
    for name in ("user:42", "%2e%2e/k", "résumé/日本語"):
        alice.memory.put(f"{ns}/{name}", 1)
    assert [listed.key for listed in alice.memory.list()] == [f"{ns}/%2e%2e/k", f"{ns}/résumé/日本語", f"{ns}/user:42"]


def test_listings_and_watches_show_only_what_the_rights_cover(broker, alice, ns):
    reader = broker.enrol(ns, f"substrate.memory_*:{ns}/*/open")
    for name in ("a/open", "a/shut", "b/open", "b/shut", "c/open", "c/shut"):
        alice.memory.put(f"{ns}/{name}", name)
    reader.memory.put("private/k", 1)

    first = ask(reader, "list", limit=2)
    rest = ask(reader, "list", limit=2, cursor=first["next"])
    expected = [f"{ns}/{name}/open" for name in "abc"]
    assert [listed["key"] for listed in first["keys"] + rest["keys"]] == [*expected, "private/k"]
    assert rest["next"] is None
    assert [change.key for change in reader.memory.watch(prefix=ns, after=0, idle=0)] == expected


# Watches


def test_a_watch_misses_nothing_between_two_waits(alice, bob, ns):
    position = ask(alice, "get", key=f"{ns}/jobs/1")["position"]
    bob.memory.delete(f"{ns}/jobs/1", bob.memory.put(f"{ns}/jobs/1", "a"))
    bob.memory.put(f"{ns}/other", "b")
    bob.memory.put(f"{ns}/jobs/10", "c")

    seen = []
    while (news := ask(alice, "watch", prefix=f"{ns}/jobs/", after=position, wait=0, limit=1))["changes"]:
        seen += [(change["kind"], change["value"]) for change in news["changes"]]
        position = news["position"]
    assert seen == [("put", "a"), ("deleted", None), ("put", "c")]
    assert len(list(alice.memory.watch(f"{ns}/jobs/1", after=0, idle=0))) == 2
    with refused("BAD_ARGUMENTS", "has not reached"):
        ask(alice, "watch", prefix=ns, after=position + 1)
    with refused("BAD_ARGUMENTS", "either"):
        ask(alice, "watch")


@pytest.mark.anyio
async def test_a_waiting_watch_hears_of_a_put_and_of_its_expiry(broker, alice, ns):
    async with substrate.AsyncClient("operator", home=broker.home) as client:
        changes = client.memory.watch(f"{ns}/k", after=0)
        waiting = await begun(client, anext(changes))
        alice.memory.put(f"{ns}/k", "here", ttl=0.3)
        seen = [await waiting, await asyncio.wait_for(anext(changes), PATIENCE)]
    assert brief(seen) == [("put", "k", "here"), ("expired", "k", None)]
    assert seen[1].time == seen[0].expires


@pytest.mark.anyio
async def test_a_wait_shows_nothing_once_its_right_is_withdrawn(broker, alice, bob, ns):
    lease = bob.memory.acquire(f"{ns}/k")
    async with substrate.AsyncClient(f"alice-{ns}", home=broker.home) as client:
        waits = [
            await begun(client, anext(client.memory.watch(prefix=ns, after=0))),
            await begun(client, client.memory.acquire(f"{ns}/k", wait=None)),
        ]
        broker.admin("agent_disallow", name=f"alice-{ns}", allow=[f"substrate.memory_*:{ns}/*"])
        bob.memory.put(f"{ns}/k", "secret")
        bob.memory.release(lease)
        for waiting in waits:
            with refused("NOT_ALLOWED"):
                await waiting


# Leases


def test_a_lease_has_one_holder_and_each_grant_a_higher_token(broker, alice, bob, ns):
    key = f"{ns}/lock"
    first = alice.memory.acquire(key)
    for client in (alice, bob):
        with refused("CONFLICT", f"alice-{ns} holds"):
            client.memory.acquire(key, wait=0.05)
    assert not bob.memory.release(first)
    with refused("LEASE_LOST"):
        bob.memory.put(key, 1, lease=first)

    assert alice.memory.release(first)
    second = bob.memory.acquire(key)
    assert second.token > first.token
    notes = broker.run("audit", "log", "--notes", "--agent", f"bob-{ns}", "--json").stdout
    assert any(json.loads(line).get("token") == second.token for line in notes.splitlines())


def test_a_holder_whose_lease_has_passed_on_can_do_nothing_with_it(alice, bob, ns):
    version = alice.memory.put(f"{ns}/report", "draft")
    stale = alice.memory.acquire(f"{ns}/lock", ttl=0.2)
    fresh = bob.memory.acquire(f"{ns}/lock", wait=PATIENCE)

    for attempt in (
        lambda: alice.memory.put(f"{ns}/report", "late", version=version, lease=stale),
        lambda: alice.memory.delete(f"{ns}/report", version, lease=stale),
        lambda: alice.memory.renew(stale),
    ):
        with refused("LEASE_LOST"):
            attempt()
    assert not alice.memory.release(stale)
    bob.memory.put(f"{ns}/report", "final", version=version, lease=fresh)


def test_asking_again_with_the_same_claim_gives_the_same_lease_to_its_holder_alone(alice, bob, ns):
    tokens = [ask(alice, "acquire", key=f"{ns}/lock", claim="abc")["token"] for _ in "12"]
    assert tokens[0] == tokens[1]
    with refused("CONFLICT"):
        ask(bob, "acquire", key=f"{ns}/lock", claim="abc")


def test_a_block_keeps_its_lease_beyond_the_ttl_and_releases_it_on_an_error(alice, bob, ns):
    def work():
        with alice.memory.lease(f"{ns}/lock", ttl=1.5) as lease:
            with refused("CONFLICT"):
                bob.memory.acquire(f"{ns}/lock", wait=2)
            alice.memory.put(f"{ns}/k", 1, lease=lease)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    bob.memory.acquire(f"{ns}/lock")


def test_a_block_is_told_when_its_lease_is_lost(alice, ns):
    with refused("LEASE_LOST", "ended before"), alice.memory.lease(f"{ns}/lock", ttl=0.4) as lease:
        alice.memory.release(lease)
        eventually(lambda: lease.lost)


@pytest.mark.anyio
async def test_a_waiter_that_has_left_does_not_take_the_lease(broker, alice, ns):
    lease = alice.memory.acquire(f"{ns}/lock")
    async with substrate.AsyncClient("operator", home=broker.home) as client:
        waiting = await begun(client, client.memory.acquire(f"{ns}/lock", wait=None))
        waiting.cancel()
        await asyncio.wait([waiting])
        await client.memory.get(f"{ns}/lock")
        alice.memory.release(lease)
        await client.memory.get(f"{ns}/lock")
        assert alice.memory.acquire(f"{ns}/lock").token == lease.token + 1


# Doors


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_unmodified_mcp_client_works_with_an_sdk_agent(broker, alice, bob, ns, mode):
    headers = {"Authorization": f"Bearer {broker.admin('token_create', name=f'alice-{ns}')['token']}"}
    key = f"{ns}/plan"
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{broker.http}/mcp", http_client=http), mode=mode) as client,
    ):

        async def use(tool, **arguments):
            result = await client.call_tool(f"substrate__memory_{tool}", arguments)
            return result.content[0].text if result.is_error else result.structured_content

        assert len((await client.list_tools()).tools) == 9
        missing = await use("get", key=key)
        assert not missing["found"]
        watching = asyncio.create_task(use("watch", key=key, after=missing["position"]))
        version = await asyncio.to_thread(bob.memory.put, key, {"step": 1})
        assert [change["value"] for change in (await watching)["changes"]] == [{"step": 1}]

        assert (await use("put", key=key, value=2)).startswith(f"CONFLICT: {key} already exists, at version {version}.")
        token = (await use("acquire", key=key))["token"]
        assert (await use("renew", key=key, token=token))["token"] == token
        await use("put", key=key, value={"step": 2}, version=version, token=token)
        assert await use("release", key=key, token=token) == {"released": True}
        assert (await use("get", key="other/k")).startswith("NOT_ALLOWED")
    assert bob.memory.get(key).value == {"step": 2}


def test_the_command_line_puts_gets_lists_watches_and_deletes(broker, ns):
    key = f"{ns}/k"
    assert "--text" in broker.run("memory", "put", key, "hello", status=2).stderr
    assert broker.run("memory", "put", key, "-5").stdout == f"{key} is at version 1.\n"
    assert "--version 1" in broker.run("memory", "put", key, "6", status=1).stderr
    broker.run("memory", "put", key, "-", "--text", "--version", 1, "--ttl", "1h", input="\x1b[2Jhi")

    got = broker.run("memory", "get", key)
    assert json.loads(got.stdout) == "\x1b[2Jhi"
    assert re.match("version 2, by operator at .*, expires", got.stderr)
    assert [listed["key"] for listed in broker.json("memory", "list", ns)] == [key]
    assert key in broker.run("memory", "list").stdout.split()
    broker.run("memory", "delete", key, "--version", 2)
    assert broker.json("memory", "get", key, status=1)["error"]["reason"] == "NOT_FOUND"
    assert [line.split()[2] for line in broker.run("memory", "history", key).stdout.splitlines()[1:]] == [
        "deleted",
        "put",
        "put",
    ]
    watched = broker.run("memory", "watch", f"{ns}/", "--after", 1, "--max", 2).stdout
    assert watched == f'2 put {key} by operator "\\u001b[2Jhi"\n3 deleted {key} by operator\n'


def test_the_example_in_the_manual_runs(broker):
    broker.enrol("planner", "substrate.memory_*:team/*")
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/coordinate/memory.md").read_text(), re.DOTALL)[1]
    done = subprocess.run(
        [sys.executable, "-c", code], env=broker.env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.stdout, done.stderr) == ("1 put team/visits 1\n3 put team/report Done.\n", "")
