"""The caller's side of the ledger's tools: paging through them, and checking the proofs that they give."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.ledger.checkpoint import Checkpoint
from substrate.kernel.ledger.merkle import proves_consistency, proves_inclusion
from substrate.kernel.ledger.records import TYPES, Record
from substrate.model.lineage import Lineage
from substrate_identity import Signed

Ask: TypeAlias = Callable[..., Any]
"""Calls a built-in by name with keyword arguments, leaving out those that are None, and returns its value."""

_LARGEST_PAGE = 500


def log_entries(ask: Ask, filters: JsonObject, latest: int | None, before: int | None = None) -> Iterator[JsonObject]:
    """The matching entries, oldest first: the `latest` so many, or all. With `before`, only earlier positions."""
    if latest is None:
        for page in _log_pages(ask, filters | {"oldest_first": True, "limit": _LARGEST_PAGE}, before):
            yield from page
        return
    found: list[JsonObject] = []
    for page in _log_pages(ask, filters | {"limit": min(latest, _LARGEST_PAGE)}, before):
        found += page
        if len(found) >= latest:
            break
    yield from reversed(found[:latest])


class Export:
    """The lines of an export from `cursor` on. The first page is fetched at once, so a refusal comes before output."""

    def __init__(self, ask: Ask, cursor: int = 0) -> None:
        self._ask = ask
        self._page = ask("admin.audit_export", cursor=cursor)
        self.size: int = self._page["size"]
        self.unsealed: int = self._page["unsealed"]

    def __iter__(self) -> Iterator[str]:
        page = self._page
        yield from page["lines"]
        while page["next"] is not None:
            page = self._ask("admin.audit_export", cursor=page["next"], size=self.size)
            yield from page["lines"]


def check_inclusion(answer: JsonObject, entry_id: str, broker: Lineage) -> None:
    head = _head(answer, broker)
    signed = Signed.from_json(answer["entry"])
    kind = next((kind for kind, name in TYPES.items() if name == answer["entry"]["payloadType"]), "")
    entry = Record(kind, signed.payload, signed.signature, answer["position"])
    if not (
        entry.is_genuine(broker)
        and entry.claims.get("id") == entry_id
        and proves_inclusion(_hashes(answer), entry.leaf, answer["position"], head.size, head.root)
    ):
        raise _unproven(f"that it holds {entry_id}")


def check_consistency(answer: JsonObject, old: Checkpoint, broker: Lineage) -> None:
    head = _head(answer, broker)
    if not proves_consistency(_hashes(answer), old.size, old.root, head.size, head.root):
        raise _unproven(f"that it has only grown since the checkpoint of {old.size} entries")


def _log_pages(ask: Ask, arguments: JsonObject, before: int | None) -> Iterator[list[JsonObject]]:
    cursor = None
    while True:
        page = ask("admin.audit_log", **arguments, cursor=cursor)
        yield [
            one
            for one in page["entries"]
            if before is None or (one["position"] is not None and one["position"] < before)
        ]
        if (cursor := page["next"]) is None:
            return


def _head(answer: JsonObject, broker: Lineage) -> Checkpoint:
    head = Checkpoint.verified(answer["checkpoint"], broker, "The broker's answer")
    if head != Checkpoint(answer["size"], b64decode(answer["root"])):
        raise _unproven("the size and root that it states")
    return head


def _hashes(answer: JsonObject) -> list[bytes]:
    return [b64decode(node) for node in answer["proof"]]


def _unproven(claim: str) -> SubstrateError:
    return SubstrateError(
        Reason.LEDGER_BROKEN, f"The ledger fails to prove {claim}. Run `substrate audit verify` to find what changed."
    )
