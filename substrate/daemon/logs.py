"""One line for each thing that happens, on standard error: for people, or as JSON."""

import json
import logging
import sys
import threading
import time
from typing import Literal, TextIO

from substrate.base.clock import rfc3339
from substrate.base.logrecords import summary_of, withhold_exception_text
from substrate.base.printable import printable

log = logging.getLogger(__name__)


class _ForPeople(logging.Formatter):
    def __init__(self, *, tracebacks: bool) -> None:
        super().__init__()
        self._tracebacks = tracebacks

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = f"{when} {record.levelname.lower():<7} {printable(record.getMessage())}"
        if summary := summary_of(record):
            line += f": {printable(summary)}"
        if record.exc_text and self._tracebacks:
            line += "\n" + printable(record.exc_text, keep="\n")
        return line


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": rfc3339(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if summary := summary_of(record):
            entry |= {"error": summary, "stack": record.exc_text or ""}
        return json.dumps(entry)


class _Lines(logging.StreamHandler[TextIO]):
    """Counts the lines that it cannot write, as on a full disk, and says so after the next that it can."""

    _failed = 0

    def emit(self, record: logging.LogRecord) -> None:
        failed = self._failed
        super().emit(record)
        if failed and self._failed == failed:
            self._failed = 0
            log.warning("Writing to this log failed %d times, so lines may be missing above", failed)

    def handleError(self, record: logging.LogRecord) -> None:
        """Python's own prints the text of each exception that is being handled, past the log."""
        self._failed += 1


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        log.error("A thread failed", exc_info=failure.exc_value)


def _log_unraisable(failure: "sys.UnraisableHookArgs") -> None:
    log.error("A finalizer failed", exc_info=failure.exc_value)


def set_up_logs(style: Literal["text", "json"], level: str) -> None:
    withhold_exception_text(of_libraries=True)
    handler = _Lines(sys.stderr)
    handler.setFormatter(_AsJson() if style == "json" else _ForPeople(tracebacks=level == "debug"))
    # Libraries stay quiet at any level: an HTTP client's own lines would show URLs and headers with their secrets.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # Python's own hooks print the exception's text, past the log.
    threading.excepthook, sys.unraisablehook = _log_thread_failure, _log_unraisable
    for ours in ("substrate", "substrate_adapters"):
        logging.getLogger(ours).setLevel(level.upper())
