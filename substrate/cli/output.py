"""What the terminal shows. Text from agents and tools stays text: it never acts as markup or an escape sequence."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from substrate.printable import printable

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


def say(text: str) -> None:
    """The answer to a command, on standard output."""
    print(printable(text, keep="\n\t"), flush=True)


def remark(text: str) -> None:
    """Anything beside the answer, on standard error."""
    print(printable(text, keep="\n\t"), file=sys.stderr, flush=True)


def print_json(value: Any, *, line: bool = False) -> None:
    """`line` keeps it to one line, for JSON Lines."""
    print(json.dumps(value, indent=None if line or not sys.stdout.isatty() else 2), flush=True)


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
