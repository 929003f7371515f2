"""Messages as their recipient is shown them, read from the calls that sent them."""

from base64 import b64encode
from collections.abc import Iterable
from typing import Any, NotRequired

from typing_extensions import TypedDict

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.features.mail.boxes import mailbox_of
from substrate.kernel.calls.lookup import SentCall
from substrate.model.envelope import Envelope
from substrate.model.mailboxes import spoken_by
from substrate.store.cluster.queue import Item

# For what surrounds a body: ids, names, times, a topic and a signature, all twice over.
_TRIMMINGS = 2560
_EMPTY_RESULT = 256
# Beyond this, a larger batch is no faster, and keeps the broker from its other work.
_AMPLE = 8 * 2**20


class Sealed(TypedDict):
    """The sender's original envelope. Each part is base64."""

    header: str
    signature: str
    body: str
    salt: str


class Letter(TypedDict("_Origin", {"id": str, "from": str})):
    body: NotRequired[Any]
    to: NotRequired[str]
    topic: NotRequired[str]
    reply_to: NotRequired[str]
    thread: str
    sent: str
    mailbox: str
    traceparent: NotRequired[str]
    envelope: NotRequired[Sealed]


def describe(item: Item, stored: SentCall | None) -> dict[str, Any]:
    return {
        "id": item.call_id,
        "from": stored.agent if stored else "",
        "thread": item.data["thread"],
        "sent": rfc3339(stored.started_ms) if stored else "",
        "mailbox": mailbox_of(item),
    } | ({"traceparent": item.data["traceparent"]} if "traceparent" in item.data else {})


def opened(envelope: Envelope) -> dict[str, Any]:
    arguments = strictjson.load(envelope.body)
    content = {"body": arguments["body"]} | {
        name: arguments[name] for name in ("topic", "reply_to") if arguments.get(name)
    }
    if "@" in arguments.get("to", ""):
        content["to"] = arguments["to"]
    if speaker := arguments.get("speaker"):
        content["from"] = spoken_by(speaker, strictjson.load(envelope.header)["agent"])
    return content


def sealed(envelope: Envelope) -> dict[str, Any]:
    return {"envelope": {part: b64encode(getattr(envelope, part)).decode() for part in Sealed.__annotations__}}


def weigh(body: Any, envelope_bytes: int) -> int:
    """The most that a message adds to a result, opened or sealed. A result has it as data, and again as text."""
    text = strictjson.dumps(body, ensure_ascii=False)
    return _TRIMMINGS + max(len(text.encode()) + len(strictjson.dump(text)), envelope_bytes * 8 // 3)


def fits(weight: int, largest_result: int) -> bool:
    return weight + _EMPTY_RESULT <= largest_result


def batch(items: Iterable[Item], largest_result: int, extra: int = 0) -> list[Item]:
    """As many of the first as one result can carry, and at least one. `extra` is what each gets added."""
    chosen: list[Item] = []
    total = 0
    for item in items:
        total += item.data["weight"] + extra
        if chosen and not fits(total, min(largest_result, _AMPLE)):
            break
        chosen.append(item)
    return chosen
