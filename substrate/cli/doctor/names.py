"""The names in a config that match nothing."""

import asyncio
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
from substrate.config.model import Config
from substrate.daemon.config import parse_config
from substrate.kernel.agents.roster import Roster
from substrate.policy.naming.mentions import in_settings

if TYPE_CHECKING:
    from substrate.policy.naming.watch import UnmatchedName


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
    from substrate.daemon.configurator import ActiveConfig, Configurator

    async with AsyncExitStack() as stack:
        home = Home(Path(stack.enter_context(TemporaryDirectory())))
        claim_home(home, stack)
        broker = await stack.enter_async_context(assemble(home, ActiveConfig(lambda: parse_config(b"", home.config))))
        return broker.features.get(Configurator).foresee(config, roster)
