"""Where `audit verify` finds a ledger. Each place is read twice: for the broker's keys, and then for the entries."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from substrate.base.errors import Reason, SubstrateError
from substrate.cli.session import Session
from substrate.cli.store import store_of
from substrate.kernel.ledger import exportfile, remote
from substrate.kernel.ledger.verifier import Report, Verifier
from substrate.model.lineage import Lineage

if TYPE_CHECKING:
    from substrate.store import Reader

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class InFile:
    path: Path
    name: str

    def lineage(self, did: str) -> Lineage:
        return Lineage.of(did, exportfile.handovers_in(exportfile.file_lines(self.path)))

    def verify(self, verifier: Verifier) -> Report:
        return _verify_export(exportfile.file_lines(self.path), self.name, verifier)


@dataclass(frozen=True, slots=True)
class AtBroker:
    session: Session

    def lineage(self, did: str) -> Lineage:
        return Lineage.of(did, self.session.client.handovers())

    def verify(self, verifier: Verifier) -> Report:
        lines = remote.Export(self.session.ask)
        return replace(_verify_export(lines, "The broker's answer", verifier), unsealed=lines.unsealed)


@dataclass(frozen=True, slots=True)
class InStore:
    """Its imports are late, because no other command of the client loads a database driver."""

    url: str

    def lineage(self, did: str) -> Lineage:
        from substrate.kernel.ledger.inspection import lineage_in

        return asyncio.run(self._visit(lambda store: lineage_in(store, did)))

    def verify(self, verifier: Verifier) -> Report:
        from substrate.kernel.ledger.inspection import verify_store

        return asyncio.run(self._visit(lambda store: verify_store(store, verifier)))

    async def _visit(self, work: Callable[["Reader"], Awaitable[T]]) -> T:
        from substrate.store import visiting
        from substrate.store.migrate import applied_scripts
        from substrate.store.transfer import require_written

        async with visiting(self.url, read_only=True) as store:
            await require_written(store)
            await applied_scripts(store, store.url)  # or a newer version's tables might be taken for tampering
            return await work(store)


@contextmanager
def open_ledger(session: Session, file: Path | None, store: str | None) -> Iterator[InFile | AtBroker | InStore]:
    if file:
        with exportfile.rereadable(file) as path:
            yield InFile(path, str(file))
    elif session.url:
        yield AtBroker(session)
    elif store or session.home.announcement() or session.home.broker_key.exists():
        yield InStore(store_of(session.home, store))
    else:
        raise no_broker(session, "an export file")


def no_broker(session: Session, alternative: str) -> SubstrateError:
    return SubstrateError(
        Reason.BAD_USAGE, f"No broker has run in {session.home.path}. Give --home, --url, or {alternative}."
    )


def _verify_export(lines: Iterable[str], source: str, verifier: Verifier) -> Report:
    for reading in exportfile.readings(lines, source):
        verifier.read(reading)
    return verifier.finish()
