"""broken.py BREAKAGE ARGUMENT...: `substrate`, with one thing broken from outside.

A breakage that no longer applies ends the process, so that no check can pass for want of one.
"""

import itertools
import os
import pkgutil
import sys
from contextlib import closing
from pathlib import Path

import apsw

_kept = []


def _at_restart(statement):
    """A build that has this only in memory, or writes it carelessly, shows no sign until it is killed."""
    if (store := Path(os.environ["SUBSTRATE_HOME"]) / "substrate.db").exists():
        with closing(apsw.Connection(str(store))) as database:
            database.execute(statement)
            assert database.changes(), f"This breakage no longer applies: {statement}"


def _around(method, replacement):
    """`replacement` is given the original, and then its arguments."""
    owner, _, name = method.rpartition(".")
    original = pkgutil.resolve_name(method)
    setattr(pkgutil.resolve_name(owner), name, lambda *args, **named: replacement(original, *args, **named))


def _skip_once(method, number):
    counter = itertools.count(1)

    async def skip(original, *args):
        if next(counter) != number:
            await original(*args)

    _around(method, skip)


def _at_each_memory_write(act):
    def put(original, *args, **named):
        act()
        return original(*args, **named)

    _around("substrate.features.memory.values:Values._compare", put)


def forgets_mail():
    _at_restart("DELETE FROM queue WHERE call_id IN (SELECT id FROM calls WHERE tool = 'substrate.send')")


def ignores_versions():
    from substrate import SubstrateError

    async def compare(original, values, call, key, version, fence):
        try:
            return await original(values, call, key, version, fence)
        except SubstrateError as conflict:
            if next(counter) % 2:  # so that the workload still meets a conflict
                raise
            return await original(values, call, key, conflict.details["version"], fence)

    counter = itertools.count()
    _around("substrate.features.memory.values:Values._compare", compare)


def forgets_keys():
    _at_restart("UPDATE calls SET idempotency_key = NULL WHERE tool IN ('shared.do', 'own.do')")


def refuses_what_ran():
    """It takes a provider that went away in mid-call for one that was never reached."""

    def raised(original, error):
        outcome = original(error)
        return outcome.refused(outcome.error) if outcome.state == "unknown" else outcome

    _around("substrate.kernel.calls.outcome:Outcome.raised", raised)


def invites_a_repeat():
    """Its records are true, but when the store fails after a call has run, its doors say to try again."""
    from substrate.model import pending

    pending.despite_outages.__code__ = (lambda attempt: attempt()).__code__
    pending.outcome_pending.__code__ = (lambda call_id, cause: cause).__code__


def forgets_spending():
    _at_restart("UPDATE limit_counters SET used = 0")


def drops_a_deadline():
    _skip_once("substrate.features.conversations.service:ConversationService._elapse", 2)


def drops_a_timer():
    _skip_once("substrate.features.workflows.engine:Engine._wake", 1)


def tears_the_ledger():
    _at_restart("UPDATE ledger SET signature = zeroblob(64) WHERE arrival = 3")


def leaves_children():
    _around("substrate_adapters.mcp.upstream.process:Reaper._ensure_running", lambda original, reaper: None)


def crashes_once():
    counter = itertools.count(-2)
    _at_each_memory_write(lambda: 1 / next(counter))


def leaks():
    _at_each_memory_write(lambda: _kept.append((os.urandom(2**19), os.open(os.devnull, os.O_RDONLY))))


def syncs_nothing():
    def authorize(action, name, *rest):
        return apsw.SQLITE_IGNORE if (action, name) == (apsw.SQLITE_PRAGMA, "synchronous") else apsw.SQLITE_OK

    def switch_off(connection):
        connection.pragma("synchronous", "off")
        connection.authorizer = authorize

    apsw.connection_hooks.append(switch_off)


if __name__ == "__main__":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    globals()[sys.argv.pop(1)]()
    pkgutil.resolve_name("substrate.cli.main:main")()
