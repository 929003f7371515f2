"""Whatever changes a space holds its lock until the commit. So whoever sees a number has seen all the lower ones."""

from dataclasses import dataclass

from substrate.store import Reader, Transaction

# More than a space can give, and few enough for every number to stay below 2**53, where JavaScript begins to round.
_MOST_IN_A_MILLISECOND = 1000
_HEAD = """
SELECT COALESCE(counter, number), COALESCE(forgotten, number) FROM memory_floor LEFT JOIN memory_spaces ON name = $1
"""


@dataclass(frozen=True, slots=True)
class Head:
    counter: int
    forgotten: int


async def lock(tx: Transaction, space: str, writer: str | None = None) -> None:
    """`writer` is an agent whose limits are to be checked, which holds across spaces."""
    if writer:
        await tx.lock(f"memory-writer:{writer}")
    await tx.lock(f"memory:{space}")


async def next_number(tx: Transaction, space: str) -> int:
    rows = await tx.fetch(
        """
        INSERT INTO memory_spaces (name, counter, forgotten) SELECT $1, number + 1, number FROM memory_floor WHERE TRUE
        ON CONFLICT (name) DO UPDATE SET counter = memory_spaces.counter + 1 RETURNING counter
        """,
        space,
    )
    return int(rows[0][0])


async def head(db: Reader, space: str) -> Head:
    return Head(*(await db.fetch(_HEAD, space))[0])


async def skip_ahead(tx: Transaction, now_ms: int) -> None:
    """After a restore, go on from above any number that was given and forgotten. Older watches have missed changes."""
    floor = now_ms * _MOST_IN_A_MILLISECOND
    await tx.execute("UPDATE memory_floor SET number = $1 WHERE number < $1", floor)
    await tx.execute("UPDATE memory_spaces SET counter = $1, forgotten = $1 WHERE counter < $1", floor)
