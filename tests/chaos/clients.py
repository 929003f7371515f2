"""Agents' connections to every node, used as a careful program would, with all that they are told written down."""

import asyncio
import itertools

import substrate
from substrate import SubstrateError

AGENTS = ("operator", "alice", "bob", "carol", "sleeper")
_IMPATIENT = 1.0


class Clients:
    def __init__(self, nodes, history, dice):
        self._history, self._dice = history, dice
        self._clients = {
            agent: [substrate.AsyncClient(agent, home=one.home, url=one.front.address, reconnect=1) for one in nodes]
            for agent in AGENTS
        }
        self._sends = set()

    def of(self, agent):
        """One for each node."""
        return self._clients[agent]

    async def ask(self, agent, act):
        """Something that does no harm if it is repeated, through one node after another until it is answered."""
        clients = self._in_turn(agent)
        while True:
            try:
                return await act(next(clients))
            except SubstrateError as error:
                if not error.retryable:
                    raise
            await asyncio.sleep(0.1)

    async def query(self, agent, tool, **arguments):
        return (await self.ask(agent, lambda client: client.call(tool, arguments))).value

    async def listing(self, tool, of, **arguments):
        """All the pages of one of the operator's."""
        page = await self.query("operator", tool, **arguments)
        found = page[of]
        while page["next"] is not None:
            page = await self.query("operator", tool, **arguments, cursor=page["next"])
            found += page[of]
        return found

    async def call(self, agent, tool, arguments, name, *, wait=True, first=None):
        """Sent again under the idempotency key `name` until it is answered, and also beside a send that is slow."""
        self._history.add("asked", name=name, agent=agent, tool=tool, arguments=arguments)
        sends, clients = set(), self._in_turn(agent, first)
        while True:
            if sends:
                self._history.add("doubt", name=name, reason="SLOW")
            sends.add(send := asyncio.create_task(self._send(next(clients), tool, arguments, name, wait)))
            self._sends.add(send)
            send.add_done_callback(self._sends.discard)
            patience = _IMPATIENT if len(sends) == 1 else None
            ended, sends = await asyncio.wait(sends, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if answers := [send.result() for send in ended if send.result()]:
                return answers[0]
            await asyncio.sleep(0.1)

    async def outcome(self, agent, call, name):
        if call.state.final:
            return call
        return self._answered(await self.ask(agent, lambda client: client.wait(call.id, check=False)), name)

    async def idle(self):
        await asyncio.gather(*self._sends)

    async def close(self):
        for client in itertools.chain(*self._clients.values()):
            await client.close()
        for send in self._sends:
            send.cancel()
        await asyncio.gather(*self._sends, return_exceptions=True)

    async def _send(self, client, tool, arguments, name, wait):
        """None if it is to be sent again."""
        try:
            call = await client.call(tool, arguments, idempotency_key=name, wait=wait, check=False)
        except SubstrateError as error:
            self._history.add("doubt", name=name, reason=error.reason)
            if not (error.retryable or "idempotency_key" in error.details):
                self._history.add("surprise", what=f"{name} ({tool}) raised {error.reason}: {error.message}")
            return None
        self._answered(call, name)
        return None if call.state == "refused" and call.error.retryable else call

    def _answered(self, call, name):
        reason, value = call.error and call.error.reason, call.value if call.state == "succeeded" else None
        self._history.add("answer", name=name, id=call.id, state=call.state, reason=reason, value=value)
        return call

    def _in_turn(self, agent, first=None):
        clients = self._clients[agent]
        return itertools.islice(itertools.cycle(clients), self._dice.randrange(2) if first is None else first, None)
