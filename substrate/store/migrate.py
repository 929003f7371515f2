"""Brings each feature's tables up to date."""

from collections.abc import Iterable
from importlib.resources import files

from substrate.clock import now_ms
from substrate.errors import Reason, SubstrateError
from substrate.store.base import Store, Transaction
from substrate.version import __version__

_HISTORY = """
CREATE TABLE IF NOT EXISTS migrations (
    feature    TEXT NOT NULL,
    number     INTEGER NOT NULL,
    written_by TEXT NOT NULL,
    applied_ms BIGINT NOT NULL,
    PRIMARY KEY (feature, number)
)
"""


async def migrate(store: Store, features: Iterable[str]) -> None:
    """Apply the missing `migrations/NNNN_*.sql` of each package in `features`: all of them, or none."""
    known = {
        (feature, int(script.name[:4])): script.read_text()
        for feature in features
        for script in sorted((files(feature) / "migrations").iterdir(), key=lambda script: script.name)
        if script.name.endswith(".sql")
    }

    async def apply(tx: Transaction) -> None:
        await tx.lock("migrations")
        await tx.execute_script(_HISTORY)
        rows = await tx.fetch("SELECT feature, number, written_by FROM migrations")
        applied = {(feature, number): version for feature, number, version in rows}
        if newer := sorted(applied.keys() - known.keys()):
            raise SubstrateError(
                Reason.CANNOT_START,
                f"{store.url} was written by Substrate {applied[newer[-1]]} ({newer[-1][0]}, format {newer[-1][1]}), "
                f"which is newer than this one, {__version__}. Upgrade, or restore a backup.",
            )
        for (feature, number), sql in known.items():
            if (feature, number) not in applied:
                await tx.execute_script(sql)
                await tx.execute(
                    "INSERT INTO migrations VALUES ($1, $2, $3, $4)", feature, number, __version__, now_ms()
                )

    await store.write(apply)
