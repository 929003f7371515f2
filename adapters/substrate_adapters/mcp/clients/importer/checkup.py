"""What `substrate doctor` says of the files that were imported."""

import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from substrate.adapter import Config, Home, SubstrateError
from substrate.base.finding import Finding, Level
from substrate.base.textfile import read_text
from substrate.config.model import Include
from substrate_adapters.mcp.clients.client_file import ClientFile, ClientServer, read_client_file
from substrate_adapters.mcp.clients.importer import timeouts
from substrate_adapters.mcp.clients.importer.plan import move_behind, original
from substrate_adapters.mcp.clients.importer.record import Move, Record
from substrate_adapters.mcp.clients.pointers import ThisBroker, words_of
from substrate_adapters.mcp.servers.entry import SECTION

_CHECK = "imports"


def import_findings(config: Config, home: Home) -> Iterator[Finding]:
    try:
        records = Record.all(home)
    except SubstrateError as error:
        yield Finding(_CHECK, Level.BROKEN, error.message)
        return
    for record in records:
        again = f"`substrate import {shlex.quote(str(record.file))}`"
        try:
            found = list(_of_file(record, again, config, home))
        except SubstrateError as error:
            undo = again.replace("import", "import --undo", 1)
            advice = "" if record.file.exists() else f" If it is gone for good, run {undo}."
            found = [Finding(_CHECK, Level.WARNING, error.message + advice)]
        yield from found or [Finding(_CHECK, Level.OK, f"{record.file} is as it was imported.")]


def _of_file(record: Record, again: str, config: Config, home: Home) -> Iterator[Finding]:
    include = Include(path=record.file, client=record.likely_client)
    file = read_client_file(include, read_text(record.file), importing=True)
    broker, pointed = ThisBroker.of(config, home), []
    for server in (server for server in file.servers if not server.disabled):
        move = move_behind(server, file, record.moves)
        if not broker.is_target_of(server.entry):
            yield from _of_direct(server, file, record, again)
        elif move is None:
            continue
        elif fault := _launch_fault(move, file, again, config, home):
            yield Finding(_CHECK, Level.BROKEN, file.source.describe(server.where, fault))
        elif original(move, file.document.at(move.where)).get("env") != move.reach.get("env"):
            problem = f"its variables were changed since the import, and those of the copy come first. Run {again}."
            yield Finding(_CHECK, Level.WARNING, file.source.describe(server.where, problem))
        pointed += [move] if move else []
    if old := [move.where[-1] for move in pointed if move.pointer is None]:
        problem = f"0.1.0 imported {', '.join(old)} from {record.file}, so the client's sessions share one process"
        yield Finding(_CHECK, Level.WARNING, f"{problem}, which lacks their folders and variables. Run {again}.")
    elif pointed and (settings := timeouts.lacking(file, [move.where for move in pointed])):
        cause = f"{settings[0].file} lacks {settings[0]}"
        problem = f"{file.dialect.title} will not wait for a broker to start, since {cause}."
        yield Finding(_CHECK, Level.WARNING, f"{problem} Run {again}.")


def _of_direct(server: ClientServer, file: ClientFile, record: Record, again: str) -> Iterator[Finding]:
    """A server that the client runs itself, unseen by the broker."""
    if server.fault and server.where in record.stayed:
        return
    if any(move.where == server.where and not move.pointer for move in record.moves) or server.where in record.stayed:
        history = "it did not move at the import"
    else:
        history = "it was added since the import"
    remedy = "It cannot move" if server.fault else f"To move it, run {again}"
    problem = f"{history}, so {file.dialect.title} runs it without the broker. {remedy}."
    yield Finding(_CHECK, Level.WARNING, file.source.describe(server.where, problem))


def _launch_fault(move: Move, file: ClientFile, again: str, config: Config, home: Home) -> str | None:
    if missing := _missing_program(words_of(file.document.at(move.where))[0]):
        return f"it cannot be launched, since {missing} is gone. Run {again}."
    if move.name not in (config.sections.get(SECTION) or {}):
        return f"it leads to {move.name}, which {config.source.path} does not have. Run {again}."
    if not home.key_path(move.agent).exists():
        return f"it signs with {home.key_path(move.agent)}, which is gone. Undo the import, and give the next --agent."
    return None


def _missing_program(program: str) -> str | None:
    """A script outlives the Python that it names, when that is upgraded or its folder is moved."""
    if (found := shutil.which(program)) is None or not os.access(found, os.R_OK):
        return None if found else program
    with Path(found).open("rb") as script:
        first = os.fsdecode(script.readline(4096))
    interpreter = first[2:].split()[:1] if first.startswith("#!") else []
    return next((path for path in interpreter if not shutil.which(path)), None)
