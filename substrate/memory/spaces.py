"""Whatever changes a space holds its lock until the commit. So whoever sees a number has seen all the lower ones."""

from dataclasses import dataclass

from substrate.store import Reader, Transaction


@dataclass(frozen=True, slots=True)
class Head:
    counter: int = 0
    forgotten: int = 0


async def lock(tx: Transaction, space: str, writer: str | None = None) -> None:
    """`writer` is an agent whose limits are to be checked, which holds across spaces."""
    if writer:
        await tx.lock(f"memory-writer:{writer}")
    await tx.lock(f"memory:{space}")


async def next_number(tx: Transaction, space: str) -> int:
    rows = await tx.fetch(
        """
        INSERT INTO memory_spaces (name, counter, forgotten) VALUES ($1, 1, 0)
        ON CONFLICT (name) DO UPDATE SET counter = memory_spaces.counter + 1 RETURNING counter
        """,
        space,
    )
    return int(rows[0][0])


async def head(db: Reader, space: str) -> Head:
    return Head(*await db.fetch_one("SELECT counter, forgotten FROM memory_spaces WHERE name = $1", space) or ())
