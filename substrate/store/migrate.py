"""Brings each feature's tables up to date."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.installed import installed
from substrate.store.base import Reader, Store, Transaction
from substrate.version import __version__

HISTORY = """
CREATE TABLE IF NOT EXISTS migrations (
    feature    TEXT NOT NULL,
    number     INTEGER NOT NULL,
    written_by TEXT NOT NULL,
    applied_ms BIGINT NOT NULL,
    PRIMARY KEY (feature, number)
)
"""
_APPLIED = "SELECT feature, number, written_by FROM migrations ORDER BY applied_ms"
_STORED_AS = {"scheduler": "commissions"}
"""Folders that were renamed after a release had stored their migrations."""

_Scripts = dict[tuple[str, int], str]


async def migrate(store: Store, features: Iterable[str]) -> None:
    """Apply the missing `migrations/NNNN_*.sql` of each package in `features`: all of them, or none."""
    known = _scripts_of(features)

    async def apply(tx: Transaction) -> None:
        await tx.lock("migrations")
        await tx.execute_script(HISTORY)
        applied = await _applied(tx, known, store.url)
        ((time,),) = await tx.fetch("SELECT COALESCE(MAX(applied_ms), 0) FROM migrations")
        for (feature, number), sql in known.items():
            if (feature, number) not in applied:
                await tx.execute_script(sql)
                time = max(time + 1, now_ms())  # each its own, so that they can be replayed in order
                await tx.execute("INSERT INTO migrations VALUES ($1, $2, $3, $4)", feature, number, __version__, time)

    await store.write(apply)


async def applied_scripts(db: Reader, url: str) -> list[str]:
    """The scripts that made a store's tables, in their order. A store from a newer version is refused."""
    known = _scripts_of([*_own_folders(), *adapters_tables()])
    return [known[migration] for migration in await _applied(db, known, url)]


def adapters_tables() -> list[str]:
    """The packages outside the core that have migrations."""
    return sorted({entry.load().tables for entry in installed("adapters")} - {None})


def _own_folders() -> dict[str, str]:
    """The packages that have migrations, by the name under which those are stored."""
    top = Path(__file__).parents[1]
    folders = [*top.glob("*/migrations"), *top.glob("*/*/migrations")]
    packages = (one.parent.relative_to(top.parent).parts for one in folders)
    return {f"substrate.{_STORED_AS.get(parts[-1], parts[-1])}": ".".join(parts) for parts in packages}


def _scripts_of(features: Iterable[str]) -> _Scripts:
    paths = {feature: _own_folders().get(feature, feature).split(".") for feature in features}
    folders = {feature: files(top).joinpath(*rest, "migrations") for feature, (top, *rest) in paths.items()}
    return {
        (feature, int(script.name[:4])): script.read_text()
        for feature, folder in folders.items()
        if folder.is_dir()
        for script in sorted(folder.iterdir(), key=lambda script: script.name)
        if script.name.endswith(".sql")
    }


async def _applied(db: Reader, known: _Scripts, url: str) -> list[tuple[str, int]]:
    rows = await db.fetch(_APPLIED)
    for feature, number, version in reversed(rows):
        if not feature.startswith("substrate") and (feature, 1) not in known:
            advice = f"{url} has tables of the adapter {feature}, which is not installed. Install it again."
            raise SubstrateError(Reason.CANNOT_START, advice)
        if (feature, number) not in known:
            raise SubstrateError(
                Reason.CANNOT_START,
                f"{url} was written by Substrate {version} ({feature}, format {number}), "
                f"which is newer than this one, {__version__}. Upgrade, or restore a backup.",
            )
    return [(feature, number) for feature, number, _ in rows]
