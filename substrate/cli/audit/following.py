"""The ledger's entries as they are sealed, for as long as anybody reads them."""

import select
import sys
import time
from collections.abc import Iterator

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.output import remark
from substrate.kernel.ledger import remote

_WAIT_SECONDS = 5
_RETRY_SECONDS = 1
_PASSING = (Reason.BROKER_UNREACHABLE, Reason.SHUTTING_DOWN, Reason.INTERRUPTED, Reason.STORE_UNAVAILABLE)


def entries(ask: remote.Ask, filters: JsonObject, backlog: int | None) -> Iterator[JsonObject]:
    """The latest `backlog` or all that there are, and then the new ones. One position divides the two."""
    cursor = ask("admin.audit_follow", **filters)["next"]
    if backlog != 0:
        yield from remote.log_entries(ask, filters, backlog, before=cursor)
    remark("Waiting for calls. Ctrl-C stops.")
    away = False
    while not _reader_is_gone():
        try:
            page = ask("admin.audit_follow", **filters, cursor=cursor, wait=0 if away else _WAIT_SECONDS)
        except SubstrateError as error:
            if error.reason not in _PASSING:
                raise
            if not away:
                remark(f"The broker is away [{error.reason}]. Waiting for it; nothing will be missed.")
            away = True
            time.sleep(_RETRY_SECONDS)
            continue
        if away:
            remark("The broker is back.")
        cursor, away = page["next"], False
        yield from page["entries"]


def _reader_is_gone() -> bool:
    """Only a write would tell otherwise, and a quiet ledger gives no cause for one."""
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in output.poll(0))
