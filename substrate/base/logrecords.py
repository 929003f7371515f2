"""Keeps the text of exceptions out of the log, since it may quote a call's arguments or its result.

It is taken out as each record is made. That covers every place that logs, and also the handlers of a program that
embeds the broker or provides tools. What stays is each exception's type and where it was raised.
"""

import logging
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from substrate.base.errors import SubstrateError

_OURS = ("substrate", "substrate_adapters")
_LIBRARIES = (*(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")), "<")
_MOST_CAUSES = 16


def withhold_exception_text(*, of_libraries: bool = False) -> None:
    """From now on, in this process. Other loggers than ours are touched only where the whole process is ours."""
    factory = logging.getLogRecordFactory()
    if not isinstance(factory, _Factory):
        logging.setLogRecordFactory(factory := _Factory(factory))
    factory.of_libraries |= of_libraries


def summary_of(record: logging.LogRecord) -> str | None:
    """One line on the record's exception, if it had one. Its `exc_text` has the whole stack."""
    return getattr(record, "exception_summary", None)


@dataclass
class _Factory:
    make: Callable[..., logging.LogRecord]
    of_libraries: bool = False

    def __call__(self, *args: Any, **options: Any) -> logging.LogRecord:
        record = self.make(*args, **options)
        error = record.exc_info[1] if record.exc_info else None
        if error is not None and (self.of_libraries or record.name.partition(".")[0] in _OURS):
            chain = _chain(error)
            record.exc_info = None
            record.exc_text = "\nIt came from:\n".join(map(_stack, chain))
            record.exception_summary = ", from ".join(_kind(one) + _place(one) for one in chain)
            if record.name == "asyncio":
                # It goes on with a callback's arguments, and with the task, whose repr has the exception's.
                record.msg, record.args = record.getMessage().partition("\n")[0].partition("(")[0], None
        return record


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for one in chain:
        chain += [cause for cause in _causes(one) if not any(cause is known for known in chain)]
        del chain[_MOST_CAUSES:]
    return chain


def _causes(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        yield from error.exceptions
    if error.__cause__ is not None:
        yield error.__cause__
    elif error.__context__ is not None and not error.__suppress_context__:
        yield error.__context__


def _kind(error: BaseException) -> str:
    name = type(error).__name__
    if isinstance(error, SubstrateError):
        return f"{name} ({error.reason})"
    if isinstance(error, OSError) and isinstance(error.errno, int) and 0 < error.errno < 256:
        return f"{name} ({os.strerror(error.errno)})"
    return name


def _place(error: BaseException) -> str:
    """Where it was raised and, if that is in a library, the last line of other code on the way there."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    places = dict.fromkeys(f"{Path(frame.filename).name}:{frame.lineno}" for frame in (*frames[-1:], *own[-1:]))
    return f" at {' under '.join(places)}" if places else ""


def _stack(error: BaseException) -> str:
    return "".join(traceback.format_tb(error.__traceback__)) + _kind(error)
