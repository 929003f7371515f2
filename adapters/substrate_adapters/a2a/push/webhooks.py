"""A webhook: its secret target, its row and its item in the queue, and the tools by which an operator governs it."""

from base64 import b64encode
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Annotated, Literal
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.clock import new_id, rfc3339
from substrate.base.network.url import Url
from substrate.base.strictjson import JsonObject
from substrate.config.secrets import HEADER_NAME, header_fault
from substrate.config.types import Name
from substrate.kernel.calls import lookup as call_lookup
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.store import Reader, Transaction
from substrate.store.cluster.queue import Item
from substrate.store.vault import Label

LONGEST_CREDENTIAL = 16_384

QUEUE = "a2a:push"
MOST_FOR_A_TASK = 10

_BATCH = 200

WEBHOOK = "substrate.a2a_webhook"


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    """Where and how a webhook is called, and in whose name. All of it is kept secret, since a URL often is one."""

    url: str
    token: str
    scheme: str
    credentials: str
    legacy: bool
    """Its caller spoke A2A 0.3."""
    exact: bool
    """Its caller asked for results' very bytes."""
    caller: JsonObject
    """As `Caller.to_json` gives it. Each notification needs this caller's right to the task."""

    @property
    def address(self) -> str:
        """The URL without any user's name and password, which go in a header."""
        login, at, _ = urlsplit(self.url).netloc.rpartition("@")
        return self.url.replace(f"//{login}@", "//", 1) if at else self.url

    @property
    def origin(self) -> str:
        """All of the URL that may be shown."""
        return str(Url.parse(self.address).origin)

    @property
    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if self.token:
            headers["x-a2a-notification-token"] = self.token
        if login := urlsplit(self.url).netloc.rpartition("@")[0]:
            user, _, password = map(unquote_to_bytes, login.partition(":"))
            headers["authorization"] = f"Basic {b64encode(user + b':' + password).decode()}"
        elif self.scheme and self.credentials:
            headers["authorization"] = f"{self.scheme} {self.credentials}"
        return headers

    def fault(self) -> str | None:
        """Why no request could be made of it, in words that quote nothing of it."""
        try:
            urlsplit(self.url)
        except ValueError:
            return "Its url is malformed."
        try:
            Url.parse(self.address)
        except ValueError as fault:
            return f"Its url cannot be dialled, as {fault}."
        if self.scheme and not HEADER_NAME.fullmatch(self.scheme):
            return "Its authentication scheme must be one word, such as Bearer."
        fields = {"url": self.url, "token": self.token, "scheme": self.scheme, "credentials": self.credentials}
        for name, value in fields.items():
            if len(value) > LONGEST_CREDENTIAL:
                return f"`{name}` has over {LONGEST_CREDENTIAL:,} characters. Give a shorter one."
            if name != "url" and (value != value.strip() or header_fault({name: value})):
                return f"`{name}` goes in an HTTP header, so it must be printable ASCII with no space at either end."
        return None


@dataclass(frozen=True, slots=True)
class Webhook:
    """One row. The table's comments explain the fields."""

    id: str
    task_id: str
    config_id: str
    agent: str
    provider: str
    origin: str
    state: Literal["active", "idle", "given_up"]
    mark: str
    wakes: int = 0
    failures: int = 0
    failing_since_ms: int = 0
    skipped: int = 0
    fault: str = ""
    fault_ms: int = 0

    @property
    def label(self) -> Label:
        return Label(f"a2a.webhook:{self.id}", self.provider, self.agent, bound_to=self.task_id)


_SELECT = f"SELECT {', '.join(field.name for field in fields(Webhook))} FROM a2a_webhooks"
_PUT = """
INSERT INTO a2a_webhooks (id, task_id, config_id, agent, provider, origin, state, mark, created_ms)
VALUES ($1, $2, $3, $4, $5, $6, 'active', $7, $8)
ON CONFLICT (id) DO UPDATE SET origin = $6, state = 'active', failures = 0, failing_since_ms = 0
"""
_WAKE = "UPDATE a2a_webhooks SET state = 'active', wakes = wakes + 1 WHERE id = $1"
_UPDATE = """
UPDATE a2a_webhooks
SET state = $2, mark = $3, failures = $4, failing_since_ms = $5, skipped = $6, fault = $7, fault_ms = $8
WHERE id = $1
"""


class Destination(BaseModel):
    origin: str


class Undelivered(BaseModel):
    task: str
    config: str
    agent: str
    provider: str
    origin: str
    """The rest of the URL may be a secret."""
    state: Literal["retrying", "given up", "skipped some"]
    attempts: int
    """How many have failed in a row."""
    skipped: int
    fault: str
    time: str


class UndeliveredList(BaseModel):
    webhooks: list[Undelivered]


_OnlyAgent = Annotated[Name | None, Field(description="Only this agent's.")]
_Limit = Annotated[int, Field(ge=1, le=10_000, description="The most to list.")]
_ProviderName = Annotated[str, Field(description="The provider's name.")]
_WebhookOrigin = Annotated[str, Field(description="The webhook's scheme, host and port.")]
_TaskId = Annotated[str, Field(description="The task's id.")]
_MessageId = Annotated[str, Field(description="The id of the task's first message.")]


class Webhooks:
    """Owns `a2a_webhooks`, whose rows change together with their secrets and their items. It checks no right.

    A transaction locks a webhook's item before its row, so that none waits for another in a circle.
    """

    def __init__(self, host: Host) -> None:
        self._store = host.store
        self._queue = host.queue
        self._vault = host.vault

    async def get(self, db: Reader, id: str) -> Webhook | None:
        row = await db.fetch_one(f"{_SELECT} WHERE id = $1", id)
        return Webhook(*row) if row else None

    async def of_task(self, db: Reader, task_id: str) -> dict[str, Webhook]:
        """By config id, oldest first."""
        rows = await db.fetch(f"{_SELECT} WHERE task_id = $1 ORDER BY created_ms, config_id", task_id)
        return {webhook.config_id: webhook for webhook in (Webhook(*row) for row in rows)}

    async def count_active(self, agent: str) -> int:
        sql = "SELECT COUNT(*) FROM a2a_webhooks WHERE agent = $1 AND state = 'active'"
        return int((await self._store.fetch(sql, agent))[0][0])

    @builtin(WEBHOOK, Kind.CHANGE, personal=True, listed=False)
    async def webhook(
        self, provider: _ProviderName, origin: _WebhookOrigin, task: _TaskId = "", message: _MessageId = ""
    ) -> Destination:
        """Ask leave to have an A2A task posted to a webhook. The door does so before it takes a config.

        A task that has no id yet is named by the id of its first message.
        """
        return Destination(origin=origin)

    @builtin("admin.a2a_undelivered", Kind.QUERY)
    async def undelivered(self, agent: _OnlyAgent = None, limit: _Limit = 100) -> UndeliveredList:
        """List the A2A webhooks that are failing, were given up, or missed a notification, latest fault first."""
        troubled = "fault_ms > 0 AND (failing_since_ms > 0 OR skipped > 0) AND agent = COALESCE($1, agent)"
        rows = await self._store.fetch(f"{_SELECT} WHERE {troubled} ORDER BY fault_ms DESC LIMIT $2", agent, limit)
        return UndeliveredList(webhooks=[_undelivered(Webhook(*row)) for row in rows])

    async def target_of(self, webhook: Webhook) -> Target | None:
        """None once the webhook is deleted, or its agent is revoked."""
        kept = await self._vault.get(webhook.label)
        return Target(**strictjson.load(kept.value)) if kept else None

    async def put(self, provider: str, task_id: str, config_id: str, target: Target, mark: str) -> bool:
        """False if the task has no room for another. One that is replaced keeps its mark, and is tried at once."""
        agent, origin = target.caller["name"], target.origin

        async def write(tx: Transaction) -> bool:
            await tx.lock(f"{QUEUE}:{task_id}")
            items, known = await self._queue.about(tx, QUEUE, [task_id]), await self.of_task(tx, task_id)
            if config_id not in known and len(known) >= MOST_FOR_A_TASK:
                return False
            new = known.get(config_id) or Webhook(new_id(), task_id, config_id, agent, provider, origin, "active", mark)
            await tx.execute(_PUT, new.id, task_id, config_id, agent, provider, origin, mark, self._store.now_ms())
            await self._vault.put_within(tx, new.label, strictjson.dump(asdict(target)))
            own = _own(new, items)
            if not any(item.lease for item in own):
                await self._queue.remove(tx, own)
                await self._queue.put(tx, QUEUE, {"webhook": new.id}, call_id=task_id)
            return True

        return await self._store.write(write)

    async def wake(self, tx: Transaction, task_id: str) -> None:
        """For the transaction that adds a call to a task."""
        await tx.lock(f"{QUEUE}:{task_id}")
        await self._queue.about(tx, QUEUE, [task_id])  # which locks them
        for webhook in (await self.of_task(tx, task_id)).values():
            if webhook.state != "given_up":
                await tx.execute(_WAKE, webhook.id)
            if webhook.state == "idle":
                await self._queue.put(tx, QUEUE, {"webhook": webhook.id}, call_id=task_id)

    async def update(self, tx: Transaction, new: Webhook) -> None:
        """For whoever has locked its item."""
        progress = new.state, new.mark, new.failures, new.failing_since_ms, new.skipped
        await tx.execute(_UPDATE, new.id, *progress, new.fault, new.fault_ms)

    async def delete(self, webhook: Webhook) -> None:
        await self._store.write(partial(self._delete, [webhook]))

    async def prune(self) -> AsyncIterator[int]:
        """Forget the webhooks whose calls have been pruned. An item in the queue keeps its call from that."""
        gone = f"NOT EXISTS (SELECT 1 FROM {call_lookup.CALLS} AS known WHERE known.id = a2a_webhooks.task_id)"
        after = ""
        while rows := await self._store.fetch(f"{_SELECT} WHERE id > $1 AND {gone} ORDER BY id LIMIT {_BATCH}", after):
            await self._store.write(partial(self._delete, [Webhook(*row) for row in rows]))
            after = rows[-1][0]
            yield len(rows)

    async def _delete(self, webhooks: list[Webhook], tx: Transaction) -> None:
        for webhook in webhooks:
            await tx.lock(f"{QUEUE}:{webhook.task_id}")
            await self._queue.remove(tx, _own(webhook, await self._queue.about(tx, QUEUE, [webhook.task_id])))
            await tx.execute("DELETE FROM a2a_webhooks WHERE id = $1", webhook.id)
            await self._vault.delete_within(tx, webhook.label)


def _own(webhook: Webhook, items: list[Item]) -> list[Item]:
    return [item for item in items if item.data["webhook"] == webhook.id]


def _undelivered(webhook: Webhook) -> Undelivered:
    return Undelivered(
        task=webhook.task_id,
        config=webhook.config_id,
        agent=webhook.agent,
        provider=webhook.provider,
        origin=webhook.origin,
        state="given up" if webhook.state == "given_up" else "retrying" if webhook.failing_since_ms else "skipped some",
        attempts=webhook.failures,
        skipped=webhook.skipped,
        fault=webhook.fault,
        time=rfc3339(webhook.fault_ms),
    )
