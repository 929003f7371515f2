"""Which node runs a call. Most run where they arrive; some need a process or a stream that one node alone has."""

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls import rows
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.states import STORED, SUSPENDED
from substrate.model.provider import PINNED
from substrate.store import Store, Transaction
from substrate.store.cluster.membership import IS_GONE, Membership
from substrate.store.cluster.queue import Queue

# The update changes nothing, but makes the statement return the row that was there.
_CLAIM = """
INSERT INTO pinned_agents VALUES ($1, $2, $3)
ON CONFLICT (provider, agent) DO UPDATE SET node = pinned_agents.node RETURNING node
"""


class Placement:
    """Owns the affinities of agents to nodes, and the orders that nodes send each other about calls."""

    def __init__(self, store: Store, queue: Queue, membership: Membership) -> None:
        self.here = membership.id
        self._store = store
        self._queue = queue
        self._affine: set[tuple[str, str]] = set()
        """Each provider and agent whose calls have an affinity to this node."""

    def is_for_here(self, request: Request) -> bool:
        """Whether it is known, without asking the store, to be this node's to run."""
        wanted = self._wanted(request)
        return wanted == self.here or (wanted == PINNED and (request.handle.name, request.agent.name) in self._affine)

    async def node_for(self, tx: Transaction, request: Request) -> str:
        if self.is_for_here(request):
            return self.here
        node, pair = self._wanted(request), (request.handle.name, request.agent.name)
        if node == PINNED:
            (node,) = await tx.fetch_one(_CLAIM, *pair, self.here) or ()
            if node == self.here:
                tx.after_commit(lambda: self._affine.add(pair))
        return node

    def _wanted(self, request: Request) -> str:
        if request.tool.stored:
            return STORED
        provider = request.handle.provider if self._store.shared else None
        return (provider.node_for(request.agent.name) if provider else None) or self.here

    async def run_on(self, tx: Transaction, node: str, call_id: str, caller: Caller) -> None:
        await self.instruct(tx, node, call_id, {"do": "run", "caller": caller.to_json()})

    async def instruct(self, tx: Transaction, node: str, call_id: str, instruction: JsonObject) -> None:
        """Have another node do something with one of its calls."""
        await self._queue.put(tx, inbox_of(node), instruction, call_id=call_id)

    async def move(self, tx: Transaction, call_id: str, old: str, new: str) -> bool:
        """Have another node resume a call, and obey what the old one had yet to. False if it is not the old one's."""
        await rows.lock(tx, call_id)
        if not await rows.move(tx, call_id, old, new):
            return False
        unread = await self._queue.about(tx, inbox_of(old), [call_id])
        await self._queue.remove(tx, unread)
        if new != SUSPENDED:
            await self.instruct(tx, new, call_id, {"do": "resume"})
        for item in unread:
            # An answer that was taken may have been used, and must not answer the next question too.
            if item.data["do"] == "cancel" or (item.data["do"] == "answer" and not item.attempts):
                await self.instruct(tx, new, call_id, item.data)
        return True

    async def drop_affinity(self, provider: str, agent: str) -> None:
        self._affine.discard((provider, agent))
        sql = "DELETE FROM pinned_agents WHERE provider = $1 AND agent = $2 AND node = $3"
        await self._store.write(lambda tx: tx.execute(sql, provider, agent, self.here))

    async def drop_affinities(self) -> None:
        self._affine.clear()
        await self._store.write(lambda tx: tx.execute("DELETE FROM pinned_agents WHERE node = $1", self.here))

    async def drop_orders(self, tx: Transaction) -> None:
        """Those that were sent to any node."""
        await tx.execute("DELETE FROM queue WHERE name LIKE 'node:%' AND name <> $1", inbox_of(STORED))

    async def sweep(self) -> None:
        if await self._store.fetch_one(f"SELECT 1 FROM pinned_agents WHERE node {IS_GONE} LIMIT 1"):
            await self._store.write(lambda tx: tx.execute(f"DELETE FROM pinned_agents WHERE node {IS_GONE}"))


def inbox_of(node: str) -> str:
    return f"node:{node}"
