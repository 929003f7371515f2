"""Which DIDComm message each piece of mail was, so that `reply_to` and `thid` can stand for each other."""

from dataclasses import astuple, dataclass

from substrate.adapter import Host
from substrate.store import Transaction
from substrate_adapters.didcomm.envelopes import Message

_COLUMNS = "call_id, peer, agent, message_id, thid, outbound"
_NOTE = "INSERT INTO didcomm_letters VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
# What it acknowledges, or else our last word in the thread, which is what an agent that asked is waiting to hear of.
_PARENT = f"""
SELECT {_COLUMNS} FROM didcomm_letters WHERE peer = $1 AND thid = $2 AND (agent = $3 OR $3 = '')
ORDER BY CASE WHEN message_id = $4 THEN 0 ELSE 1 END, outbound DESC, created_ms DESC, call_id DESC LIMIT 1
"""
_PRUNE = """
DELETE FROM didcomm_letters WHERE call_id IN (SELECT call_id FROM didcomm_letters WHERE created_ms < $1 LIMIT 200)
"""


@dataclass(frozen=True, slots=True)
class Crossing:
    call_id: str
    peer: str
    agent: str
    message_id: str
    thid: str
    outbound: int


class Threads:
    def __init__(self, host: Host) -> None:
        self._store = host.store
        self._retention = host.retention
        host.retention.add("didcomm_letters", self._prune)

    async def note(self, crossing: Crossing) -> None:
        await self._store.write(lambda tx: tx.execute(_NOTE, *astuple(crossing), self._store.now_ms()))

    async def of_call(self, call_id: str) -> Crossing | None:
        row = await self._store.fetch_one(f"SELECT {_COLUMNS} FROM didcomm_letters WHERE call_id = $1", call_id)
        return Crossing(*row) if row else None

    async def parent_of(self, message: Message, peer: str, agent: str) -> Crossing | None:
        """The mail that a message answers. An empty `agent` is any. A problem report has the thread as its `pthid`."""
        ack = message.headers.get("ack")
        last = ack[-1] if isinstance(ack, list) and ack else ""
        acknowledged = last if isinstance(last, str) and last.isprintable() else ""
        for thid in filter(None, (message.thid, message.pthid)):
            if row := await self._store.fetch_one(_PARENT, peer, thid, agent, acknowledged):
                return Crossing(*row)
        return None

    async def _prune(self, tx: Transaction) -> int:
        return await tx.execute(_PRUNE, self._retention.before(self._retention.settings.content))
