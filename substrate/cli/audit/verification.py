"""`substrate audit verify`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from substrate.base.errors import SubstrateError
from substrate.base.home import read_key
from substrate.base.printable import remark
from substrate.cli.arguments import misuse
from substrate.cli.options import StoreOption, option
from substrate.cli.output import Answer, Remark, View
from substrate.cli.session import Session
from substrate.cli.store import store_of
from substrate.features.audit import exportfile, remote, saved
from substrate.kernel.ledger.records import to_base64
from substrate.kernel.ledger.verifier import Report, Verifier
from substrate.model.lineage import Lineage
from substrate_identity import IdentityError, PublicKey

_PROGRESS_SECONDS = 2


def verify(
    session: Session,
    file: Annotated[Path | None, typer.Argument(help="An export. Default: the home's store, or --url.")] = None,
    did: Annotated[str | None, option("--did DID", "Any that the broker has had.")] = None,
    checkpoint: Annotated[list[Path] | None, option("PATH", "A saved checkpoint, or a folder of them.")] = None,
    receipt: Annotated[list[Path] | None, option("FILE", "A saved receipt, or the output of `call --json`.")] = None,
    alone: Annotated[bool, option("--alone", "Check only the receipts, against no ledger.")] = False,
    handovers: Annotated[
        Path | None, option("FILE", "Saved hand-overs of the broker's key. Default: the ledger's.")
    ] = None,
    store: StoreOption = None,
) -> Answer | View:
    """Check every signature and hash, and name the first entry that was edited, removed or reordered."""
    if store and (file or session.url):
        raise misuse("Give one of an export, --store and --url.")
    if alone and (file or store or checkpoint or not receipt):
        raise misuse("--alone goes with --receipt, and with no export or checkpoint.")
    trusted = trusted_did(session, did, "an export or a receipt")
    # With nothing but a DID and receipts, there is no ledger to hold them to.
    alone |= bool(receipt) and not (file or store or checkpoint or session.url or session.home.announcement())
    given = Lineage.of(trusted, saved.load_handovers(handovers)) if handovers else None
    if alone:
        lineage = given or Lineage.of(trusted)
        genuine = "The receipt is genuine: call {id} by {agent} to {tool}, {state} at {time}."
        for claims in [saved.load_receipt(path, lineage).claims for path in receipt or ()]:
            session.show(Answer(claims, genuine.format_map(claims), line=True))
        return Remark("No ledger was checked.")
    with _open_ledger(session, file, store) as ledger:
        lineage = given or ledger.lineage(trusted)
        receipts = [saved.load_receipt(path, lineage) for path in receipt or ()]
        witnesses = [witness for path in checkpoint or () for witness in saved.load_checkpoints(path, lineage)]
        report = ledger.verify(Verifier(lineage, witnesses, receipts, _Progress()))
    if report.earlier_checkpoints and not report.checkpoints:
        raise misuse(
            f"This export begins at entry {report.start}, after every checkpoint given. Join the earlier pieces to it."
        )
    return Answer(asdict(report) | {"root": to_base64(report.root)}, _summary(report))


class _Ledger(NamedTuple):
    """A place that has a ledger. It is read twice: for the keys that a broker has had, and then for the entries."""

    lineage: Callable[[str], Lineage]
    verify: Callable[[Verifier], Report]


@contextmanager
def _open_ledger(session: Session, file: Path | None, store: str | None) -> Iterator[_Ledger]:
    if file:
        with exportfile.rereadable(file) as path:
            yield _Ledger(
                lambda did: Lineage.of(did, exportfile.handovers_in(exportfile.file_lines(path))),
                lambda verifier: _verify_export(exportfile.file_lines(path), str(file), verifier),
            )
    elif session.url:
        yield _Ledger(lambda did: Lineage.of(did, session.client.handovers()), partial(_verify_remote, session))
    elif store or session.home.announcement() or session.home.broker_key.exists():
        yield _in_store(store_of(session.home, store))
    else:
        raise _no_broker(session, "an export file")


def _in_store(url: str) -> _Ledger:
    """Its imports are late, because no other command of the client loads a database driver."""
    from substrate.kernel.ledger.inspection import lineage_in, verify_store
    from substrate.store import visiting
    from substrate.store.migrate import applied_scripts
    from substrate.store.transfer import require_written

    async def visit(work: Callable[..., Awaitable[Any]], given: object) -> Any:
        async with visiting(url, read_only=True) as store:
            await require_written(store)
            await applied_scripts(store, store.url)  # or a newer version's tables might be taken for tampering
            return await work(store, given)

    return _Ledger(lambda did: asyncio.run(visit(lineage_in, did)), lambda by: asyncio.run(visit(verify_store, by)))


def _verify_remote(session: Session, verifier: Verifier) -> Report:
    lines = remote.Export(session.ask)
    return replace(_verify_export(lines, "The broker's answer", verifier), unsealed=lines.unsealed)


def _no_broker(session: Session, alternative: str) -> SubstrateError:
    return misuse(f"No broker has run in {session.home.path}. Give --home, --url, or {alternative}.")


def _verify_export(lines: Iterable[str], source: str, verifier: Verifier) -> Report:
    for reading in exportfile.readings(lines, source):
        verifier.read(reading)
    return verifier.finish()


class _Progress:
    def __init__(self) -> None:
        self._due = time.monotonic() + _PROGRESS_SECONDS

    def __call__(self, position: int) -> None:
        if time.monotonic() >= self._due:
            remark(f"Verified up to entry {position:,}...")
            self._due = time.monotonic() + _PROGRESS_SECONDS


def _summary(report: Report) -> Iterable[str]:
    subject = "This piece of the ledger" if report.start else "The ledger"
    yield f"{subject} is intact: {counted(report.size - report.start)} verified, signed by {report.broker}."
    if report.retired:
        yield f"Its key was handed over from {', and before that from '.join(reversed(report.retired))}."
    if report.start:
        yield f"It begins at entry {report.start}. The entries before that are not in it, and were not checked."
    if report.unsealed:
        yield f"Not sealed yet: {counted(report.unsealed)} more."
    if report.checkpoints:
        yield f"Saved checkpoints that it agrees with: {report.checkpoints}."
    if report.earlier_checkpoints:
        yield f"Saved checkpoints from before this piece, not checked: {report.earlier_checkpoints}."
    if report.receipts:
        yield f"Saved receipts that it holds: {report.receipts}."


def trusted_did(session: Session, given: str | None, of_what: str) -> str:
    """The broker's DID, as it was given or else as the home or the broker at --url has it."""
    did = given or _known_did(session, of_what)
    try:
        return PublicKey.from_did(did.strip()).did
    except IdentityError as error:
        raise misuse(f"{error} `substrate status` shows the broker's.") from None


def _known_did(session: Session, of_what: str) -> str:
    if session.url:
        return session.client.info().broker
    if announcement := session.home.announcement():
        return announcement.did
    if session.home.broker_key.exists():
        return read_key(session.home.broker_key).did
    raise _no_broker(session, f"--did with {of_what}")


def counted(count: int) -> str:
    return "1 entry" if count == 1 else f"{count} entries"
