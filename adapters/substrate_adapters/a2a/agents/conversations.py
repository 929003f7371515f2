"""Which remote context and task each of a caller's conversations is. Nobody finds another caller's.

The agent sees the broker as one client, and would show any context to whoever names it. So callers name only their own
conversations. The remote ids are kept in the vault, or with the turns of a conversation held through the A2A door.
"""

from collections.abc import Collection
from dataclasses import astuple, dataclass
from hashlib import sha256

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls import lookup as call_lookup
from substrate.kernel.feature import Host
from substrate.model.provider import Invocation
from substrate.store import Reader, Transaction
from substrate.store.vault import Kept, Label

NO_TASK = "none"
"""The state of a turn that has not touched a task: the agent answered with a message or an error, or not yet."""

_OWN = "provider = $1 AND address = $2 AND principal = $3"
_NEIGHBOURS = 200
_AT_ONCE = 500
_CLAIMED = f"""
SELECT 1 FROM a2a_turns WHERE message_digest = $1 AND address = $2 AND principal <> $3
UNION ALL SELECT 1 FROM {call_lookup.CALLS} AS known WHERE id = $4
LIMIT 1
"""
_BEGIN = """
INSERT INTO a2a_turns
    (provider, address, principal, call_id, task_id, conversation, message_digest, begun_ms,
     remote_task, remote_context, state)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
ON CONFLICT DO NOTHING
"""

_MOST_CONVERSATIONS = 200
LONGEST_ID = 1024
_ATTEMPTS = 50


@dataclass(frozen=True, slots=True)
class TaskIds:
    """A caller's task, and what it is at the agent's end."""

    task_id: str
    conversation: str
    remote_task: str = ""
    remote_context: str = ""
    question: str | None = None


class Turns:
    """Owns the rows of `a2a_turns` of one caller with one agent."""

    def __init__(self, provider: str, address: str, principal: str) -> None:
        self.owner = provider, address, principal

    async def task(self, db: Reader, task_id: str) -> TaskIds | None:
        sql = f"""SELECT conversation, remote_task, remote_context, question FROM a2a_turns
                  WHERE {_OWN} AND task_id = $4 AND remote_task <> ''
                  ORDER BY state = '{NO_TASK}', begun_ms DESC LIMIT 1"""
        row = await db.fetch_one(sql, *self.owner, _storable(task_id))
        return TaskIds(task_id, *row) if row else None

    async def context(self, db: Reader, conversation: str) -> str:
        sql = f"""SELECT remote_context FROM a2a_turns WHERE {_OWN} AND conversation = $4 AND remote_context <> ''
                  ORDER BY begun_ms DESC LIMIT 1"""
        row = await db.fetch_one(sql, *self.owner, _storable(conversation))
        return str(row[0]) if row else ""

    async def remote_tasks(self, db: Reader, conversation: str, named: Collection[str]) -> dict[str, str]:
        """The agent's ids for the tasks that are named, and for the latest of the conversation."""
        select = f"SELECT task_id, remote_task FROM a2a_turns WHERE {_OWN} AND remote_task <> ''"
        latest = f"{select} AND conversation = $4 ORDER BY begun_ms DESC LIMIT {_NEIGHBOURS}"
        rows, ids = await db.fetch(latest, *self.owner, _storable(conversation)), list(map(_storable, set(named)))
        for start in range(0, len(ids), _AT_ONCE):
            some = ids[start : start + _AT_ONCE]
            marks = ", ".join(f"${number}" for number in range(4, 4 + len(some)))
            rows += await db.fetch(f"{select} AND task_id IN ({marks})", *self.owner, *some)
        return dict(rows)

    async def is_anothers(self, tx: Transaction, message_id: str) -> bool:
        """Whether the agent may have had this id from another caller. A call of the tool sends its own id."""
        await tx.lock(f"a2a-message:{_digest(message_id)}")
        return bool(await tx.fetch(_CLAIMED, _digest(message_id), *self.owner[1:], _storable(message_id[:32])))

    async def begin(
        self, tx: Transaction, call_id: str, ids: TaskIds, message_id: str, state: str, now_ms: int
    ) -> None:
        """`message_id` is the one that the agent gets."""
        known = ids.task_id, _storable(ids.conversation), _digest(message_id), now_ms
        await tx.execute(_BEGIN, *self.owner, call_id, *known, ids.remote_task, ids.remote_context, state)
        tx.signal(topic_of(ids.task_id))

    async def update(self, tx: Transaction, call_id: str, ids: TaskIds, state: str) -> None:
        sql = "UPDATE a2a_turns SET remote_task = $2, remote_context = $3, question = $4, state = $5 WHERE call_id = $1"
        await tx.execute(sql, call_id, ids.remote_task, ids.remote_context, ids.question, state)

    async def is_latest(self, db: Reader, call_id: str) -> bool:
        sql = """SELECT 1 FROM a2a_turns own JOIN a2a_turns other ON other.task_id = own.task_id
                 WHERE own.call_id = $1 AND other.begun_ms > own.begun_ms LIMIT 1"""
        return await db.fetch_one(sql, call_id) is None


def topic_of(task_id: str) -> str:
    """Signalled when the task has another turn."""
    return f"a2a-turns:{task_id}"


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def _storable(text: str) -> str:
    """PostgreSQL takes no NUL."""
    return _digest(text) if "\0" in text else text


@dataclass(frozen=True, slots=True)
class Conversation:
    context_id: str = ""
    task_id: str = ""
    """Of a task that waits for the caller's next message."""
    question: str | None = None


class Conversations:
    """Those of all callers with one agent."""

    def __init__(self, host: Host, provider: str, url: str) -> None:
        self.address = sha256(url.encode()).hexdigest()[:16]
        """A remote id means nothing at another address. The address may hold a credential, so it is not stored."""
        self._vault = host.vault
        self._store = host.store
        self._provider = provider
        self._url = url

    async def find(self, call: Invocation, name: str) -> Conversation:
        place = _places(await self._vault.get(self._label(call))).get(name, Conversation())
        if place.context_id or place.task_id:
            return place
        return Conversation(await self.turns_of(call).context(self._store, name))

    def turns_of(self, call: Invocation) -> Turns:
        return Turns(self._provider, self.address, call.principal)

    async def keep(self, call: Invocation, name: str, place: Conversation) -> None:
        """The one that was used longest ago makes room."""
        if max(len(place.context_id), len(place.task_id)) > LONGEST_ID:
            raise SubstrateError(Reason.PROVIDER_ERROR, f"The agent's ids are longer than {LONGEST_ID} characters.")
        label = self._label(call)
        for _ in range(_ATTEMPTS):
            kept = await self._vault.get(label)
            others = [(known, at) for known, at in _places(kept).items() if known != name]
            value = strictjson.dump(
                {known: astuple(at) for known, at in [*others, (name, place)][-_MOST_CONVERSATIONS:]}
            )
            if await (self._vault.replace(label, kept, value) if kept else self._begin(label, value)):
                return
        raise SubstrateError(Reason.CONFLICT, "The conversation was not saved, as too many others changed at once.")

    async def _begin(self, label: Label, value: bytes) -> bool:
        if await self._vault.add(label, value):
            return True
        if await self._vault.get(label):
            return False
        await self._vault.put(label, value)  # over those with an agent at another address
        return True

    def _label(self, call: Invocation) -> Label:
        """Each agent behind a peer has its own, under the peer's name, so that they are deleted with the peer."""
        kind = f"a2a.conversations:{call.behind}" if call.behind else "a2a.conversations"
        return Label(kind, self._provider, call.agent, self._url)


def _places(kept: Kept | None) -> dict[str, Conversation]:
    return {name: Conversation(*fields) for name, fields in strictjson.parse(kept.value).items()} if kept else {}
