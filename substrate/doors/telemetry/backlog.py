"""What is waiting in the store. Each figure is read from a counter, or from an index of unfinished rows alone."""

from dataclasses import dataclass

from substrate.store import Reader

QUERY = """
SELECT (SELECT COUNT(*) FROM calls WHERE ended_ms IS NULL AND node = ''),
       (SELECT COUNT(*) FROM runs WHERE ended_ms IS NULL),
       (SELECT COUNT(*) FROM conversations WHERE ended_ms IS NULL),
       (SELECT COUNT(*) FROM ledger WHERE position IS NULL),
       COALESCE(SUM(messages - dead), 0), COALESCE(MAX(messages - dead), 0), COALESCE(SUM(dead), 0),
       COALESCE(SUM(bytes), 0)
FROM mailboxes
"""


@dataclass(frozen=True, slots=True)
class Backlog:
    held: int
    runs: int
    conversations: int
    unsealed: int
    messages: int
    deepest_mailbox: int
    dead_letters: int
    mail_bytes: int


async def read(db: Reader) -> Backlog:
    return Backlog(*map(int, (await db.fetch(QUERY))[0]))
