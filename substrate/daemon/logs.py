"""One line for each thing that happens, on standard error: for people, or as JSON."""

import json
import logging
import sys
import time
import traceback
from pathlib import Path
from typing import Literal

from substrate.clock import rfc3339
from substrate.printable import printable


class _ForPeople(logging.Formatter):
    def __init__(self, *, tracebacks: bool) -> None:
        super().__init__()
        self._tracebacks = tracebacks

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = f"{when} {record.levelname.lower():<7} {printable(record.getMessage())}"
        error = record.exc_info and record.exc_info[1]
        if error and self._tracebacks:
            return line + "\n" + printable("".join(traceback.format_exception(error)).rstrip(), keep="\n")
        return f"{line}: {printable(_summary(error))}" if error else line


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": rfc3339(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if error := record.exc_info and record.exc_info[1]:
            entry |= {"error": _summary(error), "stack": "".join(traceback.format_tb(error.__traceback__))}
        return json.dumps(entry)


def set_up_logs(style: Literal["text", "json"], level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_AsJson() if style == "json" else _ForPeople(tracebacks=level == "debug"))
    # Libraries stay quiet at any level: an HTTP client's own lines would show URLs and headers with their secrets.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for ours in ("substrate", "substrate_adapters"):
        logging.getLogger(ours).setLevel(level.upper())


def _summary(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"
