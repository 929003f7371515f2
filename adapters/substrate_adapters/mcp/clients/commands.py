"""`substrate import`, which moves a client's servers to the broker, and `substrate connect`, which leads it there."""

import json
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from substrate.adapter import Home, JsonObject, Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.base.printable import remark
from substrate.cli.arguments import misuse
from substrate.cli.options import ClientOption, argument, option
from substrate.cli.output import Answer, Remark, View, show
from substrate.cli.session import Session
from substrate.client.autostart import ensure_running
from substrate.client.doors import door_is_off
from substrate.config.model import Include
from substrate.daemon.config import load_config
from substrate_adapters.mcp.clients import dialects
from substrate_adapters.mcp.clients.dialects import CODEX, COPILOT, DIALECTS, Dialect
from substrate_adapters.mcp.clients.importer.proposal import Proposal, describe, masked, propose
from substrate_adapters.mcp.clients.importer.record import Record, only_importer
from substrate_adapters.mcp.clients.importer.transfer import Outcome, carry_out
from substrate_adapters.mcp.clients.importer.undo import plan_undo, settings_to_revert, undo
from substrate_adapters.mcp.clients.pointers import http_pointer, stdio_pointer
from substrate_adapters.mcp.door.app import PATH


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
    file: Annotated[Path, argument("FILE", "An MCP client's config file.")],
    client: ClientOption = None,
    agent: Annotated[
        str | None, option("NAME", "The agent that the client acts as. Default: the client's name.")
    ] = None,
    workspace: Annotated[
        Path | None, option("DIR", "Fix its servers to this project. Default: each session's.")
    ] = None,
    yes: Annotated[bool, option("--yes -y", "Do not ask.")] = False,
    dry_run: Annotated[bool, option("--dry-run", "Show the change, and stop.")] = False,
    undo_: Annotated[bool, option("--undo", "Give the client its servers back.")] = False,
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


def connect(
    session: Session,
    client: Annotated[str, argument("CLIENT", ", ".join(DIALECTS) + ".")],
    server: Annotated[str | None, option("PROVIDER", "Only this server, with its tools' own names.")] = None,
    http: Annotated[bool, option("--http", "By URL and token, as for a client on another machine.")] = False,
) -> View:
    """Print the lines that let an MCP client use the broker. Needs --as NAME."""
    dialect, agent = dialects.named(client), session.agent
    if agent is None:
        raise misuse(f"Say which agent {dialect.title} acts as: --as NAME.")
    if not session.url and _is_off(session.home):
        raise door_is_off("mcp")
    provider = fit_name(server) if server and server not in ("admin", "substrate") else server
    pointer, advice = (_by_url if http else _by_command)(session, dialect, agent, provider)
    if dialect is COPILOT:
        pointer["tools"] = ["*"]
    snippet: JsonObject = {str(dialect.roots[0][0]): {server or "substrate": pointer}}
    text = json.dumps(snippet, indent=2, ensure_ascii=False)
    if session.json:
        return text
    if dialect is CODEX:
        import tomlkit

        text = tomlkit.dumps(snippet).strip()
    return text, Remark(f"\nAdd this to {dialect.usual_file}, and restart {dialect.title}. {advice}")


def _by_command(session: Session, dialect: Dialect, agent: str, server: str | None) -> tuple[JsonObject, str]:
    if session.key is None:
        session.home.key(agent)
    options = ["--home", str(session.home.path), *(["--url", session.url] if session.url else [])]
    for flag, path in (("--key", session.key), ("--ca", session.ca)):
        options += [flag, str(path.absolute())] if path else []
    return stdio_pointer(dialect, agent, server, options), f"It holds no secret: the command signs with {agent}'s key."


def _by_url(session: Session, dialect: Dialect, agent: str, server: str | None) -> tuple[JsonObject, str]:
    if dialect.url_key is None:
        raise misuse(f"{dialect.title}'s file can only name commands. Leave out --http.")
    # Not SUBSTRATE_TOKEN, which would make every `substrate` command in that shell act as this agent.
    variable = "SUBSTRATE_TOKEN_" + re.sub(r"\W", "_", agent).upper()
    url, caution = _door_url(session)
    create = f"substrate token create {agent}"
    if dialect.variables or dialect is CODEX:
        advice = f"Start it with the token in its environment:\n  export {variable}=$({create})"
    else:
        advice = f"It has no variables: replace TOKEN by what `{create}` prints, and keep the file private."
    return http_pointer(dialect, f"{url}/{server}" if server else url, variable), advice + caution


def _door_url(session: Session) -> tuple[str, str]:
    """The URL, and any caution that goes with it."""
    if session.url and session.url.startswith(("http://", "https://")):
        return session.url.rstrip("/").removesuffix(PATH) + PATH, ""
    announced = session.home.announcement()
    if session.url or announced is None:
        raise misuse(
            "The broker's HTTP address is not known. Start it with `substrate start`, or give --url https://HOST:PORT."
        )
    settings = load_config(Path(announced.config)).settings
    if settings.public_url:
        own = settings.doors.get("mcp")
        caution = f"\nThe MCP door listens on {own} alone, so {settings.public_url}{PATH} must lead there."
        return settings.public_url + PATH, caution if own else ""
    if announced.doors is None:
        raise SubstrateError(Reason.BROKER_UNREACHABLE, "No broker is running. Start one with `substrate start`.")
    return announced.doors["mcp"], ""


def _is_off(home: Home) -> bool:
    """In the broker that runs, or else in the config that it last had."""
    announced = home.announcement()
    if announced and announced.doors is not None:
        return "mcp" not in announced.doors
    with suppress(SubstrateError):
        return announced is not None and load_config(Path(announced.config)).settings.doors.get("mcp") == "off"
    return False
