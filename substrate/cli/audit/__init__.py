"""`substrate audit`: read the ledger, export it and verify it."""

import sys
from pathlib import Path
from typing import Annotated

from substrate.base import strictjson
from substrate.base.errors import Reason as Reason
from substrate.base.errors import SubstrateError as SubstrateError
from substrate.base.textfile import replace_file
from substrate.cli.arguments import misuse
from substrate.cli.audit.log import show_log
from substrate.cli.audit.verification import counted, verify
from substrate.cli.options import Commands, OutputOption, argument, option
from substrate.cli.output import Answer, Exact, Remark
from substrate.cli.session import Session
from substrate.features.audit import exportfile, remote, saved
from substrate.model.lineage import Lineage

app = Commands(help="Read, export and verify the ledger.")

app.command("log")(show_log)
app.command()(verify)


@app.command()
def export(
    session: Session,
    output: OutputOption = None,
    cursor: Annotated[int | None, option("N", "Begin at this position, and append to any --output.", min=0)] = None,
    cursor_file: Annotated[
        Path | None, option("FILE", "Take the cursor from this file, and leave the next one in it.")
    ] = None,
) -> None:
    """Write the ledger as JSON Lines, which verify with nothing but the broker's DID."""
    if cursor is None and cursor_file:
        cursor = exportfile.read_cursor(cursor_file)
        if not cursor and output and output.is_file() and output.stat().st_size:
            raise misuse(
                f"{output} is not empty, and {cursor_file} does not say where it ends. Give that position as "
                "--cursor, or choose a new --output."
            )
    lines = remote.Export(session.ask, cursor or 0)
    if output:
        exportfile.write_lines(output, lines, append=bool(cursor or cursor_file))
    else:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    if cursor_file:
        replace_file(cursor_file, b"%d\n" % lines.size)
    session.tell(Remark(f"Exported {counted(lines.size - (cursor or 0))}. The next cursor is {lines.size}."))


@app.command()
def checkpoint(session: Session, output: OutputOption = None) -> Answer | None:
    """Print a signed checkpoint. Kept elsewhere, it exposes any later rewriting of the ledger."""
    head = session.ask("admin.audit_checkpoint")
    if not output:
        return Answer(head, Exact(head["checkpoint"]))
    replace_file(output, head["checkpoint"].encode())
    return None


@app.command()
def handovers(session: Session, output: OutputOption = None) -> Answer | None:
    """List the rotations of the broker's key. Saved, they let an old receipt verify against the current DID."""
    lineage = _lineage(session)
    if output:
        replace_file(output, strictjson.dump({"handovers": lineage.to_json()}) + b"\n")
        return None
    retired = (f"{one.broker}  retired at entry {one.position}, {one.time}" for one in lineage.handovers)
    return Answer({"handovers": lineage.to_json()}, retired, f"{lineage.current}  current")


@app.command()
def proof(
    session: Session,
    id: Annotated[str | None, argument("[ID]", "Prove that the ledger holds this call.")] = None,
    checkpoint: Annotated[Path | None, option("FILE", "Prove that it has only grown since this checkpoint.")] = None,
) -> Answer:
    """Fetch an inclusion or a consistency proof, and check it."""
    if id and not checkpoint:
        audits = session.may_call("admin.audit_inclusion")
        answer = session.ask("admin.audit_inclusion" if audits else "substrate.call_proof", id=id)
        remote.check_inclusion(answer, id, _lineage(session))
        claim = f"{id} is entry {answer['position']} of {answer['size']}"
    elif checkpoint and not id:
        broker = _lineage(session)
        old = saved.load_checkpoint(checkpoint, broker)
        answer = session.ask("admin.audit_consistency", old_size=old.size)
        remote.check_consistency(answer, old, broker)
        claim = f"the ledger of {counted(answer['size'])} extends the checkpoint of {old.size}"
    else:
        raise misuse("Give either a call's id or --checkpoint FILE.")
    path = (f"path  {node}" for node in answer["proof"])
    return Answer(answer, f"Proven: {claim}.", f"root  {answer['root']}", path)


def _lineage(session: Session) -> Lineage:
    return Lineage.of(session.client.info().broker, session.client.handovers())
