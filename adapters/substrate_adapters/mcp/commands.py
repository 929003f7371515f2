"""`substrate wrap`: put a server behind the broker without opening an editor."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from substrate.adapter import (
    JsonObject,
    Reason,
    Session,
    SubstrateError,
    edit_config,
    fit_name,
    print_json,
    say,
    with_session,
)
from substrate_adapters.mcp.bridge.command import stdio
from substrate_adapters.mcp.clients.connect import connect
from substrate_adapters.mcp.clients.moving.command import import_file
from substrate_adapters.mcp.clients.moving.site import config_path, is_running
from substrate_adapters.mcp.oauth.commands import login, logout
from substrate_adapters.mcp.servers.entry import SECTION

app = typer.Typer()
app.command("import")(import_file)
app.command()(connect)
app.command()(login)
app.command()(logout)
app.command()(stdio)


@app.command()
@with_session
def wrap(
    session: Session,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its tools will be called NAME.TOOL.")],
    target: Annotated[list[str], typer.Argument(metavar="(-- COMMAND... | URL)", help="How to reach the server.")],
    env: Annotated[
        list[str] | None, typer.Option("--env", metavar="K=V", help="A variable for the command. V may be '${NAME}'.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", metavar="'K: V'", help="A header for the URL. V may be '${NAME}'.")
    ] = None,
    shared: Annotated[bool, typer.Option("--shared", help="One process or session for all agents.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a server of the same name.")] = False,
) -> None:
    """Add an MCP server to the config, and start it."""
    if session.url:
        raise _misuse("`wrap` edits the broker's config file. Run it on the broker's machine, without --url.")
    entry = _entry(target, env or [], header or []) | ({"isolation": "shared"} if shared else {})
    running = is_running(session)
    path = config_path(session.home, running=running)
    previous = _put(path, name, entry, replace=replace)
    if not running:
        _report(session, path, {"name": fit_name(name), "state": "configured"})
        return
    try:
        session.ask("admin.reload")
    except SubstrateError as refusal:
        # Left in place, an entry that the broker rejects would also stop its next start.
        if refusal.reason in (Reason.BAD_CONFIG, Reason.NOT_ALLOWED):
            _put(path, name, previous, replace=True)
        raise
    providers = session.ask("admin.status", wait=True)["providers"]
    _report(session, path, next(provider for provider in providers if provider["name"] == fit_name(name)))


def _entry(target: list[str], env: list[str], headers: list[str]) -> JsonObject:
    first, *args = target
    if first.lower().startswith(("http://", "https://")):
        if args or env:
            raise _misuse("A URL takes neither arguments nor --env. Credentials go in --header.")
        entry: JsonObject = {"url": first, "headers": _pairs(headers, ":", "--header 'Name: value'")}
    else:
        if headers:
            raise _misuse("--header is for a URL. Give a command its credentials with --env.")
        entry = {
            "command": str(Path(first).absolute()) if "/" in first and first[0] not in "~$" else first,
            "args": args,
            "env": _pairs(env, "=", "--env NAME=value"),
            # There is no telling which words are paths, so the command runs where they were typed.
            "cwd": str(Path.cwd()) if args or env else None,
        }
    return {key: value for key, value in entry.items() if value}


def _pairs(given: Iterable[str], separator: str, form: str) -> dict[str, str]:
    pairs = [text.partition(separator) for text in given]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise _misuse(f"Write it like {form}.")
    return {name.strip(): value.strip() if separator == ":" else value for name, _, value in pairs}


def _put(path: Path, name: str, entry: JsonObject | None, *, replace: bool) -> JsonObject | None:
    """Set or remove the entry, and return the one that was there."""
    with edit_config(path) as document:
        if document.get(SECTION) is None:
            document[SECTION] = {}
        servers = document[SECTION]
        previous: JsonObject | None = servers.get(name)
        if name in servers and not replace:
            raise SubstrateError(Reason.ALREADY_EXISTS, f"{path} already has a server {name}. Add --replace.")
        if entry is None:
            del servers[name]
        else:
            servers[name] = entry
    return previous


def _report(session: Session, path: Path, provider: JsonObject) -> None:
    name, state = provider["name"], provider["state"]
    wants_login = f"`substrate login {name}" in (provider.get("cause") or "")
    if session.json:
        print_json(provider)
    elif state == "configured":
        say(f"Added {name} to {path}. No broker is running: start one with `substrate serve {path}`.")
    elif state == "ready":
        count = provider["tools"]
        say(f"Added {name} to {path}. It is ready, with {count} tool{'' if count == 1 else 's'}.")
        say(f"Let an agent use it with: substrate agent allow AGENT '{name}.*'")
    elif state == "starting":
        say(f"Added {name} to {path}. It is still starting: follow it with `substrate status`.")
    elif state == "disabled":
        say(f"Added {name} to {path}. It was disabled earlier: run `substrate provider enable {name}`.")
    elif wants_login:
        say(f"Added {name} to {path}. {provider['cause']}")
    else:
        say(f"Added {name} to {path}, but it did not start. {provider['cause']}")
        for line in provider["stderr"]:
            say(f"  | {line}")
        say("To correct it, run this command again with --replace.")
    if state == "failed" and not wants_login:
        raise typer.Exit(1)


def _misuse(message: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_USAGE, message)
