"""`substrate audit verify`."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import read_key
from substrate.base.strictjson import JsonObject
from substrate.cli.ledgers import no_broker, open_ledger
from substrate.cli.options import with_session
from substrate.cli.output import print_json, remark, say
from substrate.cli.session import Session
from substrate.cli.store import StoreOption
from substrate.kernel.ledger import saved
from substrate.kernel.ledger.records import to_base64
from substrate.kernel.ledger.verifier import Report, Verifier
from substrate.model.lineage import Lineage
from substrate_identity import IdentityError, PublicKey

_PROGRESS_SECONDS = 2


@with_session
def verify(
    session: Session,
    file: Annotated[Path | None, typer.Argument(help="An export. Default: the home's store, or --url.")] = None,
    did: Annotated[str | None, typer.Option("--did", metavar="DID", help="Any that the broker has had.")] = None,
    checkpoint: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A saved checkpoint, or a folder of them.")
    ] = None,
    receipt: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A saved receipt, or the output of `call --json`.")
    ] = None,
    alone: Annotated[bool, typer.Option("--alone", help="Check only the receipts, against no ledger.")] = False,
    handovers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Saved hand-overs of the broker's key. Default: the ledger's.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Check every signature and hash, and name the first entry that was edited, removed or reordered."""
    if store and (file or session.url):
        raise SubstrateError(Reason.BAD_USAGE, "Give one of an export, --store and --url.")
    if alone and (file or store or checkpoint or not receipt):
        raise SubstrateError(Reason.BAD_USAGE, "--alone goes with --receipt, and with no export or checkpoint.")
    trusted = trusted_did(session, did, "an export or a receipt")
    # With nothing but a DID and receipts, there is no ledger to hold them to.
    alone |= bool(receipt) and not (file or store or checkpoint or session.url or session.home.announcement())
    given = Lineage.of(trusted, saved.load_handovers(handovers)) if handovers else None
    if alone:
        lineage = given or Lineage.of(trusted)
        _show_receipts(session, [saved.load_receipt(path, lineage).claims for path in receipt or ()])
        return
    with open_ledger(session, file, store) as ledger:
        lineage = given or ledger.lineage(trusted)
        receipts = [saved.load_receipt(path, lineage) for path in receipt or ()]
        witnesses = [witness for path in checkpoint or () for witness in saved.load_checkpoints(path, lineage)]
        report = ledger.verify(Verifier(lineage, witnesses, receipts, _Progress()))
    if report.earlier_checkpoints and not report.checkpoints:
        raise SubstrateError(
            Reason.BAD_USAGE,
            f"This export begins at entry {report.start}, after every checkpoint given. Join the earlier pieces to it.",
        )
    if session.json:
        print_json(asdict(report) | {"root": to_base64(report.root)})
    else:
        say("\n".join(_summary(report)))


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


def _show_receipts(session: Session, receipts: list[JsonObject]) -> None:
    for claims in receipts:
        if session.json:
            print_json(claims, line=True)
        else:
            say("The receipt is genuine: call {id} by {agent} to {tool}, {state} at {time}.".format_map(claims))
    remark("No ledger was checked.")


def trusted_did(session: Session, given: str | None, of_what: str) -> str:
    return _signer(given or _known_did(session, of_what))


def _known_did(session: Session, of_what: str) -> str:
    if session.url:
        return session.client.info().broker
    if announcement := session.home.announcement():
        return announcement.did
    if session.home.broker_key.exists():
        return read_key(session.home.broker_key).did
    raise no_broker(session, f"--did with {of_what}")


def _signer(did: str) -> str:
    try:
        return PublicKey.from_did(did.strip()).did
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{error} `substrate status` shows the broker's.") from None


def counted(count: int) -> str:
    return "1 entry" if count == 1 else f"{count} entries"
