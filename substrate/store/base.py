"""What every store offers."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

from substrate.base.errors import Reason, SubstrateError
from substrate.store.signals import Signals

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]


class Reader(Protocol):
    async def fetch(self, sql: str, *args: Any) -> list[Row]: ...

    async def fetch_one(self, sql: str, *args: Any) -> Row | None: ...


class Snapshot(Reader, Protocol):
    def stream(self, sql: str) -> AsyncGenerator[Row]: ...


class Transaction(Reader, Protocol):
    async def execute(self, sql: str, *args: Any) -> int:
        """Returns how many rows changed."""

    async def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    async def execute_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> list[bool]:
        """Like `execute_many`, and says of each row whether it changed anything. `$1` is an id of its own."""

    async def execute_script(self, sql: str) -> None: ...

    async def lock(self, name: str) -> None:
        """Keep out, until this ends, every transaction on any node that asks for the same name."""

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call this once the transaction is on disk, before its writer resumes; never if it is rolled back."""

    def signal(self, *topics: str) -> None:
        """Once it is on disk, wake those on every node that watch one of these, which have no line break."""


class Store(Reader, Protocol):
    """Reads see only what is committed. Any method may raise STORE_UNAVAILABLE."""

    shared: bool
    """Whether other nodes may be using it too."""
    signals: Signals

    @property
    def url(self) -> str:
        """Where the store is, with no secret in it."""

    def now_ms(self) -> int:
        """The time by the database's clock, on which all nodes agree. Leases and due times go by it."""

    async def write(self, work: Callable[[Transaction], Awaitable[T]], size: int = 1) -> T:
        """Run `work` as one transaction, and return its value once that is on disk. It writes for `size` callers.

        If `work` raises, nothing of it is kept. It must await nothing but its transaction, because other writers
        queue behind it, and change nothing else, because it may be run again. Cancelling the caller does not stop it.

        Transactions may run side by side, and each statement sees what others have committed by then. So work that
        writes what it has read takes a `lock` first, or is one conditional statement.
        """

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        """The store as it is now, whatever is written meanwhile. For a command: no other read may go on beside it."""

    async def usable(self) -> bool:
        """Whether it takes writes, as far as is known. It answers at once."""

    async def shrink(self) -> None:
        """Give back the space of deleted rows, where the database does not see to that itself."""

    async def close(self) -> None: ...


class InDoubt(SubstrateError):
    """The connection broke during COMMIT, so the transaction may or may not be in the store."""

    def __init__(self) -> None:
        message = "The broker lost its store while writing, and cannot tell whether the write was kept."
        super().__init__(Reason.STORE_UNAVAILABLE, message, {"retry_after": 1})


def unavailable(cause: object) -> SubstrateError:
    return SubstrateError(
        Reason.STORE_UNAVAILABLE, f"The broker cannot use its store ({cause}). Try again shortly.", {"retry_after": 1}
    )
