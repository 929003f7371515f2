"""`substrate audit`: read the ledger, export it and verify it."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.textfile import replace_file
from substrate.cli.audit.log import show_log
from substrate.cli.audit.verifying import counted, verify
from substrate.cli.options import with_session
from substrate.cli.output import print_json, remark, say
from substrate.cli.session import Session
from substrate.kernel.ledger import exportfile, remote, saved
from substrate.model.lineage import Lineage

app = typer.Typer(help="Read, export and verify the ledger.", no_args_is_help=True)

app.command("log")(show_log)
app.command()(verify)

_Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]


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
        if not cursor and output and output.is_file() and output.stat().st_size:
            raise SubstrateError(
                Reason.BAD_USAGE,
                f"{output} is not empty, and {cursor_file} does not say where it ends. Give that position as "
                "--cursor, or choose a new --output.",
            )
    lines = remote.Export(session.ask, cursor or 0)
    if output:
        exportfile.write_lines(output, lines, append=bool(cursor or cursor_file))
    else:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    if cursor_file:
        replace_file(cursor_file, b"%d\n" % lines.size)
    if not session.json:
        remark(f"Exported {counted(lines.size - (cursor or 0))}. The next cursor is {lines.size}.")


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
        claim = f"the ledger of {counted(answer['size'])} extends the checkpoint of {old.size}"
    else:
        raise SubstrateError(Reason.BAD_USAGE, "Give either a call's id or --checkpoint FILE.")
    if session.json:
        print_json(answer)
    else:
        say("\n".join([f"Proven: {claim}.", f"root  {answer['root']}", *(f"path  {node}" for node in answer["proof"])]))


def _inclusion(session: Session, entry_id: str) -> Any:
    # Not found out by trying the administrative tool, as that refusal would itself be recorded.
    audits = any(tool["name"] == "admin.audit_inclusion" for tool in session.client.tools())
    return session.ask("admin.audit_inclusion" if audits else "substrate.call_proof", id=entry_id)


def _lineage(session: Session) -> Lineage:
    return Lineage.of(session.client.info().broker, session.client.handovers())
