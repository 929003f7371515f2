"""Faults as DIDComm reports them."""

from __future__ import annotations

import re
from collections.abc import Mapping

from substrate.adapter import JsonObject, Reason, SubstrateError
from substrate_adapters.didcomm.envelopes.message import Message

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


class Problem(Exception):
    """`status` is for a sender that cannot be sent a report. From 500 up, the same message may be sent again."""

    def __init__(self, code: str, comment: str, status: int = 400, *, reason: str | None = None) -> None:
        super().__init__(comment)
        self.code = code
        self.comment = comment
        self.status = status
        self.reason = reason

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
    def held(cls) -> Problem:
        return cls("e.m.me.res.held", "An operator has yet to approve this. Send the message again later.", 503)

    @classmethod
    def reported(cls, report: Message) -> Problem:
        """What a peer says went wrong. These are its words, and may be anything."""
        code, comment, args = (report.body.get(name) for name in ("code", "comment", "args"))
        code = code[:200] if isinstance(code, str) else "e.m.msg"
        comment = comment[:_LONGEST_COMMENT] if isinstance(comment, str) else "It gave no comment."
        comment = _filled_in(comment, args if isinstance(args, list) else [])
        return cls(code, comment, 503 if code.split(".")[2:4] == ["me", "res"] else 400)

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
