"""`substrate audit`: read the ledger, export it and verify it."""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from substrate import strictjson
from substrate.call import State
from substrate.cli.ledgers import no_broker, open_ledger
from substrate.cli.output import console, print_json, print_table, remark, say
from substrate.cli.session import Session, with_session
from substrate.cli.store import StoreOption
from substrate.errors import Reason, SubstrateError
from substrate.home import read_key
from substrate.ledger import exportfile, remote, saved
from substrate.ledger.records import to_base64
from substrate.ledger.verifier import Report, Verifier
from substrate.lineage import Lineage
from substrate.strictjson import JsonObject
from substrate.textfile import replace_file
from substrate.units import parse_duration
from substrate_identity import IdentityError, PublicKey

app = typer.Typer(help="Read, export and verify the ledger.", no_args_is_help=True)

_TABLE_ROWS = 50
_PROGRESS_SECONDS = 2
WHEN_HELP = "A time such as 2026-03-01T09:00 (UTC unless it has an offset), or an age such as 15m."
_Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]


@app.command()
@with_session
def log(
    session: Session,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's calls.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="GLOB", help="Only these tools, such as 'files.*'.")] = None,
    state: Annotated[State | None, typer.Option(metavar="STATE", help="Only calls that ended so.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=WHEN_HELP)] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Like --since.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Only this call.")] = None,
    notes: Annotated[bool, typer.Option("--notes", help="Also the broker's notes, such as config loads.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help=f"The latest N. Default: {_TABLE_ROWS}; all with --json.")
    ] = None,
) -> None:
    """Show ended calls, oldest first."""
    filters = {"agent": agent, "tool": tool, "state": state, "id": id, "notes": notes}
    filters |= {"since": parse_moment("--since", since), "until": parse_moment("--until", until)}
    if session.json:
        for entry in remote.log_entries(session.ask, filters, limit):
            print_json(entry, line=True)
        return
    shown = limit or _TABLE_ROWS
    entries = list(remote.log_entries(session.ask, filters, shown + 1))
    print_table(*_log_table(entries[-shown:], console().width), empty="The ledger has no such call.")
    if len(entries) > shown and limit is None:
        remark(f"These are the latest {shown}. For more, give --limit or --json.")


@app.command()
@with_session
def export(
    session: Session,
    output: _Output = None,
    cursor: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Begin at this position, and append to any --output.")
    ] = None,
    cursor_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the cursor from this file, and leave the next one in it.")
    ] = None,
) -> None:
    """Write the ledger as JSON Lines, which verify with nothing but the broker's DID."""
    if cursor is None and cursor_file:
        cursor = exportfile.read_cursor(cursor_file)
    lines = remote.Export(session.ask, cursor or 0)
    if output:
        exportfile.write_lines(output, lines, append=bool(cursor or cursor_file))
    else:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    if cursor_file:
        replace_file(cursor_file, b"%d\n" % lines.size)
    if not session.json:
        remark(f"Exported {_entries(lines.size - (cursor or 0))}. The next cursor is {lines.size}.")


@app.command()
@with_session
def checkpoint(session: Session, output: _Output = None) -> None:
    """Print a signed checkpoint. Kept elsewhere, it exposes any later rewriting of the ledger."""
    head = session.ask("admin.audit_checkpoint")
    if output:
        replace_file(output, head["checkpoint"].encode())
    elif session.json:
        print_json(head)
    else:
        sys.stdout.buffer.write(head["checkpoint"].encode())


@app.command()
@with_session
def handovers(session: Session, output: _Output = None) -> None:
    """List the rotations of the broker's key. Saved, they let an old receipt verify against the current DID."""
    lineage = _lineage(session)
    if output:
        replace_file(output, strictjson.dump({"handovers": lineage.to_json()}) + b"\n")
    elif session.json:
        print_json({"handovers": lineage.to_json()})
    else:
        for one in lineage.handovers:
            say(f"{one.broker}  retired at entry {one.position}, {one.time}")
        say(f"{lineage.current}  current")


@app.command()
@with_session
def proof(
    session: Session,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Prove that the ledger holds this call.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Prove that it has only grown since this checkpoint.")
    ] = None,
) -> None:
    """Fetch an inclusion or a consistency proof, and check it."""
    if id and not checkpoint:
        answer = _inclusion(session, id)
        remote.check_inclusion(answer, id, _lineage(session))
        claim = f"{id} is entry {answer['position']} of {answer['size']}"
    elif checkpoint and not id:
        broker = _lineage(session)
        old = saved.load_checkpoint(checkpoint, broker)
        answer = session.ask("admin.audit_consistency", old_size=old.size)
        remote.check_consistency(answer, old, broker)
        claim = f"the ledger of {_entries(answer['size'])} extends the checkpoint of {old.size}"
    else:
        raise SubstrateError(Reason.BAD_USAGE, "Give either a call's id or --checkpoint FILE.")
    if session.json:
        print_json(answer)
    else:
        say("\n".join([f"Proven: {claim}.", f"root  {answer['root']}", *(f"path  {node}" for node in answer["proof"])]))


@app.command()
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
    yield f"{subject} is intact: {_entries(report.size - report.start)} verified, signed by {report.broker}."
    if report.retired:
        yield f"Its key was handed over from {', and before that from '.join(reversed(report.retired))}."
    if report.start:
        yield f"It begins at entry {report.start}. The entries before that are not in it, and were not checked."
    if report.unsealed:
        yield f"Not sealed yet: {_entries(report.unsealed)} more."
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


def _inclusion(session: Session, entry_id: str) -> Any:
    # Not found out by trying the administrative tool, as that refusal would itself be recorded.
    audits = any(tool["name"] == "admin.audit_inclusion" for tool in session.client.tools())
    return session.ask("admin.audit_inclusion" if audits else "substrate.call_proof", id=entry_id)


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


def _lineage(session: Session) -> Lineage:
    return Lineage.of(session.client.info().broker, session.client.handovers())


def _signer(did: str) -> str:
    try:
        return PublicKey.from_did(did.strip()).did
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{error} `substrate status` shows the broker's.") from None


def parse_moment(option: str, text: str | None) -> str | None:
    if text is None:
        return None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()
    if not text.strip().isdigit():  # A bare number could be a year, an age or a Unix time.
        with suppress(ValueError):
            return (datetime.now(UTC) - timedelta(seconds=parse_duration(text))).isoformat()
    raise SubstrateError(Reason.BAD_USAGE, f"{option} cannot be {text!r}. {WHEN_HELP}")


def _log_table(entries: list[JsonObject], width: int) -> tuple[list[str], list[list[str]]]:
    """Where one line a call does not fit, it gets two, so that its id stays whole and can be copied."""
    columns = ["time", "id", "agent", "tool", "state", "reason"]
    rows = [[str(cell or "") for cell in _log_row(entry)] for entry in entries]
    if sum(max(map(len, cells)) + 2 for cells in zip(columns, *rows, strict=True)) - 2 <= width:
        return columns, rows
    return ["time, id", "tool, agent", "state"], [
        line for when, id, agent, tool, state, reason in rows for line in ([when, tool, state], [id, agent, reason])
    ]


def _log_row(entry: JsonObject) -> list[object]:
    if entry["kind"] == "receipt":
        outcome = entry.get("state"), ", ".join(map(str, filter(None, [entry.get("reason"), *_observed(entry)])))
    else:
        outcome = entry["kind"], entry.get("event", "")
    return [*(entry.get(name) for name in ("time", "id", "agent", "tool")), *outcome]


def _observed(entry: JsonObject) -> list[str]:
    """A rule that errs would have refused."""
    observed = entry.get("observed")
    verdicts = observed.items() if isinstance(observed, dict) else ()
    return [f"{rule} would {'hold' if verdict == 'hold' else 'deny'}" for rule, verdict in verdicts]


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count} entries"
