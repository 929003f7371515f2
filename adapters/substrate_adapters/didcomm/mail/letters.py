"""How a DIDComm message reads as mail and mail as a message, and which message each letter was."""

import re
from base64 import b64decode, b64encode
from dataclasses import astuple, dataclass
from typing import Any

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.store import Store
from substrate_adapters.didcomm.envelopes.message import Message, type_key
from substrate_adapters.didcomm.problems import REPORT, Problem

BASIC = "https://didcomm.org/basicmessage/2.0"
MAIL = "urn:substrate:didcomm/mail/1.0"

FORWARDED = "didcomm_forwarded"
"""The one member of a body that a peer's mediator has put in its mailbox: a message that we cannot read."""

_NOTICE = "undeliverable"
_REPORTED = re.compile(r"The peer reported (\S+):")
_LONGEST_NOTE = 500
_WHY = {
    "expired": "Its ttl passed before the peer was known to have taken it.",
    "out_of_attempts": "Every attempt to send it was cut short, though the peer may have taken one.",
    "rejected": "The peer did not take it.",
}

_COLUMNS = "call_id, peer, agent, message_id, thid, outbound"
_RECORD = "INSERT INTO didcomm_letters VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
# What it acknowledges, or else our last word in the thread, which is what an agent that asked is waiting to hear of.
_PARENT = f"""
SELECT {_COLUMNS} FROM didcomm_letters WHERE peer = $1 AND thid = $2 AND (agent = $3 OR $3 = '')
ORDER BY CASE WHEN message_id = $4 THEN 0 ELSE 1 END, outbound DESC, created_ms DESC, call_id DESC LIMIT 1
"""


def as_mail(message: Message) -> Any:
    """Text is text and a value is that value. Anything else is the whole plaintext, so that nothing is lost."""
    if not message.attachments:
        if message.is_a(f"{BASIC}/message") and isinstance(content := message.body.get("content"), str):
            return content
        if message.is_a(f"{MAIL}/message") and "value" in message.body:
            return message.body["value"]
    return message.to_json()


def as_content(body: Any, *, own_address: bool) -> Message:
    """From its own address an agent may speak any protocol. From the broker's, that would be to speak as the broker."""
    if isinstance(body, str):
        return Message(type=f"{BASIC}/message", body={"content": body})
    if own_address and _is_plaintext(body):
        return Message(type=body["type"], body=body["body"], attachments=tuple(body.get("attachments", ())))
    return Message(type=f"{MAIL}/message", body={"value": body})


def as_forwarded(encrypted: JsonObject) -> JsonObject:
    """In the shape of an MCP blob, which filters skip. Ciphertext can look like a secret, and redacted it is lost."""
    return {
        FORWARDED: {"uri": "urn:substrate:didcomm/forwarded", "blob": b64encode(strictjson.dump(encrypted)).decode()}
    }


def forwarded(letter: JsonObject, peer: str) -> bytes | None:
    body = letter["body"]
    is_ours = letter["from"] == peer and isinstance(body, dict) and body.keys() == {FORWARDED}
    try:
        return b64decode(body[FORWARDED]["blob"], validate=True) if is_ours else None
    except (KeyError, TypeError, ValueError):  # the peer wrote this itself
        return None


def note_of(problem: Problem) -> str:
    """What a dead letter keeps of a peer's report."""
    return f"The peer reported {problem.code}: {problem.comment}"[:_LONGEST_NOTE]


def notice(letter_id: str, to: str, reason: str, note: str | None) -> JsonObject:
    """The body of mail that tells of an undeliverable letter: a problem report, with the facts beside it."""
    why = note or _WHY.get(reason, "It has become a dead letter here.")
    reported = _REPORTED.match(why)
    code = reported[1] if reported else "e.m.req.time" if reason == "expired" else "e.m.xfer"
    report = Problem(code, f"Your message to {to} is undeliverable. {why}").body()
    return {"type": REPORT, "body": report, _NOTICE: {"id": letter_id, "to": to, "reason": reason}}


def is_notice(body: Any) -> bool:
    return isinstance(body, dict) and body.get("type") == REPORT and _NOTICE in body


def _is_plaintext(body: Any) -> bool:
    if not (isinstance(body, dict) and {"type", "body"} <= body.keys() <= {"type", "body", "attachments"}):
        return False
    type, attachments = body["type"], body.get("attachments", [])
    return (
        isinstance(type, str)
        and len(type) <= 500
        and ":" in type
        and type_key(type) is not None
        and isinstance(body["body"], dict)
        and isinstance(attachments, list)
        and all(isinstance(one, dict) for one in attachments)
    )


@dataclass(frozen=True, slots=True)
class LetterRecord:
    """Which DIDComm message a letter was."""

    call_id: str
    peer: str
    agent: str
    message_id: str
    thid: str
    outbound: int


class Threads:
    """Owns `didcomm_letters`, by which a letter's `reply_to` and a message's `thid` can stand for each other."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def note(self, record: LetterRecord) -> None:
        await self._store.write(lambda tx: tx.execute(_RECORD, *astuple(record), self._store.now_ms()))

    async def of_call(self, call_id: str) -> LetterRecord | None:
        row = await self._store.fetch_one(f"SELECT {_COLUMNS} FROM didcomm_letters WHERE call_id = $1", call_id)
        return LetterRecord(*row) if row else None

    async def parent_of(self, message: Message, peer: str, agent: str) -> LetterRecord | None:
        """The mail that a message answers. An empty `agent` is any. A problem report has the thread as its `pthid`."""
        last = message.acknowledged[-1] if message.acknowledged else ""
        acknowledged = last if isinstance(last, str) and last.isprintable() else ""
        for thid in filter(None, (message.thid, message.pthid)):
            if row := await self._store.fetch_one(_PARENT, peer, thid, agent, acknowledged):
                return LetterRecord(*row)
        return None
