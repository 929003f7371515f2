"""What the commands that add a provider, a protocol or a workflow share: check it, edit the config, and reload."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import misuse
from substrate.cli.output import Answer, plural, show
from substrate.cli.session import Session
from substrate.config.documents import files_at
from substrate.config.types import one_or_many
from substrate.daemon.config import config_path, edit_config


def change_config(session: Session, command: str, change: Callable[[Path], Callable[[], object]]) -> tuple[Path, bool]:
    """`change` edits the file, and returns what undoes that. Returns the file, and whether a broker has loaded it."""
    if session.url:
        advice = f"`{command}` edits the broker's config file. Run it on the broker's machine, without --url."
        raise misuse(advice)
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


def add_provider(session: Session, section: str, name: str, entry: JsonObject, *, replace: bool) -> Answer:
    """Put the entry under `section`, without its keys that are None, and say how the provider started."""
    entry = {key: value for key, value in entry.items() if value is not None}

    def put(path: Path) -> Callable[[], object]:
        previous = _put(path, section, name, entry, replace=replace)
        return lambda: _put(path, section, name, previous, replace=True)

    path, running = change_config(session, "wrap", put)
    provider = {"name": fit_name(name), "state": "configured"}
    if running:
        providers = session.ask("admin.status", wait=True)["providers"]
        provider = next(one for one in providers if one["name"] == provider["name"])
    failed = provider["state"] == "failed" and not _wants_login(provider)
    return Answer(provider, _added(path, provider), failed=failed)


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


def _wants_login(provider: JsonObject) -> bool:
    return f"`substrate login {provider['name']}" in (provider.get("cause") or "")


def _added(path: Path, provider: JsonObject) -> Iterator[str]:
    name, state = provider["name"], provider["state"]
    added = f"Added {name} to {path}"
    if state == "configured":
        yield f"{added}. No broker is running: start one with `substrate start`."
    elif state == "ready":
        yield f"{added}. It is ready, with {plural(provider['tools'], 'tool')}."
        yield f"Let an agent use it with: substrate agent allow AGENT '{name}.*'"
    elif state == "starting":
        yield f"{added}. It is still starting: follow it with `substrate status`."
    elif state == "disabled":
        yield f"{added}. It was disabled earlier: run `substrate provider enable {name}`."
    elif _wants_login(provider):
        yield f"{added}. {provider['cause']}"
    else:
        yield f"{added}, but it did not start. {provider['cause']}"
        yield from (f"  | {line}" for line in provider["stderr"])
        yield "To correct it, run this command again with --replace."


def files_in(path: Path) -> list[Path]:
    if not (found := [*files_at(path)]):
        raise SubstrateError(Reason.BAD_FILE, f"The folder {path} holds no .yaml, .yml or .json file.")
    return found


def check_each(
    paths: Iterable[Path], check: Callable[[Path], JsonObject], verdict: Callable[[JsonObject], str], *, as_json: bool
) -> list[JsonObject]:
    """People are told each file's verdict here, since a fault in one does not keep the others from being checked."""
    checked: list[JsonObject] = []
    faults: list[SubstrateError] = []
    for path in paths:
        try:
            checked.append(check(path))
        except SubstrateError as fault:
            faults.append(fault)
    if not as_json:
        show(f"{one['file']}: {verdict(one)}" for one in checked)
    if faults:
        raise SubstrateError(faults[0].reason, "\n".join(fault.message for fault in faults))
    return checked


def add_document(session: Session, kind: str, file: Path, summary: JsonObject, more: str) -> Answer:
    """Name a checked file under the config's key for its kind, reload, and say so."""
    config, running = change_config(session, f"{kind} add", lambda path: _name_file(path, f"{kind}s", file))
    return Answer(
        summary | {"config": str(config), "loaded": running},
        f"Added {summary['name']} to {config}. {more}",
        None if running else "No broker is running: start one with `substrate start`.",
    )


def _name_file(config: Path, key: str, file: Path) -> Callable[[], None]:
    """Returns what undoes it. A file that the config reads already, perhaps with its folder, is not named twice."""
    with edit_config(config) as document:
        before = deepcopy(document.get(key))
        entries = one_or_many(document.get(key)) or []
        read = (one.resolve() for entry in entries for one in files_at(config.parent / Path(str(entry)).expanduser()))
        if file.resolve() not in read:
            near = file.is_relative_to(config.parent) and not file.relative_to(config.parent).parts[0].startswith("~")
            entries.append(str(file.relative_to(config.parent) if near else file))  # in place, to keep its comments
            document[key] = entries

    def undo() -> None:
        with edit_config(config) as document:
            document[key] = before
            if before is None:
                del document[key]

    return undo
