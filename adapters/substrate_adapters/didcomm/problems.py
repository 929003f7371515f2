"""Faults as DIDComm reports them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.call import Call, State
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError

REPORT = "https://didcomm.org/report-problem/2.0/problem-report"
REPLAYED = "e.m.msg.replayed"
BUSY = "e.m.me.res.busy"

_STRANGER = (Reason.UNAUTHENTICATED, Reason.CREDENTIAL_EXPIRED, Reason.REVOKED)
_UNWELCOME = (Reason.NOT_ALLOWED, Reason.DENIED, Reason.BLOCKED, Reason.APPROVAL_DENIED, Reason.APPROVAL_EXPIRED)
_MALFORMED = (Reason.BAD_ARGUMENTS, Reason.BAD_ENVELOPE, Reason.TOO_DEEP)
_KINDS: Mapping[str, tuple[str, int]] = (
    dict.fromkeys((*_STRANGER, *_UNWELCOME), ("trust", 403))
    | dict.fromkeys(_MALFORMED, ("msg", 400))
    | {Reason.TOO_LARGE: ("msg", 413), Reason.INTERNAL: ("me", 500), Reason.OUTCOME_PENDING: ("me", 500)}
)
_LONGEST_COMMENT = 1000
_MOST_ARGS = 99
_PLACE = re.compile(r"\{([1-9][0-9]?)\}")

# DIDComm gives each code one comment, so that apps can translate it. A code has that of its longest prefix here.
_COMMENTS = {
    "e.m.did": "A DID cannot be used.",
    "e.m.live-mode-not-supported": "This connection cannot deliver live.",
    "e.m.me": "The broker met a fault of its own.",
    "e.m.me.res": "The broker cannot do this now.",
    "e.m.msg": "The message cannot be taken as it is.",
    "e.m.req": "The request cannot be met.",
    "e.m.req.time": "The message is out of its time.",
    "e.m.trust": "The sender may not do this.",
    "e.m.trust.crypto": "The envelope cannot be trusted.",
    "e.m.xfer": "A message cannot be carried.",
}


@dataclass(eq=False)
class Problem(Exception):
    """A fault that a sender is told of, or that a peer has told us of.

    `status` is for a sender that cannot be sent a report. From 500 up, the same message may be sent again.
    """

    code: str
    comment: str
    status: int = 400
    reason: str | None = None

    @property
    def passing(self) -> bool:
        return self.status >= 500

    @property
    def turned_down(self) -> bool:
        """Whether the code says that the message was not acted on. Trouble at its recipient's end does not."""
        kind = self.code.split(".")[2:4]
        return kind[:1] in (["trust"], ["msg"], ["did"], ["req"], ["legal"]) and kind != ["msg", "replayed"]

    @classmethod
    def of(cls, error: SubstrateError) -> Problem:
        """The code ends in the broker's own reason: NOT_ALLOWED becomes `e.m.trust.not-allowed`."""
        kind, status = ("me.res", 503) if error.retryable else _KINDS.get(error.reason, ("req", 400))
        return cls(f"e.m.{kind}.{error.reason.lower().replace('_', '-')}", error.message, status, reason=error.reason)

    @classmethod
    def of_envelope(cls, error: EnvelopeError) -> Problem:
        return cls(error.code, str(error), 503 if error.transient else 400)

    @classmethod
    def reported(cls, message: Message) -> Problem | None:
        """What a peer says went wrong, if the message is a report. These are its words, and may be anything."""
        if not message.is_a(REPORT):
            return None
        code, comment, args = (message.body.get(name) for name in ("code", "comment", "args"))
        code = code[:200] if isinstance(code, str) else "e.m.msg"
        comment = comment[:_LONGEST_COMMENT] if isinstance(comment, str) else "It gave no comment."
        comment = _filled_in(comment, args if isinstance(args, list) else [])
        return cls(code, comment, 503 if code.split(".")[2:4] == ["me", "res"] else 400)

    @classmethod
    def about(cls, message_id: str, message: Message) -> Problem | None:
        """The same, for an error about that very message of ours."""
        is_ours = message_id in (message.pthid, *message.acknowledged)
        return cls.reported(message) if is_ours and not is_warning(message) else None

    def body(self) -> JsonObject:
        """Of a problem report. What is particular to this case is its one argument."""
        prefix = max((one for one in _COMMENTS if f"{self.code}.".startswith(f"{one}.")), key=len, default="e.m.req")
        return {"code": self.code, "comment": f"{_COMMENTS[prefix]} {{1}}", "args": [self.comment]}


def _filled_in(comment: str, args: list[object]) -> str:
    """As DIDComm has it: `?` for an argument that is missing, and those that have no place at the end."""
    texts = {
        str(number): "?" if value is None else str(value)[:_LONGEST_COMMENT]
        for number, value in enumerate(args[:_MOST_ARGS], 1)
    }
    placed = set(_PLACE.findall(comment))
    filled = _PLACE.sub(lambda place: texts.get(place[1], "?"), comment)
    return ", ".join([filled, *(text for number, text in texts.items() if number not in placed)])[:_LONGEST_COMMENT]


def malformed(comment: str) -> Problem:
    return Problem("e.m.msg", comment, reason=Reason.BAD_ARGUMENTS)


def is_warning(message: Message) -> bool:
    """A report that only warns answers nothing."""
    return message.is_a(REPORT) and str(message.body.get("code")).startswith("w.")


def value_of(call: Call) -> Any:
    """Of a call that a message has caused. Raises if it has failed or is held."""
    if call.state is State.HELD:
        raise Problem("e.m.me.res.held", "An operator has yet to approve this. Send the message again later.", 503)
    if call.error:
        raise call.error
    return call.value


def check_sent(call: Call) -> None:
    """Of a `substrate.send` under a key of ours. A conflict only means that it was sent before, on other terms."""
    if call.error and call.error.reason != Reason.IDEMPOTENCY_CONFLICT:
        raise call.error
