"""`substrate import`: what it asks and tells."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from substrate.adapter import JsonObject, Reason, SubstrateError
from substrate.base.printable import remark
from substrate.cli.arguments import misuse
from substrate.cli.options import ClientOption
from substrate.cli.output import Answer, show
from substrate.cli.session import Session
from substrate.client.autostart import ensure_running
from substrate.config.model import Include
from substrate_adapters.mcp.clients.moving.back import plan_undo, settings_to_revert, undo
from substrate_adapters.mcp.clients.moving.forth import Outcome, carry_out
from substrate_adapters.mcp.clients.moving.preview import describe, masked
from substrate_adapters.mcp.clients.moving.record import Record, only_importer
from substrate_adapters.mcp.clients.moving.survey import Proposal, propose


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
            raise misuse("Nothing was changed: there is no terminal to ask on. Add --yes.")
        return typer.confirm("\nGo ahead?", abort=True, err=True)


def import_file(
    session: Session,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An MCP client's config file.")],
    client: ClientOption = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The agent that the client acts as. Default: the client's name.")
    ] = None,
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Fix its servers to this project. Default: each session's.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the change, and stop.")] = False,
    undo_: Annotated[bool, typer.Option("--undo", help="Give the client its servers back.")] = False,
) -> Answer:
    """Move an MCP client's servers behind the broker, and point the client at it."""
    if session.url:
        raise misuse("`import` edits the broker's config. Run it there, without --url.")
    include = Include(path=file, client=client, workspace=workspace)
    consent = _Consent(yes, dry_run, remark if session.json else show)
    result = _undo(session, include.path, consent) if undo_ else _import(session, include, agent, consent)
    return Answer(result, failed=bool(result.get("failed")))


def _import(session: Session, include: Include, agent: str | None, consent: _Consent) -> JsonObject:
    agreed = None
    while True:
        with only_importer(session.home):
            running = session.is_running()
            proposal = propose(session, include, agent, running=running)
            # Only a running broker can say which names its agents have, so a plan made without one is made again.
            if (account := describe(proposal)) != agreed:
                consent.show(account)
                if not (proposal.changes_anything and consent.given()):
                    return _result(proposal, Outcome())
            if running:
                outcome = carry_out(session, proposal.plan, proposal.settings, proposal.record)
                _report(outcome, proposal, consent.show)
                return _result(proposal, outcome)
        if agreed == account:
            raise SubstrateError(Reason.BROKER_UNREACHABLE, "The broker does not answer. See `substrate doctor`.")
        agreed = account
        ensure_running(session.home.path)
        consent.show("\nStarted a broker in the background. `substrate stop` ends it.")


def _result(proposal: Proposal, outcome: Outcome) -> JsonObject:
    return {
        "client": proposal.file.dialect.name,
        "agent": proposal.situation.agent,
        "config": str(proposal.record.config),
        "planned": [step.move.name for step in proposal.plan.steps],
        "moved": [move.name for move in outcome.moved],
        "untried": outcome.untried,
        "failed": outcome.failed,
        "staying": proposal.plan.staying,
        "settings": [{"file": str(one.file), "key": list(one.where), "value": one.value} for one in proposal.settings],
        "backup": outcome.backup and str(outcome.backup),
    }


def _report(outcome: Outcome, proposal: Proposal, show: Callable[[str], None]) -> None:
    title, record = proposal.file.dialect.title, proposal.record
    renewed = {step.move.name for step in proposal.plan.steps if step.renews}
    for warning in outcome.warnings:
        remark(f"warning: {warning}")
    if outcome.moved or not outcome.failed:
        names = [move.name for move in outcome.moved]
        verb = "Moved" if set(names) - renewed else "Updated"
        show(f"\n{verb} {', '.join(names) or 'the settings'}. Restart {title}.")
    if outcome.untried:
        show(f"Not tried, for want of a project or a value that only {title} has: {', '.join(outcome.untried)}.")
    if outcome.backup:
        show(f"The old file is kept as {outcome.backup}.")
    for name, cause in sorted(outcome.failed.items()):
        upshot = "it stays as it was" if name in renewed else f"{title} still runs it"
        show(f"\n{name} did not start in the broker, so {upshot}. {cause}")
    if outcome.failed:
        show(f"\nMend that, in {record.config} or in {record.file}, and run this again.")
    added = [move.entry for move in record.moves if move.ours]
    if any(masked(entry) != entry for entry in added) and record.config.stat().st_mode & 0o044:
        remark(f"warning: others can read {record.config}, which may now hold secrets. Restrict it with chmod 600.")
    show(f"To go back: substrate import --undo {shlex.quote(str(record.file))}")


def _undo(session: Session, path: Path, consent: _Consent) -> JsonObject:
    with only_importer(session.home):
        record = Record.load(session.home, path)
        if record is None:
            problem = f"{session.home.path} knows of no import of {path} that is not undone."
            raise SubstrateError(Reason.NOT_FOUND, problem)
        undoing = plan_undo(session, record)
        restored = [move.where[-1] for move in undoing.restored]
        consent.show(f"{record.file} gets back: {', '.join(restored) or 'nothing'}")
        consent.show(f"{record.config} loses: {', '.join(undoing.removed) or 'nothing'}")
        for setting in settings_to_revert(session, record):
            consent.show(f"{setting.file} loses: {setting}")
        if done := consent.given():
            undoing = plan_undo(session, record)  # the client may have written its file while we asked
            undo(session, record, undoing)
    for note in [*undoing.notes, *(["Undone. Restart the client."] if done else [])]:
        consent.show(note)
    return {"undone": done, "restored": restored, "removed": undoing.removed}
