"""Checks a ledger as it streams past, from a store or an export, and stops at the first entry that is wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.ledger.checkpoint import Checkpoint
from substrate.kernel.ledger.merkle import CompactRange
from substrate.kernel.ledger.records import HANDOVER, OPENING, SEAL, Opening, Record, Seal
from substrate.model.lineage import Lineage
from substrate.model.receipt import Receipt

_ADVICE = "Keep this copy as evidence, and compare it with a backup or an earlier export."


@dataclass(frozen=True, slots=True)
class Reading:
    """One thing that a source found. Without a record it was unreadable, and `fault` says how."""

    record: Record | None
    fault: str | None = None
    """How what is kept beside the signed bytes departs from them."""
    where: str | None = None
    nodes: bytes | None = None
    """The hashes stored with a seal, from which proofs are served."""


@dataclass(frozen=True, slots=True)
class Witness:
    """A root that the ledger must have had."""

    checkpoint: Checkpoint
    source: str


@dataclass(frozen=True, slots=True)
class Report:
    broker: str
    retired: tuple[str, ...]
    """The keys that it had before, oldest first."""
    start: int
    size: int
    root: bytes
    unsealed: int
    checkpoints: int
    earlier_checkpoints: int
    """Those from before `start`, on which a piece of an export has no bearing."""
    receipts: int


class Verifier:
    """Call `read` for everything in order, then `finish`. Each raises LEDGER_BROKEN."""

    def __init__(
        self,
        lineage: Lineage,
        checkpoints: Sequence[Witness] = (),
        receipts: Sequence[Receipt] = (),
        progress: Callable[[int], object] = lambda position: None,
    ) -> None:
        self.lineage = lineage
        self._progress = progress
        self._saved = checkpoints
        self._witnesses: defaultdict[int, list[Witness]] = defaultdict(list)
        for witness in checkpoints:
            self._witnesses[witness.checkpoint.size].append(witness)
        self._handovers = {handover.position: handover for handover in lineage.handovers}
        for position, handover in self._handovers.items():
            self._witnesses[position].append(Witness(Checkpoint(position, handover.root), "the key's hand-over"))
        self._awaited = {receipt.payload: receipt for receipt in receipts}
        self._receipts = len(self._awaited)
        self._tree = CompactRange()
        self._start: int | None = None
        self._agreed = 0
        self._seal: Seal | None = None
        self._nodes: bytes | None = None
        self._computed = bytearray()
        self._missing: str | None = None
        self._unsealed = 0
        self._where: str | None = None

    @property
    def position(self) -> int:
        return self._tree.size

    def read(self, reading: Reading) -> None:
        record = reading.record
        if self._missing:
            self._look_for_missing(record)
            return
        self._where = reading.where
        if record is None:
            raise self._broken(f"was edited or cut off: {reading.fault}")
        if record.kind == OPENING:
            self._open(Opening.of(self._genuine(record, reading.fault)))
        elif record.kind == SEAL:
            self._take_seal(Seal.of(self._genuine(record, reading.fault)))
            self._nodes = reading.nodes
        else:
            self._take_entry(record, reading.fault)

    def read_unsealed(self, entry: Record, fault: str | None) -> None:
        if self._missing or self._seal:
            self._missing = self._expected_id
            self._look_for_missing(entry)
            return
        if entry.kind == HANDOVER:
            fault = "a hand-over is sealed as it is written"
        if fault := self._fault_of(entry, None, fault):
            name = str(entry.claims.get("id", "without an id"))[:64]
            raise broken(f"The unsealed entry {name} was edited: {fault}", id=name)
        self._awaited.pop(entry.payload, None)
        self._unsealed += 1

    def finish(self) -> Report:
        if not self._missing:
            self._where = None
        if self._seal:
            raise self._broken("was removed")
        self._compare_witnesses()
        start = self._start or 0
        # Otherwise a retired key alone could vouch for a whole ledger.
        if (last := max(self._handovers, default=-1)) >= self.position:
            raise self._broken(f"and all after it are missing: the broker's key was handed over at entry {last}")
        if (size := max(self._witnesses, default=0)) > self.position:
            source = self._witnesses[size][0].source
            raise self._broken(f"and all after it are missing: {source} shows that there were {size} entries")
        for receipt in self._awaited.values():
            name, extent = receipt.claims["id"], f" from entry {start} on" if start else ""
            raise broken(f"The broker gave a receipt for call {name}, but the ledger{extent} does not hold it", id=name)
        earlier = sum(witness.checkpoint.size < start for witness in self._saved)
        counts = self._unsealed, len(self._saved) - earlier, earlier, self._receipts
        return Report(self.lineage.current, self.lineage.dids[:-1], start, self.position, self._tree.root, *counts)

    def _open(self, opening: Opening) -> None:
        if self._start is None:
            self._tree = opening.before
            self._start = self._agreed = opening.before.size
        elif opening.before.size > self.position:
            raise self._broken(f"is missing: the next piece begins at entry {opening.before.size}")
        elif opening.before.size < self.position:
            raise self._broken(f"should come next, but a piece follows that goes back to entry {opening.before.size}")
        elif opening.before.root != self._tree.root:
            raise self._broken("begins a piece that continues another history than the one before it")
        self._seal = None
        self._witnesses[opening.size].append(Witness(Checkpoint(opening.size, opening.root), "the opening line"))

    def _take_seal(self, seal: Seal) -> None:
        if self._seal:
            self._missing = self._expected_id
        elif seal.start > self.position:
            raise self._broken(f"was removed or moved along with its seal: the next one begins at entry {seal.start}")
        elif seal.size <= self.position:
            raise self._broken(f"should come next, but the seal of entry {seal.start} is repeated")
        else:
            self._seal, self._computed = seal, bytearray()

    def _take_entry(self, entry: Record, fault: str | None) -> None:
        if self._seal is None:
            raise self._broken("has no seal: the seal was removed, or the entry was added or moved")
        if entry.claims.get("id") != self._expected_id and entry.is_signed_by(self.lineage.key_at(self.position)):
            self._missing = self._expected_id
            return
        if fault := self._fault_of(entry, self.position, fault):
            raise self._broken(f"was edited: {fault}")
        handover = self._handovers.get(self.position)
        if (entry.payload if entry.kind == HANDOVER else None) != (handover and handover.signed.payload):
            raise self._broken("disagrees with the hand-overs that are known: the ledger has forked, or they are stale")
        if entry.position != self.position:
            raise self._broken(f"was edited: it is numbered {entry.position}")
        self._compare_witnesses()
        self._awaited.pop(entry.payload, None)
        self._computed += self._tree.append(entry.leaf)
        if self.position == self._seal.size:
            self._close(self._seal)
        self._progress(self.position)

    def _close(self, seal: Seal) -> None:
        self._seal = None
        if self._tree.root != seal.root:
            raise _broken_among(seal.start, seal.size, "are not those that were sealed")
        if self._nodes is not None and self._nodes != self._computed:
            raise _broken_among(seal.start, seal.size, "are intact, but their stored hashes were edited")

    def _compare_witnesses(self) -> None:
        for witness in self._witnesses.pop(self.position, ()):
            if witness.checkpoint.root != self._tree.root:
                raise _broken_among(self._agreed, self.position, f"were rewritten: they differ from {witness.source}")
            self._agreed = self.position

    def _look_for_missing(self, record: Record | None) -> None:
        """The verdict is in. Reading on only tells an entry that was moved from one that was removed."""
        if record and record.is_entry and record.claims.get("id") == self._missing:
            raise self._broken("was reordered: something else stands in its place, and it comes later")

    @property
    def _expected_id(self) -> str | None:
        return self._seal.ids[self.position - self._seal.start] if self._seal else None

    def _fault_of(self, record: Record, position: int | None, fault: str | None) -> str | None:
        key = self.lineage.key_at(position)
        if record.is_signed_by(key):
            return fault
        retired = self.lineage.retirement(record.claims.get("broker"))
        if retired and (position is None or retired.position < position):
            return f"it names the key {retired.broker}, which was retired at entry {retired.position}"
        return f"it is not signed by {key.did}"

    def _genuine(self, record: Record, fault: str | None) -> Record:
        """A seal or an opening is signed by the key of the size that it claims."""
        size = record.claims.get("size")
        if fault := self._fault_of(record, size if isinstance(size, int) else self.position, fault):
            if not self.position and record.claims.get("broker") not in self.lineage.dids:
                fault += ". If it is from before a rotation of the broker's key, give the DID of that time with --did"
            name = f"The {record.kind} before entry {self.position}" + (f" ({self._where})" if self._where else "")
            raise broken(f"{name} was edited, or is another broker's: {fault}", position=self.position)
        return record

    def _broken(self, finding: str) -> SubstrateError:
        known = ", ".join(filter(None, [self._expected_id and f"id {self._expected_id}", self._where]))
        name = f"Entry {self.position} ({known})" if known else f"Entry {self.position}"
        return broken(f"{name} {finding}", position=self.position, id=self._expected_id)


def broken(finding: str, **details: object) -> SubstrateError:
    known = {name: value for name, value in details.items() if value is not None}
    return SubstrateError(Reason.LEDGER_BROKEN, f"{finding}. {_ADVICE}", known)


def _broken_among(start: int, end: int, finding: str) -> SubstrateError:
    return broken(f"Entries {start} to {end - 1} {finding}", position=start)
