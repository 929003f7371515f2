"""Markdown tables, and the targets that figures are held to."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

_FIGURE = re.compile(r"[\d,.]+ ?\S*")
_HOLDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    measure: str
    figure: float
    relation: Literal["at least", "at most", "under"]
    bound: float
    unit: str = " times"

    @property
    def met(self) -> bool:
        return _HOLDS[self.relation](self.figure, self.bound)

    def row(self) -> list[str]:
        figure = f"{self.figure:,}" if isinstance(self.figure, int) else f"{self.figure:,.2f}"
        target = f"{self.relation} {self.bound:g}{self.unit}"
        return [self.measure, figure + self.unit, target, "met" if self.met else "missed"]


def table(head: Sequence[str], rows: Iterable[Sequence[str]], *notes: str) -> None:
    """A column is set to the right if all its cells are figures."""
    rows = list(rows)
    rule = ["--:" if all(_FIGURE.fullmatch(row[column]) for row in rows) else "---" for column in range(len(head))]
    lines = [f"| {' | '.join(head)} |", f"|{'|'.join(rule)}|", *(f"| {' | '.join(row)} |" for row in rows)]
    print("\n".join(lines), *notes, sep="\n\n", end="\n\n", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.1 else 0}f} ms"


def us(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs"
