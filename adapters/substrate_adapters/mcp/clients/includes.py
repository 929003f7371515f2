"""Serving clients' files as they are: `include` in the config, and `substrate serve FILE`."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from substrate.adapter import Config, Home, ProviderPlan, SubstrateError
from substrate.base.finding import Finding
from substrate.base.names import fit_name, suggestion
from substrate.config.load import IncludeReader
from substrate.config.model import Include, Included
from substrate.config.source import KeyPath
from substrate_adapters.mcp.clients import places
from substrate_adapters.mcp.clients.client_file import ClientFile, ClientServer, parse, read_client_file
from substrate_adapters.mcp.clients.pointers import ThisBroker
from substrate_adapters.mcp.servers.entry import SECTION, Entry
from substrate_adapters.mcp.servers.server import Unusable, resolve

log = logging.getLogger("substrate.config")

_YAML = (".yaml", ".yml")
_MCP_CONFIG = "mcp_config.json"


@dataclass(frozen=True, slots=True)
class Borrowed:
    """A server that the broker takes from an included file."""

    server: ClientServer
    path: Path
    where: KeyPath
    entry: Entry | Unusable
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class LeftOut:
    rival: str | None
    """The name, as its own file spells it, of what came first."""
    note: str


class ClientFileReader(IncludeReader):
    @classmethod
    def claims(cls, include: Include, text: str, own_keys: set[str]) -> bool:
        if include.path.suffix.lower() in ("", *_YAML):
            return False
        if places.by_path(include.path) or include.path.suffix.lower() == ".toml" or include.path.name == _MCP_CONFIG:
            return True
        try:
            document = parse(text, include.path)
        except SubstrateError:
            return False
        # A slip in a config of our own must stay an error, and not pass for a client's setting.
        others = document.data.keys() - {SECTION}
        if any(suggestion(key, own_keys - {SECTION}) for key in others) or _has_our_settings(document.at((SECTION,))):
            return bool(places.by_root(document.data)) and not others & own_keys
        return bool(places.detect(document) or (others and SECTION in document.data))

    @classmethod
    def read(cls, include: Include, text: str) -> Included | None:
        if include.path.suffix.lower() in _YAML and not include.client:
            return None
        file = read_client_file(include, text)
        return Included(file.source, file.dialect.title, file)

    @classmethod
    def review(cls, config: Config, home: Home) -> list[str]:
        borrowed, left_out = borrow(config, home)
        notes = [one.note for one in left_out]
        for one in borrowed:
            notes += [config.source.describe(one.where, warning) for warning in one.warnings]
            if one.server.fault and not one.server.disabled:
                notes.append(f"{one.server.fault} The server will not start.")
            elif isinstance(one.entry, Entry) and not one.entry.disabled:
                server = resolve(one.entry, config.folder, os.environ)
                notes += [config.source.describe(one.where, server.cause)] if isinstance(server, Unusable) else []
        return notes

    @classmethod
    def findings(cls, config: Config, home: Home) -> Iterator[Finding]:
        from substrate_adapters.mcp.clients.importer.checkup import import_findings  # a broker has no use for it

        return import_findings(config, home)


def borrow(config: Config, home: Home) -> tuple[list[Borrowed], list[LeftOut]]:
    """The included servers to serve, and a note on each that is left out. Of two with one name, the first wins."""
    broker = ThisBroker.of(config, home)
    taken = {fit_name(name).lower(): (name, config.source.path) for name in _own_names(config)}
    borrowed, left_out = [], []
    for index, file in _client_files(config):
        left_out += [] if file.servers else [LeftOut(None, file.emptiness())]
        for server in file.servers:
            name = fit_name(server.name).lower()
            if broker.is_target_of(server.entry):
                continue
            if name in taken:
                rival, path = taken[name]
                cause = f"left out, because {rival} in {path} comes first. Rename one to have both."
                left_out.append(LeftOut(rival, file.source.describe(server.where, cause)))
                continue
            taken[name] = server.name, file.source.path
            entry = Unusable(server.fault) if server.fault else Entry.model_validate(server.entry)
            warnings = [note if where == server.where else f"`{where[-1]}`: {note}" for where, note in server.notes]
            borrowed.append(
                Borrowed(server, file.source.path, ("include", index, *server.where), entry, tuple(warnings))
            )
    return borrowed, left_out


def with_notes(plans: list[ProviderPlan], left_out: list[LeftOut]) -> list[ProviderPlan]:
    """A reload reports warnings by provider, so each note goes with its rival. Any other is only logged."""
    for one in left_out:
        if all(plan.name != one.rival for plan in plans):
            log.warning("%s", one.note)
    notes = {
        plan.name: [f"its name is also at {one.note}" for one in left_out if one.rival == plan.name] for plan in plans
    }
    return [replace(plan, warnings=(*plan.warnings, *notes[plan.name])) for plan in plans]


def _own_names(config: Config) -> Iterator[str]:
    """Agents and providers share one namespace."""
    yield from ("operator", *config.settings.agents)
    for section in config.sections.values():
        yield from section if isinstance(section, dict) else ()


def _client_files(config: Config) -> Iterator[tuple[int, ClientFile]]:
    return ((index, one.content) for index, one in enumerate(config.included) if isinstance(one.content, ClientFile))


def _has_our_settings(servers: object) -> bool:
    ours = {"isolation", "launcher", "user", "protocol", "idle"} | {key for key in Entry.model_fields if "_" in key}
    entries = servers.values() if isinstance(servers, dict) else ()
    return any(ours & entry.keys() for entry in entries if isinstance(entry, dict))
