"""What the commands for protocols and for workflows share: checking files, and adding one to the config."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.output import print_json, say
from substrate.cli.session import Session
from substrate.config.documents import files_at
from substrate.config.types import one_or_many


def files_in(path: Path) -> list[Path]:
    if not (found := [*files_at(path)]):
        raise SubstrateError(Reason.BAD_FILE, f"The folder {path} holds no .yaml, .yml or .json file.")
    return found


def check_each(
    paths: Iterable[Path], check: Callable[[Path], JsonObject], verdict: Callable[[JsonObject], str], *, as_json: bool
) -> None:
    """A fault in one file does not keep the others from being checked."""
    checked: list[JsonObject] = []
    faults: list[SubstrateError] = []
    for path in paths:
        try:
            checked.append(check(path))
        except SubstrateError as fault:
            faults.append(fault)
    if not as_json:
        for one in checked:
            say(f"{one['file']}: {verdict(one)}")
    if faults:
        raise SubstrateError(faults[0].reason, "\n".join(fault.message for fault in faults))
    if as_json:
        print_json(checked)


def add_document(session: Session, kind: str, file: Path, summary: JsonObject, more: str) -> None:
    """Name a checked file under the config's key for its kind, reload, and say so."""
    from substrate.cli.wrapping import change_config

    config, running = change_config(session, f"{kind} add", lambda path: _put(path, f"{kind}s", file))
    if session.json:
        return print_json(summary | {"config": str(config), "loaded": running})
    say(f"Added {summary['name']} to {config}. {more}")
    return None if running else say("No broker is running: start one with `substrate start`.")


def _put(config: Path, key: str, file: Path) -> Callable[[], None]:
    """Returns what undoes it. A file that the config reads already, perhaps with its folder, is not named twice."""
    from substrate.daemon.config import edit_config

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
