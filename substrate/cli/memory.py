"""`substrate memory`."""

import sys
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

import typer

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.cli.arguments import duration, misuse, read_given
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Exact, Json, Remark, Table, View
from substrate.cli.session import Session
from substrate.client.memory import Change

app = Commands(help="Read, write and watch the values that agents share.")

_Key = Annotated[str, argument("KEY", "NAMESPACE/NAME. Keys under private/ are yours alone.")]
_VERSION = option("--version N", "The version that you read, which `get` shows.", min=1)
_SHOWN = 80


@app.command()
def get(
    session: Session,
    key: _Key,
    text: Annotated[bool, option("--text", "Print a string as it is, and not as JSON.")] = False,
) -> Answer:
    """Print a value as JSON, and its version on standard error."""
    entry = session.client.memory.get(key)
    if entry is None:
        raise SubstrateError(Reason.NOT_FOUND, f"{key} has no value. `substrate memory list` shows the keys that do.")
    if text and not session.json and not isinstance(entry.value, str):
        raise misuse(f"The value of {key} is not a string. Drop --text to get it as JSON.")
    value = strictjson.dumps(entry.value, ensure_ascii=False, indent=2) if sys.stdout.isatty() else Json(entry.value)
    expiry = f", expires {entry.expires}" if entry.expires else ""
    about = Remark(f"version {entry.version}, by {entry.author} at {entry.time}{expiry}")
    return Answer(asdict(entry), Exact(entry.value) if text else value, about)


@app.command(context_settings={"ignore_unknown_options": True})  # so that VALUE may be a negative number
def put(
    session: Session,
    key: _Key,
    value: Annotated[str, argument("VALUE", "JSON, @FILE, or - for standard input.")],
    version: Annotated[int | None, _VERSION] = None,
    ttl: Annotated[str | None, option("DURATION", "Let it expire, after 10m for instance.")] = None,
    keep_ttl: Annotated[bool, option("--keep-ttl", "Let it expire when the old value would have.")] = False,
    text: Annotated[bool, option("--text", "Store VALUE as a string, without reading it as JSON.")] = False,
) -> Answer:
    """Create a value, or with --version overwrite one."""
    arguments = {"key": key, "value": _read(value, text), "version": version, "ttl": duration(ttl, "--ttl")}
    try:
        written = session.client.call("substrate.memory_put", arguments | {"keep_ttl": keep_ttl}).value
    except SubstrateError as error:
        if error.reason == Reason.CONFLICT and version is None:
            message = f"{key} already exists. To overwrite it, read it and give --version {error.details['version']}."
            raise SubstrateError(error.reason, message, error.details) from None
        raise
    expiry = f", and expires {written['expires']}" if written["expires"] else ""
    return Answer(written, f"{key} is at version {written['version']}{expiry}.")


@app.command()
def delete(session: Session, key: _Key, version: Annotated[int, _VERSION]) -> Answer:
    """Delete a value, unless it has changed since you read it."""
    return Answer(session.ask("substrate.memory_delete", key=key, version=version), f"Deleted {key}.")


@app.command("list")
def list_keys(session: Session, prefix: Annotated[str, argument("[PREFIX]", "Such as team/.")] = "") -> Answer:
    """List the keys that you may see."""
    keys = [asdict(key) for key in session.client.memory.list(prefix.removesuffix("*"))]
    empty = "There is no such key that you may list. Make one with `substrate memory put KEY VALUE`."
    return Answer(keys, Table.of(keys, ["key", "version", "size", "author", "time", "expires"], empty))


@app.command()
def history(
    session: Session, key: _Key, limit: Annotated[int, typer.Option(min=1, help="How many changes to show.")] = 20
) -> Answer:
    """Show who changed a key, when and to what, newest first. --json adds each call's id."""
    changes = session.client.memory.history(key, limit)
    rows = ([change.version, change.time, change.kind, change.author, _cut(_value(change))] for change in changes)
    table = Table(["version", "time", "change", "author", "value"], rows, f"No change to {key} is kept.")
    return Answer([asdict(change) for change in changes], table)


@app.command()
def watch(
    session: Session,
    target: Annotated[str, argument("KEY|PREFIX", "A prefix ends in / or *, as team/ does.")],
    after: Annotated[int | None, option("N", "Begin after this version, not now.", min=0)] = None,
    most: Annotated[int | None, option("--max N", "Stop after so many changes.", min=1)] = None,
    wait: Annotated[str | None, option("DURATION", "Stop after so long without one.")] = None,
) -> None:
    """Print each change as it happens, a line each, until Ctrl-C."""
    memory, idle = session.client.memory, duration(wait, "--wait")
    is_prefix = target.endswith(("/", "*")) or "/" not in target
    key, prefix = (None, target.removesuffix("*")) if is_prefix else (target, None)
    now = memory.position(key, prefix=prefix)
    start = now if after is None else after
    session.tell(Remark(f"Watching {target} after version {start}. Ctrl-C stops."))
    for change in islice(memory.watch(key, prefix=prefix, after=start, idle=idle), most):
        session.show(Answer(asdict(change), _change_view(change), line=True))


def _change_view(change: Change) -> View:
    if change.kind == "missed":
        return Remark(f"warning: Some changes after version {change.version} are no longer kept.")
    author = f" by {change.author}" if change.author else ""
    return f"{change.version} {change.kind} {change.key}{author} {_value(change)}".rstrip()


def _read(given: str, as_text: bool) -> Any:
    source, text = read_given(given, exact=as_text)
    try:
        return text if as_text else strictjson.parse(text.encode(), max_depth=strictjson.DEEPEST)
    except ValueError as error:
        raise misuse(f"{source} is not JSON: {error}. Add --text to store it as a string.") from None


def _value(change: Change) -> str:
    return strictjson.dumps(change.value, ensure_ascii=False) if change.kind == "put" else ""


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN else text[: _SHOWN - 3] + "..."
