"""Mail across two nodes on PostgreSQL, also while a node and the database die."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.features.mail.support import bodies, depth, enrol, one, refusal
from tests.harness import PATIENCE
from tests.postgres import Postgres

SENDERS = 20
CONFIG = {
    "mail": {"attempts": 100},
    "timeouts": {"node": "3s"},
    "agents": {"alice": {"allow": "substrate.send:bob"}, "bob": {}},
}


def test_mail_subscriptions_and_leases_are_the_same_through_either_node(serve, postgres):
    first = serve(store=postgres.new_store())
    second = serve(beside=first)
    here = enrol(first, "substrate.subscribe")
    there = second.client(here.name)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(there.receive, wait=2 * PATIENCE, lease=0.01)
        assert there.receive(wait=0.1) == []
        here.subscribe("jobs.*")
        first.client().publish("jobs.a", "work")
        stale = waiting.result(PATIENCE)
    assert bodies(stale) == ["work"]
    taken = one(here)
    assert refusal(there.ack, *stale).reason == "LEASE_LOST"
    there.ack(taken)
    assert depth(here, f"{here.name}/jobs.*") == (0, 0)


def test_the_settings_that_one_node_loads_for_mail_memory_and_retention_hold_on_the_other(serve, postgres):
    first = serve(store=postgres.new_store())
    second = serve(beside=first)
    first.configure("{mail: {messages: 1, lease: 0.5}, memory: {value: 1KiB}, retention: {content: 1ms}}")
    first.run("reload")
    agent = enrol(second, "substrate.send")
    agent.send(agent.name, "fits")
    assert refusal(agent.send, agent.name, "does not").reason == "MAILBOX_FULL"
    assert agent.call("substrate.receive").value["lease"] == 0.5
    assert refusal(agent.memory.put, "private/large", "x" * 2000).reason == "TOO_LARGE"
    assert second.admin("store_prune")["pruned"]["call_contents"] > 0


class Traffic:
    """Each sender waits for each send. Whoever is refused for a passing cause tries again through the other node."""

    def __init__(self, nodes):
        self.senders = [substrate.AsyncClient("alice", home=node.home, reconnect=0) for node in nodes]
        self.receivers = [substrate.AsyncClient("bob", home=node.home, reconnect=0) for node in nodes]
        self.accepted, self.seen = {}, defaultdict(set)
        self.first_deliveries = [[], []]
        self.troubles = set()

    async def insist(self, clients, turn, act):
        while True:
            try:
                return await act(clients[turn % 2])
            except substrate.SubstrateError as error:
                if not (error.retryable or error.reason == "OUTCOME_PENDING"):  # each send has a key of its own
                    raise
                self.troubles.add(error.details.get("cause", error.reason))
            turn += 1
            await asyncio.sleep(0.1)

    async def send(self, sender, numbers):
        for number in numbers:
            body, key = [sender, number], f"{sender}-{number}"
            call = await self.insist(self.senders, sender, lambda c, b=body, k=key: c.send("bob", b, idempotency_key=k))
            self.accepted[sender, number] = {call.id}

    async def consume(self, turn):
        while True:
            messages = await self.insist(self.receivers, turn, lambda client: client.receive(50, wait=None, lease=5))
            for message in messages:
                self.seen[tuple(message.body)].add(message.id)
            self.first_deliveries[turn] += [message.body for message in messages if message.attempt == 1]
            try:
                await self.insist(self.receivers, turn, lambda client, messages=messages: client.ack(*messages))
            except substrate.SubstrateError as error:
                assert error.reason == "LEASE_LOST"

    async def left(self):
        listed = await self.insist(self.receivers, 0, lambda client: client.call("substrate.mailbox_list"))
        return listed.value["mailboxes"][0]

    async def close(self):
        for client in (*self.senders, *self.receivers):
            await client.close()


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


@pytest.fixture
def database():
    server = Postgres()
    try:
        yield server.start()
    finally:
        server.close()


@pytest.mark.postgres
@pytest.mark.anyio
@pytest.mark.timeout(1260)
@pytest.mark.parametrize("backlog", [400, pytest.param(10_000, marks=pytest.mark.faults)])
async def test_no_accepted_message_is_lost_when_a_node_is_killed_and_the_database_crashes(database, serve, backlog):
    first = serve(CONFIG, store=database.new_store())
    second = serve(beside=first)
    traffic, each, more = Traffic([first, second]), backlog // SENDERS, max(backlog // 5 // SENDERS, 20)

    async def sent_another(part):
        goal = len(traffic.accepted) + more * SENDERS // part
        await until(lambda: len(traffic.accepted) >= goal)

    async with asyncio.timeout(1200), asyncio.TaskGroup() as tasks:
        await asyncio.gather(*(traffic.send(sender, range(each)) for sender in range(SENDERS)))
        assert (await traffic.left())["messages"] == backlog
        (abandoned,) = await traffic.receivers[1].receive(1, lease=1)
        sending = [tasks.create_task(traffic.send(sender, range(each, each + more))) for sender in range(SENDERS)]
        consumers = [tasks.create_task(traffic.consume(turn)) for turn in range(2)]

        await sent_another(10)
        second.kill()
        await sent_another(10)
        database.crash()
        await until(lambda: "STORE_UNAVAILABLE" in traffic.troubles)
        await asyncio.to_thread(database.start)
        await asyncio.to_thread(second.start)

        await asyncio.gather(*sending)
        await until(lambda: tuple(abandoned.body) in traffic.seen)
        with pytest.raises(substrate.SubstrateError, match="LEASE_LOST"):
            await abandoned.ack()
        while (left := await traffic.left())["messages"]:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        for consumer in consumers:
            consumer.cancel()
    await traffic.close()

    assert len(traffic.accepted) == (each + more) * SENDERS
    assert traffic.seen == traffic.accepted
    assert (left["dead"], left["bytes"]) == (0, 0)
    assert database.sql(first.store, "SELECT count(*) FROM queue") == [["0"]]
    for deliveries in traffic.first_deliveries:
        for sender in range(SENDERS):
            numbers = [number for origin, number in deliveries if origin == sender]
            assert numbers == sorted(numbers)
    assert traffic.troubles == {"BROKER_UNREACHABLE", "STORE_UNAVAILABLE"}
    assert "Traceback" not in first.log + second.log
    first.run("audit", "verify")
