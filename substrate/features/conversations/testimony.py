"""Whether an entry is borne out: by the envelope of the agent that caused it, and the receipt of a call it cites."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from substrate.base import longnumber, strictjson
from substrate.base.clock import rfc3339
from substrate.base.strictjson import JsonObject
from substrate.config.types import Duration
from substrate.features.conversations import editions
from substrate.features.conversations.events import Cancelled, Evidence, Moved, Opened
from substrate.features.conversations.opening import deadlines_by_state, seats_of
from substrate.features.conversations.protocol import Protocol
from substrate.model.envelope import ATTESTED_TYPE, Envelope, Header
from substrate.model.lineage import Lineage
from substrate.model.receipt import Receipt
from substrate_identity import IdentityError, PublicKey

_TOOLS = {
    "opened": ("substrate.conversation_open",),
    "moved": ("substrate.conversation_move",),
    "cancelled": ("substrate.conversation_cancel", "admin.conversation_cancel"),
}
_DEADLINES: TypeAdapter[dict[str, float]] = TypeAdapter(dict[str, Duration])


class Unfounded(Exception):
    """Its text completes the sentence "Entry 3 ..."."""


@dataclass(frozen=True, slots=True)
class Voice:
    agent: str
    did: str
    signed: bool
    """False if the broker attested it, for an agent with a token or after a filter changed it."""


class Testimony:
    """Of one conversation, in which each envelope and each piece of evidence is good once."""

    def __init__(self, conversation: str, protocol: Protocol, broker: Lineage) -> None:
        self._conversation = conversation
        self._protocol = protocol
        self._broker = broker
        self._used: set[bytes | str] = set()
        self._edition = editions.CURRENT

    def hear(self, event: Opened | Moved | Cancelled, entry: JsonObject) -> Voice:
        call = entry["call"]
        signature, salt = (b64decode(call[name], validate=True) for name in ("signature", "salt"))
        envelope = Envelope(call["header"].encode(), signature, call["body"].encode(), salt)
        header = Header.parse(envelope.header)
        voice = Voice(header.agent, header.did, self._is_signed(envelope, header))
        if header.agent != event.by:
            raise Unfounded(f"is put in the mouth of {event.by}, and its envelope is from {header.agent}")
        if header.tool not in _TOOLS[event.kind]:
            raise Unfounded(f"has an envelope for {header.tool}")
        self._use(envelope.header, "has the same envelope as an earlier one")
        if isinstance(event, Opened):
            self._edition = event.edition
        for what, recorded, said in self._claims(event, strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST)):
            if not self._is_record_of(said, recorded):
                raise Unfounded(f"differs in its {what} from what {event.by} sent")
        if isinstance(event, Moved) and event.evidence:
            self._check_evidence(event.evidence, Receipt.from_json(entry["receipt"]))
        return voice

    def _is_record_of(self, said: Any, recorded: Any) -> bool:
        """Release 0.1.0 recorded the nearest double of each number."""
        forms = [said, longnumber.rounded(said)] if self._edition == editions.FIRST else [said]
        return strictjson.canonical(recorded) in map(strictjson.canonical, forms)

    def _is_signed(self, envelope: Envelope, header: Header) -> bool:
        if header.broker not in self._broker.dids:
            raise Unfounded("has an envelope that was addressed to another broker")
        if not envelope.holds_body_of(header):
            raise Unfounded("has other arguments than its envelope was signed for")
        try:
            envelope.verify_header(PublicKey.from_did(header.did))
        except IdentityError:
            pass
        else:
            return True
        try:
            envelope.verify_header(PublicKey.from_did(header.broker), ATTESTED_TYPE)
        except IdentityError:
            raise Unfounded(f"has an envelope that neither {header.agent} nor the broker signed") from None
        return False

    def _claims(self, event: Opened | Moved | Cancelled, said: JsonObject) -> list[tuple[str, Any, Any]]:
        """What each is about, what the entry has, and what the agent sent."""
        if isinstance(event, Opened):
            deadlines = deadlines_by_state(self._protocol, _DEADLINES.validate_python(said.get("deadlines") or {}))
            return [
                ("protocol", self._protocol.name, said["protocol"]),
                ("roles", event.roles, seats_of(said["roles"])),
                ("goal", event.goal, said.get("goal", "")),
                ("input", event.input, said.get("input") or {}),
                ("deadlines", event.deadlines, {state: float(seconds) for state, seconds in deadlines.items()}),
            ]
        claims: list[tuple[str, Any, Any]] = [("conversation", self._conversation, said["id"])]
        if isinstance(event, Moved):
            claims += [
                ("move", event.move, said["move"]),
                ("body", event.body, said.get("body")),
                ("turn", event.turn, None if said.get("turn") is None else int(said["turn"])),
            ]
            if event.evidence and said.get("evidence"):
                claims.append(("evidence", event.evidence.id, said["evidence"]))
        return claims

    def _check_evidence(self, call: Evidence, receipt: Receipt) -> None:
        claims = receipt.verify(self._broker.current, handovers=self._broker.to_json())
        cited = call.id, call.agent, call.tool, call.state, rfc3339(call.started_ms)
        if cited != tuple(claims[name] for name in ("id", "agent", "tool", "state", "started")):
            raise Unfounded("cites another call than its receipt is for")
        if "cached_from" in claims:
            raise Unfounded("cites a call that only repeated an earlier result")
        self._use(call.id, "cites a call that an earlier one has cited")

    def _use(self, thing: bytes | str, fault: str) -> None:
        if thing in self._used:
            raise Unfounded(fault)
        self._used.add(thing)
