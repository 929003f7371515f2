"""`substrate protocol`. All of it works without a broker."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.printable import remark
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.cli.arguments import misuse
from substrate.cli.edits import add_document, check_each, files_in
from substrate.cli.options import Commands, JsonOption, argument
from substrate.cli.output import Answer, Table, View, plural
from substrate.cli.session import Session
from substrate.config.documents import read_source
from substrate.config.validation import published_schema
from substrate.features.conversations.checker import (
    from_library,
    library_file,
    library_names,
    parse_protocol,
    read_protocol,
)
from substrate.features.conversations.diagram import mermaid_of
from substrate.features.conversations.graph import bounds_of
from substrate.features.conversations.protocol import Protocol

app = Commands(help="Check, draw and add the protocols that conversations follow.")


@app.command()
def check(
    files: Annotated[list[str], argument("FILE...", "Files, folders, or names in the library.")],
    json: JsonOption = False,
) -> Answer:
    """Prove that every conversation under a protocol ends, and say how soon, or show the path that does not."""
    paths = (path for given in files for path in files_in(_path(given)))
    return Answer(check_each(paths, _summary, _promise, as_json=json))


@app.command()
def draw(file: Annotated[str, argument("FILE|NAME", "A file, or a name in the library.")]) -> View:
    """Print a protocol as a Mermaid state diagram."""
    return mermaid_of(parse_protocol(read_protocol(read_source(_path(file))).content))


@app.command("list")
def list_protocols(session: Session) -> Answer:
    """List the protocols that the broker offers, or the library's if none is running."""
    protocols = _offered(session)
    columns = ["protocol", "roles", "moves", "time", "description"]
    return Answer(protocols, Table(columns, map(_row, protocols), "There are no protocols."))


@app.command()
def show(name: Annotated[str, typer.Argument(help="A name in the library.")]) -> View:
    """Print one of the library's protocols, to copy and adapt."""
    if name not in library_names():
        raise misuse(f"The library has no protocol {name!r}.{_hint(name)}")
    return library_file(name).read_text(encoding="utf-8").rstrip()


@app.command()
def add(session: Session, file: Annotated[Path, typer.Argument(help="It stays where it is.")]) -> Answer:
    """Check a protocol, add its file to the config's `protocols`, and reload."""
    added = _summary(file.absolute())
    return add_document(session, "protocol", file.absolute(), added, _promise(added))


@app.command()
def schema() -> View:
    """Print the JSON Schema of a protocol's file, for editors."""
    return json.dumps(published_schema(Protocol), indent=2)


def _path(given: str) -> Path:
    """A file wins over the library's protocol of that name, and that over a folder."""
    path = Path(given)
    if given in library_names() and not path.is_file():
        return library_file(given)
    if given.isidentifier() and not os.path.lexists(path):
        raise SubstrateError(Reason.BAD_FILE, f"{given} is neither a file nor in the library.{_hint(given)}")
    return path


def _hint(name: str) -> str:
    return suggestion(name, library_names()) or f" It has: {', '.join(library_names())}."


def _summary(path: Path) -> JsonObject:
    document = read_protocol(read_source(path))
    bounds = bounds_of(parse_protocol(document.content))
    names = {"file": str(path), "name": document.name, "version": document.version}
    return names | {"most_moves": bounds.moves, "most_seconds": bounds.seconds}


def _promise(summary: JsonObject) -> str:
    moves, time = plural(summary["most_moves"], "move"), format_duration(summary["most_seconds"])
    return f"Every conversation under {summary['name']} ends within {moves} and {time}."


def _row(one: JsonObject) -> list[object]:
    roles = ", ".join(f"{role} {seats}" for role, seats in one["roles"].items())
    return [one["name"], roles, one["most_moves"], format_duration(one["most_seconds"]), one["description"]]


def _offered(session: Session) -> list[JsonObject]:
    with session.if_running():
        return list(session.ask("substrate.protocol_list")["protocols"])
    from substrate.features.conversations.tools import view_of

    remark("No broker is running, so these are only the library's.")
    return [view_of(one, parse_protocol(one.content)).model_dump() for one in map(from_library, library_names())]
