"""What the commands that wrap something share: add its entry to the config, reload, and say how it started."""

from collections.abc import Callable, Iterable
from pathlib import Path

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.base.strictjson import JsonObject
from substrate.cli.output import print_json, say
from substrate.cli.session import Session
from substrate.daemon.config import config_path, edit_config


def change_config(session: Session, command: str, change: Callable[[Path], Callable[[], object]]) -> tuple[Path, bool]:
    """`change` edits the file, and returns what undoes that. Returns the file, and whether a broker has loaded it."""
    if session.url:
        advice = f"`{command}` edits the broker's config file. Run it on the broker's machine, without --url."
        raise SubstrateError(Reason.BAD_USAGE, advice)
    running = session.is_running()
    path = config_path(session.home, running=running)
    undo = change(path)
    try:
        if running:
            session.ask("admin.reload")
    except SubstrateError as refusal:
        # Left in place, an entry that the broker rejects would also stop its next start.
        if refusal.reason in (Reason.BAD_CONFIG, Reason.NOT_ALLOWED):
            undo()
        raise
    return path, running


def add_provider(session: Session, section: str, name: str, entry: JsonObject, *, replace: bool) -> None:
    def put(path: Path) -> Callable[[], object]:
        previous = _put(path, section, name, entry, replace=replace)
        return lambda: _put(path, section, name, previous, replace=True)

    path, running = change_config(session, "wrap", put)
    if not running:
        _report(session, path, {"name": fit_name(name), "state": "configured"})
        return
    providers = session.ask("admin.status", wait=True)["providers"]
    _report(session, path, next(provider for provider in providers if provider["name"] == fit_name(name)))


def pairs(given: Iterable[str], separator: str, form: str) -> dict[str, str]:
    split = [text.partition(separator) for text in given]
    if not all(name.strip() and found for name, found, _ in split):
        raise SubstrateError(Reason.BAD_USAGE, f"Write it like {form}.")
    return {name.strip(): value.strip() if separator == ":" else value for name, _, value in split}


def _put(path: Path, section: str, name: str, entry: JsonObject | None, *, replace: bool) -> JsonObject | None:
    """Set or remove the entry, and return the one that was there."""
    with edit_config(path) as document:
        if document.get(section) is None:
            document[section] = {}
        entries = document[section]
        previous: JsonObject | None = entries.get(name)
        if name in entries and not replace:
            raise SubstrateError(Reason.ALREADY_EXISTS, f"{path} already has {name} under `{section}`. Add --replace.")
        if entry is None:
            del entries[name]
        else:
            entries[name] = entry
    return previous


def _report(session: Session, path: Path, provider: JsonObject) -> None:
    name, state = provider["name"], provider["state"]
    wants_login = f"`substrate login {name}" in (provider.get("cause") or "")
    if session.json:
        print_json(provider)
    elif state == "configured":
        say(f"Added {name} to {path}. No broker is running: start one with `substrate start`.")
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
