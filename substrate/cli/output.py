"""What the terminal shows. Text from agents and tools stays text: it never acts as markup or an escape sequence."""

from __future__ import annotations

import codecs
import io
import json
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from substrate.base import strictjson
from substrate.base.printable import printable
from substrate.base.printable import remark as remark

if TYPE_CHECKING:
    from rich.console import Console

_COLOURS = {
    **dict.fromkeys(("succeeded", "ready", "active", "ok"), "green"),
    **dict.fromkeys(("running", "starting", "held", "input_required", "unknown", "cancelled", "warning"), "yellow"),
    **dict.fromkeys(("failed", "refused", "revoked", "broken"), "red"),
    **dict.fromkeys(("disabled", "removed", "expired", "skipped"), "dim"),
}


@cache
def console(*, stderr: bool = False) -> Console:
    # rich is imported only by commands that draw something, to keep `substrate call` quick.
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=1000 if piped else None)


def escape_what_the_locale_lacks() -> None:
    """A character that the locale's encoding does not have is then shown as JSON would write it, so JSON stays JSON."""
    codecs.register_error("json-escape", _json_escape)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="json-escape")


def _json_escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


def say(text: str) -> None:
    """The answer to a command, on standard output. A CR passes only before an LF, where it can overwrite nothing."""
    print("\r\n".join(printable(part, keep="\n\t") for part in text.split("\r\n")), flush=True)


def say_exactly(text: str) -> None:
    """Into a file or a pipe, its UTF-8 and nothing more. A terminal is shown it safely."""
    if sys.stdout.isatty():
        say(text.removesuffix("\n"))
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


def print_json(value: Any, *, line: bool = False) -> None:
    """`line` keeps it to one line, for JSON Lines."""
    print(strictjson.dumps(value, indent=None if line or not sys.stdout.isatty() else 2), flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """A column called `state` is coloured. With no rows, `empty` says how to get some."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column.upper(), overflow="fold")
    for row in rows:
        cells = ["" if cell is None else printable(str(cell), keep="\n") for cell in row]
        styles = [_COLOURS.get(cell, "") if name == "state" else "" for name, cell in zip(columns, cells, strict=True)]
        table.add_row(*map(Text, cells, styles))
    if not table.row_count:
        remark(empty)
        return
    with console().capture() as drawn:
        console().print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()), flush=True)
