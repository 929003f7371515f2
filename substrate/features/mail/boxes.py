"""What mailboxes hold. Every move of a message goes through here, so that the counts stay true."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.features.mail.settings import MAIL, MailSettings
from substrate.kernel.feature import Host
from substrate.model import mailboxes as names
from substrate.store import Reader, Transaction
from substrate.store.cluster.queue import Item

EXPIRIES = "mail-expiry"
"""The queue of timers, one for each message that can expire, so that it does so even if nobody is receiving."""
UNDELIVERABLE = "mail-undeliverable"
"""The queue of the letters that have died in a peer's mailbox, whose senders that peer's adapter is to tell."""

Fate: TypeAlias = Literal["expired", "out_of_attempts", "rejected", "too_large", "damaged", "restored"]

# The row stays locked until the commit, so no two senders can both take the last place.
_ADD_TO_OWN = """
INSERT INTO mailboxes VALUES ($1, 1, $2, 0)
ON CONFLICT (name) DO UPDATE SET messages = mailboxes.messages + 1, bytes = mailboxes.bytes + $2
RETURNING messages, bytes, dead
"""
_ADD_TO_SUBSCRIPTION = """
UPDATE mailboxes SET messages = messages + 1, bytes = bytes + $2 WHERE name = $1 RETURNING messages, bytes, dead
"""
_COUNT = "UPDATE mailboxes SET messages = messages + $2, bytes = bytes + $3, dead = dead + $4 WHERE name = $1"
_KEPT = ("bytes", "weight", "thread", "label", "traceparent")


@dataclass(slots=True)
class Posting:
    """A message on its way into a mailbox."""

    id: str
    bytes: int
    weight: int
    """The most that it adds to the result of a receive."""
    thread: str
    due_ms: int
    expires_ms: int | None
    label: str | None = None
    traceparent: str | None = None


@dataclass(frozen=True, slots=True)
class Depth:
    messages: int = 0
    bytes: int = 0
    dead: int = 0


def live(mailbox: str) -> str:
    return f"mail:{mailbox}"


def dead(mailbox: str) -> str:
    return f"dead:{mailbox}"


def stall_of(address: str) -> str:
    """A peer's adapter keeps an item in this queue while mail for `NAME@PEER` is backed up."""
    return f"mail-stall:{address}"


def mailbox_of(item: Item) -> str:
    return item.name.partition(":")[2]


class Boxes:
    """Owns the table `mailboxes`, and the queues in which messages wait."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.store = host.store
        self.queue = host.queue

    def settings(self) -> MailSettings:
        return self._host.config()[MAIL]

    async def add(self, tx: Transaction, mailbox: str, posting: Posting) -> bool:
        """False for a subscription that has just been deleted. Raises MAILBOX_FULL."""
        sql = _ADD_TO_SUBSCRIPTION if names.pattern_of(mailbox) else _ADD_TO_OWN
        row = await tx.fetch_one(sql, mailbox, posting.bytes)
        if row is None:
            return False
        _check_room(mailbox, Depth(*row), self.settings())
        data: JsonObject = {name: value for name in _KEPT if (value := getattr(posting, name)) is not None}
        if posting.expires_ms:
            data["expires_ms"] = posting.expires_ms
            await self.queue.put(tx, EXPIRIES, {"mailbox": mailbox}, call_id=posting.id, due_ms=posting.expires_ms)
        await self.queue.put(tx, live(mailbox), data, call_id=posting.id, due_ms=posting.due_ms)
        return True

    async def check_share(self, tx: Transaction, address: str) -> None:
        """All who are behind a peer share its mailbox, so those who take no mail may fill only half of it."""
        mailbox, settings = names.owner_of(address), self.settings()
        depth = (await self.depths(tx, [mailbox]))[mailbox]
        is_crowded = 2 * depth.messages >= settings.messages or 2 * depth.bytes >= settings.bytes
        if is_crowded and await self.queue.arrived(tx, stall_of(address), 1):
            raise SubstrateError(
                Reason.MAILBOX_FULL,
                f"Mail for {address} is backed up, and the rest of the mailbox of {mailbox} is kept for others. "
                "Nothing was sent. Try again when it has taken its mail.",
                {"retry_after": 1},
            )

    def fate(self, item: Item) -> Fate | None:
        """Why a message that nobody holds is not to be delivered again."""
        if self.has_expired(item):
            return "expired"
        return "out_of_attempts" if item.attempts >= self.settings().attempts else None

    async def bury(self, tx: Transaction, item: Item, fate: Fate, note: str | None = None) -> None:
        facts = {"reason": fate, "note": note, "attempts": item.attempts, "died_ms": self.store.now_ms()}
        await self.queue.move(tx, item, dead(mailbox_of(item)), _kept(item) | facts)
        await self._stop_timers(tx, [item])
        await tx.execute(_COUNT, mailbox_of(item), 0, 0, 1)
        owner = self._host.registry.roster.agents.get(mailbox_of(item))
        if owner and owner.outside and fate != "restored":
            notice = {"mailbox": mailbox_of(item), "reason": fate, "note": note}
            await self.queue.put(tx, UNDELIVERABLE, notice, call_id=item.call_id)

    async def revive(self, tx: Transaction, item: Item) -> None:
        await self.queue.move(tx, item, live(mailbox_of(item)), _kept(item))
        await tx.execute(_COUNT, mailbox_of(item), 0, 0, -1)

    async def remove(self, tx: Transaction, items: Sequence[Item]) -> None:
        await self.queue.remove(tx, items)
        await self._stop_timers(tx, items)
        by_mailbox: defaultdict[str, list[Item]] = defaultdict(list)
        for item in items:
            by_mailbox[mailbox_of(item)].append(item)
        for mailbox, gone in sorted(by_mailbox.items()):
            size, letters = sum(item.data["bytes"] for item in gone), sum(item.name == dead(mailbox) for item in gone)
            await tx.execute(_COUNT, mailbox, -len(gone), -size, -letters)

    async def expire(self, timer: Item) -> None:
        """A message that a receiver holds is left to it, and dies only if it comes back."""

        async def write(tx: Transaction) -> None:
            for item in await self.queue.idle(tx, live(timer.data["mailbox"]), [str(timer.call_id)]):
                if "expires_ms" in item.data:
                    await self.bury(tx, item, "expired")

        await self.store.write(write)

    async def set_aside(self, tx: Transaction) -> bool:
        """After a restore, make dead letters of a batch of what may have been delivered. False if there is none."""
        found = await self.queue.maybe_taken(tx, live(""), 64)
        for item in found:
            await self.bury(tx, item, "restored", "It may have been delivered after the backup was taken.")
        return bool(found)

    async def create(self, tx: Transaction, mailbox: str) -> None:
        await tx.execute("INSERT INTO mailboxes VALUES ($1, 0, 0, 0) ON CONFLICT DO NOTHING", mailbox)

    async def delete(self, tx: Transaction, mailbox: str, *, discard: bool) -> int:
        """Returns how many messages went with it."""
        (count,) = await tx.fetch_one("DELETE FROM mailboxes WHERE name = $1 RETURNING messages", mailbox) or (0,)
        if count and not discard:
            raise SubstrateError(
                Reason.CONFLICT,
                f"{mailbox} still holds {count} message{'s' * (count != 1)}, counting dead letters. "
                "Deal with its mail first, or give the option `discard`.",
            )
        await self.queue.clear(tx, live(mailbox), dead(mailbox))
        return int(count)

    async def depths(self, db: Reader, mailboxes: Iterable[str] | None = None) -> dict[str, Depth]:
        sql = "SELECT name, messages, bytes, dead FROM mailboxes"
        if mailboxes is None:
            return {row[0]: Depth(*row[1:]) for row in await db.fetch(f"{sql} ORDER BY name")}
        rows = {mailbox: await db.fetch_one(f"{sql} WHERE name = $1", mailbox) for mailbox in mailboxes}
        return {mailbox: Depth(*row[1:]) if row else Depth() for mailbox, row in rows.items()}

    def has_expired(self, item: Item) -> bool:
        return "expires_ms" in item.data and item.data["expires_ms"] <= self.store.now_ms()

    async def _stop_timers(self, tx: Transaction, items: Sequence[Item]) -> None:
        """Left running, one would keep its call from being pruned."""
        timers = [(item.call_id, {"mailbox": mailbox_of(item)}) for item in items if "expires_ms" in item.data]
        await self.queue.drop_each(tx, timers)


def _kept(item: Item) -> JsonObject:
    return {name: item.data[name] for name in _KEPT if name in item.data}


def _check_room(mailbox: str, depth: Depth, settings: MailSettings) -> None:
    if depth.messages > settings.messages:
        limit, most, amount = "mail.messages", settings.messages, f"{settings.messages} messages"
    elif depth.bytes > settings.bytes:
        limit, most, amount = "mail.bytes", settings.bytes, format_size(settings.bytes)
    else:
        return
    kind = "subscription" if names.pattern_of(mailbox) else "mailbox of"
    letters = f" Its {depth.dead} dead letters count too, until they are discarded." if depth.dead else ""
    raise SubstrateError(
        Reason.MAILBOX_FULL,
        f"The {kind} {mailbox} is full: it may hold {amount} ({limit}). Nothing was sent. "
        f"Try again when some of its mail has been acknowledged.{letters}",
        {"limit": limit, "maximum": most, "retry_after": 1},
    )
