"""Runs `substrate` while counting its Python function calls and its SQL statements.

At each SIGUSR2 it writes what it has counted since the last one to `counts.json`, and begins again.
"""

import dis
import json
import signal
import sys
import threading
from collections import Counter
from pathlib import Path
from types import CodeType, FrameType

import apsw

from substrate.cli.main import main
from substrate_adapters.mcp.door import reply

_SLOWDOWN = 20
"""The door begins to watch a request that has lasted 50 ms. Tracing, on a busy machine, must not make them all so."""

entries: Counter[tuple[CodeType, int]] = Counter()
"""By function, and by the instruction at which it was entered."""
statements: Counter[str] = Counter()


def count_entry(frame: FrameType, event: str, argument: object) -> None:
    entries[frame.f_code, frame.f_lasti] += 1


def count_statement(event: dict) -> None:
    if not event["trigger"]:
        statements[event["sql"]] += 1


def report(number: int, frame: FrameType | None) -> None:
    sys.settrace(None)
    calls, resumptions = Counter(), Counter()
    for (code, offset), count in entries.copy().items():
        if code.co_filename != __file__:
            begins = next(one.offset for one in dis.get_instructions(code) if one.opname == "RESUME")
            (calls if offset <= begins else resumptions)[f"{code.co_filename}:{code.co_qualname}"] += count
    draft = Path("counts.draft")
    draft.write_text(json.dumps({"calls": calls, "resumptions": resumptions, "statements": statements.copy()}))
    entries.clear()
    statements.clear()
    draft.replace("counts.json")
    sys.settrace(count_entry)  # The main thread is traced only from the first signal on, so that it starts quickly.


if __name__ == "__main__":
    apsw.connection_hooks.append(lambda opened: opened.trace_v2(apsw.SQLITE_TRACE_STMT, count_statement, id="counts"))
    reply._QUICK *= _SLOWDOWN
    threading.settrace(count_entry)
    signal.signal(signal.SIGUSR2, report)
    sys.exit(main())
