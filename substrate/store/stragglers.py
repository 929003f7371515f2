"""Ends the transactions of a node that has fallen silent in one, so that it cannot keep its locks from the others.

PostgreSQL's own limit is not enough. It does not run while a session waits for the rest of a statement, as one does
between preparing and executing it. And each of that node's sessions in line for a lock would use up the limit in turn.
"""

import asyncio
import logging
from contextlib import suppress

from substrate.base.clock import new_id
from substrate.base.errors import SubstrateError
from substrate.store.base import Reader

log = logging.getLogger("substrate.store")

_PREFIX = "substrate node "
_SILENT_SECONDS, _LOOK_SECONDS = 5, 2
# A role may end its own sessions, so this needs no privilege.
_END = f"""
WITH others AS MATERIALIZED (
    SELECT pid, application_name, wait_event_type = 'Client' AND state_change < now() - interval '{_SILENT_SECONDS}s'
        AS is_silent
    FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND xact_start IS NOT NULL
        AND application_name LIKE '{_PREFIX}%' AND application_name != $1
)
SELECT pg_terminate_backend(pid) FROM others
WHERE application_name IN (SELECT application_name FROM others WHERE is_silent)
"""


def name_for_sessions() -> str:
    """Tells one node's from another's."""
    return _PREFIX + new_id()


async def end_stragglers(store: Reader, own_name: str) -> None:
    """Runs until cancelled."""
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        with suppress(SubstrateError):  # the store has logged it
            if ended := await store.fetch(_END, own_name):
                log.warning("Another node has fallen silent, and %d of its transactions were ended", len(ended))
