"""The copies of a client's servers in the broker's config: comparing them, and changing them key by key."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from substrate.adapter import JsonObject
from substrate.daemon.config import edit_config
from substrate_adapters.mcp.servers.entry import SECTION, Entry

Changes: TypeAlias = Mapping[str, JsonObject | None]
"""By server, the keys to set. None removes a key, or the whole server."""

_FILTERS = ("include_tools", "exclude_tools")


def same_server(copy: Entry, wanted: JsonObject) -> bool:
    """Whichever agents each was imported for."""
    return copy == Entry.model_validate(wanted).model_copy(update={"imported_for": copy.imported_for})


def renewed(old: JsonObject, new: JsonObject) -> JsonObject:
    """Other agents may have come to rely on the filters that 0.1.0 copied."""
    return new | {key: old[key] for key in _FILTERS if key in old}


def changes_between(old: JsonObject, new: JsonObject, copy: Entry) -> JsonObject:
    """What brings the copy of `old` up to `new`. A key that was edited in the copy is left alone."""
    was, will_be = Entry.model_validate(old), Entry.model_validate(new)
    keys = [key for key in {**old, **new} if key != "imported_for"]
    return {key: new.get(key) for key in keys if getattr(copy, key) == getattr(was, key) != getattr(will_be, key)}


def is_run_otherwise(copy: Entry) -> bool:
    """Whether the operator has chosen how it runs, which a client's session must not undo."""
    chosen = copy.isolation != "per-session" and "isolation" in copy.model_fields_set
    return bool(chosen or copy.user or copy.launcher or copy.disabled)


def change(config: Path, changes: Changes) -> dict[str, JsonObject | None]:
    """Returns what would reverse that."""
    reverse: dict[str, JsonObject | None] = {}
    if not changes:
        return reverse
    with edit_config(config) as document:
        if document.get(SECTION) is None:
            document[SECTION] = {}
        servers = document[SECTION]
        for name, keys in changes.items():
            if keys is None:
                reverse[name] = servers.pop(name, None)
                continue
            reverse[name] = {key: servers[name].get(key) for key in keys} if name in servers else None
            entry = servers.setdefault(name, {})
            for key, value in keys.items():
                if value is None:
                    entry.pop(key, None)
                else:
                    entry[key] = value
    return reverse
