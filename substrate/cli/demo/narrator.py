"""How the story looks in a terminal."""

from collections.abc import Iterable, Sequence

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from substrate.cli.output import console, draw, show

_WIDTH = 79
_PROSE, _EXHIBIT = 3, 5


def heading(title: str) -> None:
    _print(Text(f"\n{title}", "bold cyan"), 0)


def prose(text: str) -> None:
    _print(Text(text), _PROSE)


def typed(text: str) -> None:
    """Something that a person or an agent wrote."""
    _print(Text(text, "bold"), _EXHIBIT)


def verbatim(text: str) -> None:
    """Something to copy, which must stay on one line."""
    show(" " * _EXHIBIT + text)


def outcome(word: str, detail: str, *, good: bool = True) -> None:
    grid = Table.grid()
    grid.add_column(width=11, style="green" if good else "red")
    grid.add_column(overflow="fold")
    grid.add_row(Text(word), Text(detail))
    _print(grid, _EXHIBIT + 2)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(*map(str.upper, columns), box=None, pad_edge=False, header_style="dim")
    for row in rows:
        grid.add_row(*map(Text, row))
    _print(grid, _EXHIBIT)


def brief(identifier: str) -> str:
    """Enough of a DID or a hash to recognise it."""
    return f"{identifier[:16]}...{identifier[-4:]}"


def _print(content: Text | Table, indent: int) -> None:
    draw(Padding(content, (0, 0, 0, indent), expand=False), min(_WIDTH, console().width))
