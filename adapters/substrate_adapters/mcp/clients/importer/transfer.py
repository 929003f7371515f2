"""Carrying out an import. The client's file is changed last, and only for servers that have started behind it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from substrate.adapter import Reason, SubstrateError
from substrate.base import textfile
from substrate.daemon.config import load_config
from substrate.daemon.keys import key_at
from substrate_adapters.mcp.clients.client_file import parse
from substrate_adapters.mcp.clients.importer import copies, timeouts, trial
from substrate_adapters.mcp.clients.importer.plan import Plan, Step, reach_of
from substrate_adapters.mcp.clients.importer.record import HomeBroker, Move, Record, Setting, digest
from substrate_adapters.mcp.clients.pointers import words_of
from substrate_adapters.mcp.clients.translation import REACH_KEYS
from substrate_adapters.mcp.servers.entry import SECTION


@dataclass
class Outcome:
    """What came of an import."""

    moved: list[Move] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)
    """Those that need a project or a value which only the client has."""
    failed: dict[str, str] = field(default_factory=dict)
    backup: Path | None = None
    warnings: list[str] = field(default_factory=list)


def carry_out(session: HomeBroker, plan: Plan, settings: Sequence[Setting], record: Record) -> Outcome:
    outcome = Outcome()
    before = record.moves
    record.note([step.move for step in plan.steps if not step.renews])
    record.save(session.home)
    try:
        reverse = _copy(session, record.config, plan.changes, outcome)
    except SubstrateError as error:
        if not error.retryable:
            record.moves = before
            record.save(session.home)
        raise
    _grant(session, record, [step.move for step in plan.steps if not step.renews])
    _try(session, plan.steps, record.config, outcome)
    failed = [step for step in plan.steps if step.move.name in outcome.failed]
    # A login is made in a session of the client's agent, which needs its right for that.
    awaited = {name for name, cause in outcome.failed.items() if "`substrate login " in cause}
    _take_back(session, record, [step for step in failed if step.renews or step.move.name not in awaited], reverse)
    started = [step for step in plan.steps if step.move.name not in outcome.failed]
    if started or any(move.pointer for move in record.moves):
        _point(session, record, started, settings, outcome)
    return outcome


def right_to(move: Move) -> str:
    return f"{move.name}.*"


def _copy(session: HomeBroker, config: Path, changes: copies.Changes, outcome: Outcome) -> copies.Changes:
    reverse = copies.change(config, changes)
    try:
        outcome.warnings += session.ask("admin.reload")["warnings"]
    except SubstrateError as refusal:
        # Left in place, an entry that the broker rejects would also stop its next start.
        if refusal.reason in (Reason.BAD_CONFIG, Reason.NOT_ALLOWED):
            copies.change(config, reverse)
        raise
    return reverse


def _grant(session: HomeBroker, record: Record, moves: list[Move]) -> None:
    if not moves:
        return
    name = moves[0].agent
    agent = next((agent for agent in session.ask("admin.agent_list")["agents"] if agent["name"] == name), None)
    lacking = [move for move in moves if agent is None or right_to(move) not in agent["allow"]]
    for move in lacking:
        move.granted = True
    record.save(session.home)
    rights = sorted({right_to(move) for move in lacking})
    if agent is None:
        session.ask("admin.agent_add", name=name, did=key_at(session.home.key_path(name)).did, allow=rights)
    elif rights:
        session.ask("admin.agent_allow", name=name, allow=rights)


def _try(session: HomeBroker, steps: Sequence[Step], config_file: Path, outcome: Outcome) -> None:
    config, trials = load_config(config_file), {}
    for step in steps:
        name = step.move.name
        if folder := trial.folder_for(config.sections[SECTION][name], step.project, config.folder):
            trials[name] = trial.Trial(words_of(step.pointer), folder)
        else:
            outcome.untried.append(name)
    outcome.failed = trial.failures(trials)
    # An agent is not told why, as that may show the config.
    for status in session.ask("admin.status")["providers"] if outcome.failed else ():
        if status["name"] in outcome.failed and status["state"] == "failed" and status["cause"]:
            # What a client's own process writes goes to that client alone, and so only the trial has it.
            output = "".join(f"\n    | {line}" for line in status["stderr"][-5:])
            _, mark, stderr_tail = outcome.failed[status["name"]].partition("\n    | ")
            outcome.failed[status["name"]] = status["cause"] + (output or mark + stderr_tail)


def _take_back(session: HomeBroker, record: Record, failed: Sequence[Step], reverse: copies.Changes) -> None:
    """A server that had moved before goes on as it was. A new one's copy stays, to be mended, but not its right."""
    if renewals := {
        step.move.name: reverse[step.move.name] for step in failed if step.renews and step.move.name in reverse
    }:
        copies.change(record.config, renewals)
        session.ask("admin.reload")
    granted = [step.move for step in failed if step.move.granted and not step.renews]
    for agent, right in {(move.agent, right_to(move)) for move in granted}:
        session.ask("admin.agent_disallow", name=agent, allow=[right])
    for move in granted:
        move.granted = False
    record.save(session.home)


def _point(
    session: HomeBroker, record: Record, steps: Sequence[Step], settings: Sequence[Setting], outcome: Outcome
) -> None:
    # Read again, since the client may have written its file while the servers started.
    before = textfile.read_bytes(record.file)
    document = parse(textfile.decode(before, str(record.file)), record.file, record.client)
    for step in steps:
        move = step.move
        if reach_of(document.at(move.where) or {}) != step.written:
            outcome.failed[move.name] = f"Its entry in {record.file} was changed during the import."
            continue
        if step.renews and step.renews.reach != move.reach:
            record.written = None  # the backup lacks what was changed in the pointer
        move.pointer = step.pointer
        outcome.moved.append(move)
    document = document.with_changes(REACH_KEYS, {move.where: move.pointer or {} for move in outcome.moved})
    record.note(outcome.moved)
    stayed = {move.where for move in record.moves if move.name in outcome.failed}
    settings = [one for one in settings if one.where[:-1] not in stayed]
    record.settings = [one for one in record.settings if not any(map(one.has_place_of, settings))] + settings
    for setting in (one for one in settings if one.file == record.file):
        document = timeouts.applied(document, setting)
    if (after := textfile.encode_like(document.text, before)) != before:
        outcome.backup = record.back_up(session.home, before)
        if record.backup is None:
            record.backup, record.written = outcome.backup, digest(after)
        else:
            record.written = digest(after) if record.written == digest(before) else None
    record.save(session.home)
    for setting in (one for one in settings if one.file != record.file):
        try:
            timeouts.apply_in_its_file(setting)
        except SubstrateError as error:
            outcome.warnings.append(f"{error.message} Set {setting} there yourself.")
    if after != before:
        textfile.replace_file(record.file, after)
