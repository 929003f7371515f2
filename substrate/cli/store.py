"""`substrate store`. Modules with a database driver are imported late, so that other commands never load one."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home, read_key
from substrate.base.lockfile import exclusive
from substrate.cli.arguments import misuse
from substrate.cli.options import STORE_VARIABLE, Commands, HomeOption, JsonOption, StoreOption, argument, option
from substrate.cli.output import Answer, Remark, Table, View
from substrate.cli.session import Session

app = Commands(help="Prune, back up, restore and move the store.")


@app.command()
def prune(session: Session) -> Answer:
    """Prune now what the config's `retention` no longer keeps. The broker also does it by itself."""
    done = session.ask("admin.store_prune")
    faults = [Remark(f"error: Could not prune all {fault}") for fault in done["faults"]]
    return Answer(done, Table(["what", "pruned"], done["pruned"].items()), faults, failed=bool(faults))


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to make, which must not exist.")],
    store: StoreOption = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> Answer:
    """Save the store as it is at one moment, in one file. The broker may be running."""
    from substrate.store import visiting
    from substrate.store.backup import back_up

    async def take(url: str) -> str:
        async with visiting(url, read_only=True) as source:
            await back_up(source, file.expanduser().absolute())
            return source.url

    place = Home.find(home)
    source = asyncio.run(take(store_of(place, store)))
    return Answer(
        {"store": source, "file": str(file), "bytes": file.expanduser().stat().st_size},
        f"Saved {source} in {file}.",
        Remark(f"It holds no key, and is of no use without {place.broker_key}. Keep a copy of keys/ too."),
    )


@app.command()
def restore(
    file: Annotated[Path | None, typer.Argument(help="A file that `store backup` made.")] = None,
    in_place: Annotated[bool, option("--in-place", "The store is there already, restored by other means.")] = False,
    store: StoreOption = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> Answer:
    """Fill an empty store, of either kind, from a backup. The home must have the broker's keys/."""
    place = Home.find(home)
    if in_place == (file is not None):
        raise misuse("Give either a file that `substrate store backup` made, or --in-place.")
    advice = Remark(
        "All that came after the backup is forgotten, so the broker will serve only the operator. Start it, "
        "revoke again whatever has been revoked since, and then run `substrate store reopen`."
    )
    if file is None:
        with _stopped(place):
            url = asyncio.run(_mark(store_of(place, store)))
        return Answer({"store": url}, f"{url} is marked as restored.", advice)
    if not file.expanduser().is_file():
        raise SubstrateError(Reason.BAD_FILE, f"There is no file {file}. Give one that `substrate store backup` made.")
    return _move(place, f"sqlite:{file}", store_of(place, store), advice, restoring=True)


@app.command()
def reopen(session: Session) -> Answer:
    """After a restore, say that the revocations made since the backup are redone. Every agent is served again."""
    done = session.ask("admin.store_reopen")
    if not done["changed"]:
        return Answer(done, "The broker is open to every agent already.")
    advice = Remark(
        "What the backup had waiting may have happened since. See `substrate audit log --state unknown`, "
        "`substrate workflow list` and `substrate mail dead`."
    )
    return Answer(done, "The broker serves every agent again.", advice)


@app.command()
def copy(
    target: Annotated[str, argument("URL", "An empty database: postgresql://USER@HOST/NAME.")],
    source: Annotated[str | None, option("--from PATH", "Default: the home's store.")] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> Answer:
    """Move a stopped broker's SQLite store to PostgreSQL, whole or not at all. The old file is left as it is."""
    from substrate.store.mark import is_unserved
    from substrate.store.url import is_postgres, sqlite_path

    place = Home.find(home)
    last = place.announcement()
    source = source or (last.store if last else str(place.database))
    if not is_postgres(target):
        raise misuse("Give a URL like postgresql://USER@HOST/NAME, or use `store backup`.")
    if is_postgres(source):
        remedy = "Name a SQLite file with --from, or use `store backup` and `store restore`."
        raise misuse(f"The store is on PostgreSQL already. {remedy}")
    if not (path := sqlite_path(source)).is_file():
        raise SubstrateError(Reason.BAD_FILE, f"There is no store at {path}. Give --home or --from.")
    is_backup = last is not None and is_unserved(path)
    advice = Remark("From now on, give the broker this URL, as `store` in its config or with --store.")
    return _move(place, source, target, advice, restoring=is_backup, lock=path.with_name(f"{path.name}.lock"))


def store_of(home: Home, given: str | None) -> str:
    """The home notes where its broker last ran, but not the password. The config may have that."""
    from substrate.daemon.config import load_config
    from substrate.store.url import is_postgres, without_secrets

    if given := given or os.environ.get(STORE_VARIABLE):
        return given
    last = home.announcement()
    if last is None:
        return (load_config(home.config).store_url if home.config.exists() else None) or str(home.database)
    with suppress(SubstrateError):
        configured = load_config(Path(last.config)).store_url if is_postgres(last.store) else None
        if configured and without_secrets(configured) == last.store:
            return configured
    return last.store


@contextmanager
def _stopped(home: Home, lock: Path | None = None) -> Iterator[None]:
    if not home.broker_key.exists():
        raise SubstrateError(Reason.BAD_FILE, f"{home.broker_key} is missing. Put the broker's keys/ back first.")
    with ExitStack() as held:
        try:
            for path in filter(None, (home.lock, lock)):
                held.enter_context(exclusive(path, "it"))
        except SubstrateError:
            raise SubstrateError(Reason.CONFLICT, "The broker is running. Stop it first: `substrate stop`.") from None
        yield


async def _mark(url: str) -> str:
    from substrate.store import visiting
    from substrate.store.mark import put_mark
    from substrate.store.transfer import require_written

    async with visiting(url, read_only=True) as store:  # which makes no store where there is none
        await require_written(store)
    async with visiting(url, read_only=False) as store:
        await store.write(put_mark)
        return store.url


def _move(home: Home, source: str, target: str, advice: View, *, restoring: bool, lock: Path | None = None) -> Answer:
    with _stopped(home, lock):
        url, counts = asyncio.run(_transfer(source, target, read_key(home.broker_key).did, restoring))
        if last := home.announcement():
            home.announce(replace(last, store=url, chosen=sorted({*last.chosen, "store"})))
    sentence = f"Copied {sum(counts.values()):,} rows of {len(counts)} tables to {url}. The ledger verifies there."
    return Answer({"store": url, "rows": counts}, sentence, advice)


async def _transfer(source: str, target: str, did: str, restoring: bool) -> tuple[str, dict[str, int]]:
    from substrate.daemon.keys import require_owner
    from substrate.kernel.ledger.inspection import lineage_in, verify_store
    from substrate.kernel.ledger.verifier import Verifier
    from substrate.store import visiting
    from substrate.store.transfer import require_written, transfer

    async with visiting(source, read_only=True) as old:
        await require_written(old)
        await require_owner(old, did)
        lineage = await lineage_in(old, did)
        async with visiting(target, read_only=False) as new:
            return new.url, await transfer(
                old, new, lambda db: verify_store(db, Verifier(lineage)), restoring=restoring
            )
