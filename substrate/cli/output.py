"""What a command answers, and the one place that prints it.

Text from agents and tools stays text: it never acts as markup or an escape sequence.
"""

from __future__ import annotations

import codecs
import io
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import typer

from substrate.base import strictjson
from substrate.base.printable import printable, remark
from substrate.base.strictjson import JsonObject

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_COLOURS = {
    **dict.fromkeys(("succeeded", "ready", "active", "ok"), "green"),
    **dict.fromkeys(("running", "starting", "held", "input_required", "unknown", "cancelled", "warning"), "yellow"),
    **dict.fromkeys(("failed", "refused", "revoked", "broken"), "red"),
    **dict.fromkeys(("disabled", "removed", "expired", "skipped"), "dim"),
}


class Remark(NamedTuple):
    """Text beside the answer, which goes to standard error."""

    text: str


class Exact(NamedTuple):
    """Text that a file or a pipe gets as its UTF-8 and nothing more. A terminal is shown it safely."""

    text: str


class Json(NamedTuple):
    """A value as JSON. It is indented on a terminal, unless it is a `line` of JSON Lines."""

    value: Any
    line: bool = False


class Table(NamedTuple):
    """A column called `state` is coloured. With no rows, `empty` is remarked, to say how to get some."""

    columns: Sequence[str]
    rows: Iterable[Sequence[object]]
    empty: str = ""

    @classmethod
    def of(cls, items: Iterable[Mapping[str, object]], fields: Sequence[str], empty: str) -> Table:
        return cls(fields, ([item[name] for name in fields] for item in items), empty)


View: TypeAlias = str | Remark | Exact | Json | Table | Iterable["View"] | None
"""What people see. A string is a line of standard output. A generator is run only if its view is shown."""


class Answer:
    """What a command has to say: `data` for `--json`, and otherwise the `view`.

    `alerts` are remarked either way, `failed` makes the exit status 1, and `line` is for one answer of many.
    """

    def __init__(
        self, data: Any, *view: View, alerts: Iterable[str] = (), failed: bool = False, line: bool = False
    ) -> None:
        self.json, self.view = Json(data, line), view
        self.alerts, self.failed = alerts, failed


def show(shown: Answer | View, *, as_json: bool = False) -> None:
    """Print an answer. A view with no data is printed even `as_json`."""
    match shown:
        case Answer():
            show([shown.json if as_json else shown.view, map(Remark, shown.alerts)])
        case str():  # A CR passes only before an LF, where it can overwrite nothing.
            print("\r\n".join(printable(part, keep="\n\t") for part in shown.split("\r\n")), flush=True)
        case Remark(text):
            remark(text)
        case Exact(text) if sys.stdout.isatty():
            show(text.removesuffix("\n"))
        case Exact(text):
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
        case Json(value, line):
            print(strictjson.dumps(value, indent=None if line or not sys.stdout.isatty() else 2), flush=True)
        case Table():
            _show_table(shown)
        case _:
            for part in shown or ():
                show(part)


def _show_table(shown: Table) -> None:
    from rich import table
    from rich.text import Text

    grid = table.Table(box=None, pad_edge=False, header_style="bold")
    for column in shown.columns:
        grid.add_column(column.upper(), overflow="fold")
    for row in shown.rows:
        cells = ["" if cell is None else printable(str(cell), keep="\n") for cell in row]
        named = zip(shown.columns, cells, strict=True)
        grid.add_row(*(Text(cell, _COLOURS.get(cell, "") if name == "state" else "") for name, cell in named))
    if grid.row_count:
        draw(grid)
    else:
        remark(shown.empty)


def draw(content: RenderableType, width: int | None = None) -> None:
    """Print what rich lays out, without the spaces that it pads lines with."""
    with console().capture() as drawn:
        console().print(content, width=width)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()), flush=True)


def confirmed(question: str) -> bool:
    """No wherever nobody could answer, so that a script never hangs on it."""
    return os.isatty(0) and os.isatty(2) and typer.confirm(question, err=True)


def open_in_browser(url: str) -> bool:
    """Without a desktop, `webbrowser` would start one that takes over the terminal and cannot run the page."""
    import webbrowser

    has_desktop = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return has_desktop and webbrowser.open(url)


def warnings_of(answer: JsonObject) -> View:
    return [Remark(f"warning: {warning}") for warning in answer.get("warnings", ())]


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def shortened(text: str, longest: int = 40) -> str:
    """On one line, so that what an agent or a tool said cannot pass for a line of ours."""
    line = " ".join(text.split())
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else strictjson.dumps(value, ensure_ascii=False)


@cache
def console() -> Console:
    from rich.console import Console  # only commands that draw something wait for it to load

    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)


def escape_what_the_locale_lacks() -> None:
    """A character that the locale's encoding does not have is then shown as JSON would write it, so JSON stays JSON."""
    codecs.register_error("json-escape", _json_escape)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="json-escape")


def _json_escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end
