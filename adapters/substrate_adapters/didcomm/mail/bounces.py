"""Tells a sender that its mail did not reach a peer. The notice is mail from that peer, which needs no right for it.

Nothing is done in the name of a peer that was unpaired or revoked, so then the notice is the sender's mail to itself.
"""

import logging
from dataclasses import dataclass

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.mail.peers import UNDELIVERABLE
from substrate.kernel.calls import lookup as call_lookup
from substrate.kernel.calls.checks.rights import Entitled
from substrate.kernel.calls.following import Follow
from substrate.model.envelope import Draft
from substrate.model.principal import principal_of
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.inbound import DOOR
from substrate_adapters.didcomm.mail.letters import is_notice, notice
from substrate_adapters.didcomm.problems import check_sent
from substrate_adapters.didcomm.transport import Component, Transport

log = logging.getLogger("substrate.didcomm")


_PROMPT_MS = 30_000
_NOTICES_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class NoticeBackoff:
    """An agent that answers every notice with new mail that fails would keep both brokers busy for ever.

    It cannot be told from one that is merely unlucky, so its notices are put off ever longer, and none is dropped.
    """

    length: int = 0
    due_ms: int = 0
    """When the last notice could be received."""

    def after(self, sent_ms: int, now_ms: int) -> "NoticeBackoff":
        """With a notice for mail that was sent at that time."""
        length = self.length + 1 if 0 <= sent_ms - self.due_ms < _PROMPT_MS else 0
        return NoticeBackoff(
            length, now_ms + (1000 * 2 ** (length - _NOTICES_AT_ONCE) if length >= _NOTICES_AT_ONCE else 0)
        )


class Bounces(Component):
    """Serves the queue of the peers' dead letters."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._backoffs: dict[tuple[str, str], NoticeBackoff] = {}

    async def order(self, peer: str, letter_id: str, note: str) -> None:
        """For mail that the peer took and has turned down since. A dead letter orders its own notice."""
        facts = {"mailbox": peer, "reason": "rejected", "note": note}
        await self._store.write(lambda tx: self._host.queue.put(tx, UNDELIVERABLE, facts, call_id=letter_id))

    async def run(self) -> None:
        await self._host.queue.serve(UNDELIVERABLE, self._handle)

    async def _handle(self, item: Item) -> float | None:
        """While the sender's mailbox is full, its notice waits, and those of others do not."""
        try:
            await self._notify(item.call_id or "", item.data["mailbox"], item.data["reason"], item.data["note"])
        except SubstrateError as error:
            if error.retryable:
                return self._pause_after(item.attempts)
            log.warning("The sender of the undeliverable mail %s is not told. %s", item.call_id, error.message)
        return None

    async def _notify(self, letter_id: str, peer: str, reason: str, note: str | None) -> None:
        sent = await call_lookup.asked(self._store, letter_id)
        if sent is None or "to" not in sent.arguments:  # it has been pruned, or was published
            return
        if sent.agent == peer or await self._concerns_notice(sent.arguments):
            return
        sender, to = principal_of(sent.agent, sent.arguments.get("speaker")), sent.arguments["to"]
        now_ms = self._store.now_ms()
        backoff = self._backoffs.get((peer, sent.agent), NoticeBackoff()).after(sent.started_ms, now_ms)
        mail = {"to": sender, "delay": (backoff.due_ms - now_ms) / 1000}
        author = peer if self._roster.named(peer).state == "active" else sent.agent
        whole = mail | {"body": notice(letter_id, to, reason, note)}
        try:
            await self._send(author, letter_id, whole | ({"reply_to": letter_id} if author == peer else {}))
        except SubstrateError as error:
            if error.retryable:
                raise
            # A filter may object to the peer's words, and the letter's chain may be as deep as it can be.
            await self._send(author, letter_id, mail | {"body": notice(letter_id, to, reason, None)})
        self._backoffs[peer, sent.agent] = backoff

    async def _concerns_notice(self, arguments: JsonObject) -> bool:
        """Nobody is told of a notice, or of an answer to one."""
        answered = arguments.get("reply_to") and await call_lookup.asked(self._store, arguments["reply_to"])
        return is_notice(arguments["body"]) or bool(answered and is_notice(answered.arguments.get("body")))

    async def _send(self, author: str, letter_id: str, arguments: JsonObject) -> None:
        caller = Entitled(author, DOOR, did=self._roster.active(author).did, tool="substrate.send")
        draft = Draft("substrate.send", strictjson.dump(arguments), f"didcomm-notice:{letter_id}")
        check_sent(await self._host.gateway.call_within(caller, draft, Follow(wait=False)))
