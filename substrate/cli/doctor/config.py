"""A config that has been read, against this machine."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from substrate.base.errors import SubstrateError
from substrate.base.finding import Finding, Level
from substrate.base.home import Home
from substrate.base.strictjson import JsonObject
from substrate.cli.doctor.store import enrolled
from substrate.client.autostart import minimal_environment
from substrate.config.load import IncludeReader
from substrate.config.model import Config
from substrate.daemon.config import parse_config, review_included
from substrate.doors.http.sockets import tls_context
from substrate.kernel.adapter import Lack, installed_adapters
from substrate.kernel.agents.roster import Roster
from substrate.policy.naming.mentions import in_settings

_NOTHING_LACKING = {
    "commands": "Every server's command is found.",
    "variables": "Every one that a provider needs is set.",
    "extras": "The config needs none that is missing.",
}
_ON_DEMAND = "Your shell has it, but a broker that a client starts will not."


def config_findings(config: Config, home: Home, *, running: bool) -> Iterator[Finding]:
    lacks = _lacks(config, home)
    described = [(lack.of, config.source.describe(lack.where, lack.problem)) for lack in lacks]
    withheld = [Finding("config", Level.BROKEN, warning) for warning in config.warnings]
    yield from [*_faults(config), *withheld] or [Finding("config", Level.OK, _summary(config))]
    for note in review_included(config, home):
        if all(note != problem for _, problem in described):
            yield Finding("config", Level.WARNING, note)
    # A running broker has an environment of its own, and reports the providers that fail in it.
    level, caveat = (
        (Level.WARNING, " This is of your shell, not the running broker.") if running else (Level.BROKEN, "")
    )
    only_on_demand = [] if running else _lacks_on_demand(config, home)
    for check, fine in _NOTHING_LACKING.items():
        found = [Finding(check, level, problem + caveat) for of, problem in described if of == check]
        found += [
            Finding(check, Level.WARNING, f"{config.source.describe(lack.where, lack.problem)} {_ON_DEMAND}")
            for lack in only_on_demand
            if lack.of == check and not any(lack.where == known.where for known in lacks)
        ]
        yield from found or [Finding(check, Level.OK, fine)]
    for adapter in installed_adapters():
        yield from adapter.findings(config, home) if issubclass(adapter, IncludeReader) else ()


def _lacks(config: Config, home: Home) -> list[Lack]:
    return [lack for adapter in installed_adapters() for lack in adapter.lacks(config, home)]


def _lacks_on_demand(config: Config, home: Home) -> list[Lack]:
    """Adapters read this process's environment, so for a moment it is that of a broker which a client starts."""
    whole = dict(os.environ)
    try:
        os.environ.clear()
        os.environ.update(minimal_environment(whole))
        return _lacks(config, home)
    finally:
        os.environ.update(whole)


def _faults(config: Config) -> Iterator[Finding]:
    for check in (tls_context, *(adapter.check for adapter in installed_adapters())):
        try:
            check(config)
        except SubstrateError as error:
            yield from (Finding("config", Level.BROKEN, line) for line in error.message.splitlines())


def _summary(config: Config) -> str:
    documents = ", and so are its protocols and workflows" if any(config.documents.values()) else ""
    return f"{config.source.path} is valid{documents}."


if TYPE_CHECKING:
    from substrate.policy.naming.feature import UnmatchedName


def name_findings(unmatched: Sequence[JsonObject], fine: str) -> Iterator[Finding]:
    for name in unmatched:
        yield Finding("names", Level.BROKEN if name["fatal"] or name["withheld"] else Level.WARNING, name["message"])
    if not unmatched:
        yield Finding("names", Level.OK, fine)


def findings_without_a_broker(config: Config, home: Home, store: str | None) -> Iterator[Finding]:
    try:
        unmatched = [name.model_dump() for name in foreseen(config, home, store)]
    except SubstrateError as error:
        yield Finding("names", Level.SKIPPED, error.message)
    else:
        yield from name_findings(unmatched, "None is known to match nothing. Tools show only when a broker runs.")


def foreseen(config: Config, home: Home, store: str | None) -> list["UnmatchedName"]:
    """Those that show without running a server or a file of functions. The home and the store are only read."""
    if not in_settings(config):
        return []
    return asyncio.run(_foreseen(config, enrolled(home, config, store)))


async def _foreseen(config: Config, roster: Roster) -> list["UnmatchedName"]:
    """Only a broker knows its built-in tools and its doors, so an empty one is asked. It listens nowhere."""
    from substrate.daemon.assembly import assemble, claim_home
    from substrate.daemon.configurator import Configurator
    from substrate.daemon.shared_config import ActiveConfig

    async with AsyncExitStack() as stack:
        home = Home(Path(stack.enter_context(TemporaryDirectory())))
        claim_home(home, stack)
        broker = await stack.enter_async_context(assemble(home, ActiveConfig(lambda: parse_config(b"", home.config))))
        return broker.features.get(Configurator).foresee(config, roster)
