"""Signs that a store was restored by other means than `substrate store restore`, and so carries no mark."""

import json
from dataclasses import asdict, dataclass

import apsw

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.textfile import replace_file
from substrate.kernel.ledger.queries import ends, entry_by_id
from substrate.store import Reader, Store
from substrate.store.mark import is_unserved, mark_file
from substrate.store.url import is_postgres, sqlite_path, without_secrets

_TABLES = "SELECT concat_ws(' ', 'broker'::regclass::oid, 'calls'::regclass::oid, 'ledger'::regclass::oid)"


@dataclass(frozen=True, slots=True)
class Reached:
    """How far a ledger had got. The home keeps it, where no restore of the store can take it back."""

    first: str
    """The id of its first entry, by which it is told from another store's."""
    last: str
    at_ms: int

    @classmethod
    async def by(cls, store: Store) -> "Reached | None":
        first, last = await ends(store)
        return cls(first, last, store.now_ms()) if first and last else None

    @classmethod
    def kept_in(cls, home: Home) -> "Reached | None":
        try:
            return cls(**json.loads(home.reached.read_bytes()))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            advice = "Delete it, and if the store was restored, run `substrate store restore --in-place`."
            raise SubstrateError(Reason.BAD_FILE, f"Cannot read {home.reached} ({error}). {advice}") from None

    def keep_in(self, home: Home) -> None:
        replace_file(home.reached, json.dumps(asdict(self)).encode())

    async def is_lost_from(self, db: Reader) -> bool:
        first, _ = await ends(db)
        return first == self.first and not await entry_by_id(db, self.last)


async def table_numbers(store: Store, db: Reader) -> str:
    return str((await db.fetch(_TABLES))[0][0]) if store.shared else ""


def mark_if_replaced(home: Home, url: str) -> None:
    """Before the store is opened: a file that no broker has served, where this home's broker had one, is a backup."""
    last = home.announcement()
    if is_postgres(url) or not last or last.store != without_secrets(url) or not is_unserved(path := sqlite_path(url)):
        return
    try:
        mark_file(path)
    except apsw.Error as error:
        raise SubstrateError(Reason.STORE_UNAVAILABLE, f"Cannot write to {path}: {error}. Check its rights.") from None
