"""`substrate import`: what it asks and tells."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from substrate.adapter import (
    Include,
    JsonObject,
    Reason,
    Session,
    SubstrateError,
    is_running,
    print_json,
    read_text,
    remark,
    say,
    textfile,
    with_session,
)
from substrate_adapters.mcp.clients.moving.back import plan_undo, undo
from substrate_adapters.mcp.clients.moving.forth import Outcome, carry_out, pointer_for, right_to
from substrate_adapters.mcp.clients.moving.plan import Plan, plan_import
from substrate_adapters.mcp.clients.moving.preview import masked
from substrate_adapters.mcp.clients.moving.record import Record, only_importer
from substrate_adapters.mcp.clients.moving.survey import survey
from substrate_adapters.mcp.clients.reading import ClientFile, read_client_file


@dataclass(frozen=True, slots=True)
class _Consent:
    yes: bool
    dry_run: bool
    show: Callable[[str], None]

    def given(self) -> bool:
        if self.dry_run:
            self.show("\nThis was a dry run. Nothing was changed.")
            return False
        if self.yes:
            return True
        if not sys.stdin.isatty():
            raise SubstrateError(Reason.BAD_USAGE, "Nothing was changed: there is no terminal to ask on. Add --yes.")
        return typer.confirm("\nGo ahead?", abort=True, err=True)


@with_session
def import_file(
    session: Session,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An MCP client's config file.")],
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose file it is, such as cursor. Default: detected.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The agent that the client acts as. Default: the client's name.")
    ] = None,
    workspace: Annotated[Path | None, typer.Option(metavar="DIR", help="The project that its servers work in.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the change, and stop.")] = False,
    undo_: Annotated[bool, typer.Option("--undo", help="Give the client its servers back.")] = False,
) -> None:
    """Move an MCP client's servers behind the broker, and point the client at it."""
    if session.url:
        raise SubstrateError(Reason.BAD_USAGE, "`import` edits the broker's config. Run it there, without --url.")
    include = Include(path=file, client=client, workspace=workspace)
    consent = _Consent(yes, dry_run, remark if session.json else say)
    with only_importer(session.home):
        result = _undo(session, include.path, consent) if undo_ else _import(session, include, agent, consent)
    if session.json:
        print_json(result)
    if result.get("failed"):
        raise typer.Exit(1)


def _import(session: Session, include: Include, agent: str | None, consent: _Consent) -> JsonObject:
    file = read_client_file(include, read_text(include.path))
    if not file.servers:
        raise SubstrateError(Reason.BAD_FILE, file.emptiness())
    running = is_running(session)
    record, situation = survey(session, file, agent, running=running)
    plan = plan_import(file, situation)
    if plan.moves and not running and not consent.dry_run:
        raise SubstrateError(
            Reason.BROKER_UNREACHABLE,
            f"No broker is running in {session.home.path}, so nothing was changed. Start one with `substrate serve` "
            "in another terminal, with the variables that these servers need, and run this again.",
        )
    consent.show(
        _describe(session, file, plan, record.config) if plan.moves else f"Nothing in {record.file} is left to move."
    )
    for name, cause in plan.staying.items():
        consent.show(f"{name} stays with {file.dialect.title}. {cause}")
    outcome = Outcome()
    if plan.moves and consent.given():
        outcome = carry_out(session, plan, record, situation.agent)
        _report(outcome, file, record, consent.show)
    return {
        "client": file.dialect.name,
        "agent": situation.agent,
        "config": str(record.config),
        "planned": [move.name for move in plan.moves],
        "moved": [move.name for move in outcome.moved],
        "failed": outcome.failed,
        "staying": plan.staying,
        "backup": outcome.backup and str(outcome.backup),
    }


def _describe(session: Session, file: ClientFile, plan: Plan, config: Path) -> str:
    lines = [f"The broker's config, {config}:"]
    for name, move in {move.name: move for move in plan.moves}.items():
        entry = json.dumps(masked(move.entry), ensure_ascii=False)
        lines.append(f"  + {name}: {entry}" if name in plan.additions else f"    {name} is already there")
    rights = " ".join(dict.fromkeys(map(right_to, plan.moves)))
    lines += [
        f"\nThe agent {plan.moves[0].agent} may use: {rights}",
        f"\nThe file of {file.dialect.title}, {file.source.path}:",
    ]
    for move in plan.moves:
        pointer = json.dumps(pointer_for(move, file.dialect, session), ensure_ascii=False)
        lines += [f"  {'.'.join(move.where)}", f"    - {', '.join(move.reach)}", f"    + {pointer}"]
    return "\n".join([*lines, *(f"note: {note}" for note in plan.notes)])


def _report(outcome: Outcome, file: ClientFile, record: Record, show: Callable[[str], None]) -> None:
    title = file.dialect.title
    for warning in outcome.warnings:
        remark(f"warning: {warning}")
    if outcome.moved:
        show(f"\nMoved {', '.join(move.name for move in outcome.moved)}. Restart {title}, and keep the broker running.")
        show(f"The old file is kept as {outcome.backup}.")
    for name, cause in sorted(outcome.failed.items()):
        show(f"\n{name} did not start in the broker, so {title} still runs it. {cause}")
    if outcome.failed:
        show(f"\nMend that, in {record.config} or in {record.file}, and run this again.")
    added = [move.entry for move in record.moves if move.ours]
    if any(masked(entry) != entry for entry in added) and record.config.stat().st_mode & 0o044:
        remark(f"warning: others can read {record.config}, which may now hold secrets. Restrict it with chmod 600.")
    show(f"To go back: substrate import --undo {shlex.quote(str(record.file))}")


def _undo(session: Session, path: Path, consent: _Consent) -> JsonObject:
    record = Record.load(session.home, path)
    if record is None:
        raise SubstrateError(Reason.NOT_FOUND, f"{session.home.path} knows of no import of {path} that is not undone.")
    undoing = plan_undo(session, record)
    restored = [move.where[-1] for move in undoing.restored]
    consent.show(f"{record.file} gets back: {', '.join(restored) or 'nothing'}")
    consent.show(f"{record.config} loses: {', '.join(undoing.removed) or 'nothing'}")
    if done := consent.given():
        if textfile.read_bytes(record.file) != undoing.before:  # the client wrote it while we asked
            undoing = plan_undo(session, record)
        undo(session, record, undoing, running=is_running(session))
    for note in [*undoing.notes, *(["Undone. Restart the client."] if done else [])]:
        consent.show(note)
    return {"undone": done, "restored": restored, "removed": undoing.removed}
