"""A peer's mailbox, read on its behalf. The courier pushes what it finds there, and the peer may pick it up."""

from collections.abc import Sequence
from typing import Any

from substrate.adapter import Caller, Draft, Host, JsonObject, SubstrateError
from substrate.base import strictjson
from substrate.features.mail.boxes import live as queue_of_mailbox
from substrate_adapters.didcomm.addresses import Addresses
from substrate_adapters.didcomm.envelopes import Message
from substrate_adapters.didcomm.federation.pairs import Pairs
from substrate_adapters.didcomm.inbound import compose
from substrate_adapters.didcomm.mail import forms
from substrate_adapters.didcomm.mail.incoming import FROM_AGENT, META, TO_AGENT, TTL
from substrate_adapters.didcomm.mail.threads import Crossing, Threads
from substrate_adapters.didcomm.post import Post

# The name is compared as an expression so that its index, which holds the whole backlog, is not chosen.
_WAITING = "SELECT data FROM queue WHERE call_id = $1 AND name || '' = $2"


class Outgoing:
    def __init__(self, host: Host, addresses: Addresses, pairs: Pairs, post: Post, threads: Threads) -> None:
        self._host = host
        self._addresses = addresses
        self._pairs = pairs
        self._post = post
        self._threads = threads

    async def ask(self, peer: Caller | str, tool: str, **arguments: Any) -> Any:
        """Call one of the mail tools as the peer, and return its value."""
        call = await self._host.gateway.call_within(peer, Draft(f"substrate.{tool}", strictjson.dump(arguments)))
        if call.error:
            raise call.error
        return call.value

    async def seal(self, letter: JsonObject, peer: str, *, return_route: bool = False) -> bytes:
        """`letter` is as `substrate.receive` gives it. Sealed again, it has the same id. Raises `Undelivered`."""
        if unread := forms.forwarded(letter, peer):
            return unread
        message = await self._message(letter, peer, {"return_route": "all"} if return_route else {})
        agent = letter["from"].rpartition("@")[2]
        await self._threads.note(Crossing(letter["id"], peer, agent, message.id, message.thread, outbound=1))
        return await self._post.seal(message)

    async def _message(self, letter: JsonObject, peer: str, headers: JsonObject) -> Message:
        # Another broker knows this one, and none of its agents.
        beyond, _, _ = letter.get("to", "").rpartition("@")
        speaker, _, agent = letter["from"].rpartition("@")
        as_broker = bool(beyond or await self._pairs.get(peer))
        if as_broker:
            headers |= {FROM_AGENT: letter["from"]} | ({TO_AGENT: beyond} if beyond else {})
            headers |= await self._time_left(letter)
        elif speaker:
            headers |= {FROM_AGENT: speaker}
        if traceparent := letter.get("traceparent"):
            headers |= {"traceparent": traceparent}
        if topic := letter.get("topic"):
            headers |= {"topic": topic}
        answered, thid = await self._answered(letter, peer) or (None, None)
        content = forms.as_content(letter["body"], own_address=not as_broker)
        return compose(
            content.type,
            content.body,
            await (self._pairs.known_as(peer) if as_broker else self._addresses.of(agent)),
            self._host.agents.roster.named(peer).did,
            id=letter["id"],
            thid=thid,
            attachments=content.attachments,
            headers=headers | ({"ack": [answered]} if answered else {}),
        )

    async def _time_left(self, letter: JsonObject) -> JsonObject:
        """As a header. It is a span rather than a time, since the two brokers' clocks may differ."""
        store = self._host.store
        row = await store.fetch_one(_WAITING, letter["id"], queue_of_mailbox(letter["mailbox"]))
        expires_ms = row and strictjson.load(row[0]).get("expires_ms")
        return {TTL: max(expires_ms - store.now_ms(), 1) / 1000} if expires_ms else {}

    async def _answered(self, letter: JsonObject, peer: str) -> Sequence[str] | None:
        """The id and the thread of the message that a letter answers."""
        if "reply_to" not in letter:
            return None
        if parent := await self._threads.of_call(letter["reply_to"]):
            return parent.message_id, parent.thid
        try:  # an agent can answer before the crossing has been noted
            meta = strictjson.load((await self.ask(peer, "call_get", id=letter["reply_to"]))["header"] or "{}").get(
                "meta"
            )
        except SubstrateError as error:
            if error.retryable:
                raise
            return None
        said = (meta or {}).get(META)
        return (str(said.get("id")), str(said.get("thid"))) if isinstance(said, dict) else None
