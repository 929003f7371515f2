"""Entries as CSV. No cell can act as a formula, start another cell or row, or move a terminal's cursor.

The last column holds, as JSON, every claim that the others do not give exactly. So nothing is lost.
"""

import csv
import json
from collections.abc import Iterable
from typing import TextIO

from substrate.base.printable import printable
from substrate.base.strictjson import JsonObject

_COLUMNS = ("position", "time", "id", "kind", "agent", "door", "tool", "state", "reason", "cost", "started", "cause")


def write(entries: Iterable[JsonObject], output: TextIO) -> None:
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    writer.writerow([*_COLUMNS, "more"])
    output.flush()
    for entry in entries:
        writer.writerow(row_of(entry))
        output.flush()


def row_of(entry: JsonObject) -> list[str]:
    cells = {name: _cell(entry.get(name)) for name in _COLUMNS}
    exact = {"position", *(name for name, cell in cells.items() if cell and cell == entry[name])}
    more = {name: value for name, value in entry.items() if name not in exact}
    return [*cells.values(), _in_one_cell(json.dumps(more, separators=(",", ":")))]


def _cell(value: object) -> str:
    text = "" if value is None else _in_one_cell(printable(str(value)))
    # Spreadsheets differ on what begins a formula, so only what begins with a letter or a digit is left alone.
    return text if not text or text[0].isalnum() else f"'{text}"


def _in_one_cell(text: str) -> str:
    """Where the comma is the decimal mark, a spreadsheet splits a line at each semicolon, whatever its quotes."""
    return text.replace(";", r"\u003b")
