"""What every store offers."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]


class Reader(Protocol):
    async def fetch(self, sql: str, *args: Any) -> list[Row]: ...

    async def fetch_one(self, sql: str, *args: Any) -> Row | None: ...


class Transaction(Reader, Protocol):
    async def execute(self, sql: str, *args: Any) -> int:
        """Returns how many rows changed."""

    async def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    async def execute_script(self, sql: str) -> None: ...

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call this once the transaction is on disk, before its writer resumes; never if it is rolled back."""


class Store(Reader, Protocol):
    """Reads see only what is committed. Any method may raise STORE_UNAVAILABLE."""

    @property
    def url(self) -> str:
        """Where the store is, with no secret in it."""

    async def write(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Run `work` as one transaction, and return its value once that is on disk.

        If `work` raises, nothing of it is kept. It must await nothing but its transaction, because other writers
        queue behind it. Cancelling the caller does not stop it.
        """

    async def close(self) -> None: ...
