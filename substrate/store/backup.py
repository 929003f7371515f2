"""A backup is one SQLite file, whichever database it was taken from. It is marked as a backup."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw

from substrate.base.errors import Reason, SubstrateError
from substrate.store import Store, visiting
from substrate.store.mark import mark_file
from substrate.store.transfer import require_written, transfer


async def back_up(store: Store, path: Path) -> None:
    """The store as it was at one moment. The file appears whole or not at all, and replaces none."""
    _require_absent(path)
    try:
        with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
            draft = Path(folder) / "draft"
            draft.touch(mode=0o600)
            await _fill(draft, store)
            _sync(draft)
            _publish(draft, path)
        _sync(path.parent)
    except (OSError, apsw.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SubstrateError(Reason.BAD_FILE, f"Cannot write {path}: {cause}. No backup was made.") from None


async def _fill(draft: Path, store: Store) -> None:
    if store.shared:
        async with visiting(f"sqlite:{draft}", read_only=False) as copy:
            await transfer(store, copy, None)
    else:
        await require_written(store)
        try:
            await store.fetch("VACUUM INTO $1", str(draft))
        except SubstrateError as error:
            raise error.__cause__ or error from None
    mark_file(draft)


def _publish(draft: Path, path: Path) -> None:
    try:
        path.hardlink_to(draft)  # unlike a rename, it fails if the name has been taken meanwhile
    except OSError:
        _require_absent(path)
        draft.rename(path)  # not every file system has links


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise SubstrateError(Reason.BAD_FILE, f"{path} exists, and a backup replaces nothing. Give a new file's name.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
