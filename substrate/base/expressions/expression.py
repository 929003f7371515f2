"""An expression that has been checked, its evaluation, and advice for its author."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from substrate.base import longnumber
from substrate.base.expressions import current, syntax, text, times
from substrate.base.expressions.current import SLIPS
from substrate.base.expressions.dialect import Allowance, Meter
from substrate.base.expressions.evaluator import Program, program_of
from substrate.base.expressions.numbers import KEEPING_FRACTIONS, ROUNDING
from substrate.base.expressions.tree import Call, Literal, Loop, Mention, Node, Path, children, mentions, reached, walk
from substrate.base.expressions.values import TYPE_NAMES, Undecided

LONGEST = 1024
EDITION = 2
"""What expressions mean today. What is stored keeps the edition that it began under, and 0.1.0's is 1."""

_TRUSTED = Allowance(steps=2_000_000, matching=2**25, pattern=1024)
_TRUSTED_GUARD = Allowance(steps=500_000, matching=2**25, pattern=1024)
_UNTRUSTED = Allowance(steps=100_000, matching=2**21, pattern=200)
_FUNCTIONS = {"has", *filter(str.isidentifier, current.PLAIN.functions)} - {"all", "exists", "exists_one", "map"}

_parse = lru_cache(maxsize=1024)(syntax.parse)

_DIVISION = (
    "`/` drops the remainder if both sides are integers, so 25 / 2 is 12. For money write round(a / b, 2), which keeps "
    "it, and to drop it always, int(a / b)"
)
_CUT = "int() cuts off the fraction, so 1998.9 gives 1998. For the nearest whole number, write round(x)"
_PRODUCT = "`*` is exact decimal arithmetic, and keeps every place. For money, write round(a * b, 2)"


class Evaluated(NamedTuple):
    value: Any
    steps: int
    """The work that it took. The first edition does not say."""


class Expression:
    """One CEL source, parsed and checked once, which can then be evaluated many times."""

    def __init__(self, source: str, names: Collection[str], *, trusted: bool, guard: bool = False) -> None:
        """Raises `ValueError`.

        If `names` is a mapping, it gives the fields of each variable, or none where any will do. Only an operator's
        expression is `trusted` to loop. A `guard` judges calls, and cannot decide where it compares unlike types.
        """
        if len(source) > LONGEST:
            raise ValueError(f"an expression may have {LONGEST} characters at most")
        self.source = source
        self._trusted = trusted
        self._dialect = current.STRICT if guard else current.PLAIN
        self._allowance = _UNTRUSTED if not trusted else _TRUSTED_GUARD if guard else _TRUSTED
        self._tree, self._length = _parse(source)
        bound = {node.variable for node in walk(self._tree) if isinstance(node, Loop)}
        if bound and not trusted:
            raise ValueError("this expression may not use all, exists, map or filter")
        mentioned = list(mentions(self._tree))
        _check_names([path for path, _ in mentioned if path[0] not in bound], names)
        _check_calls(self._tree, self._allowance)
        self._mentions = [Mention(path, None if key in bound else key) for path, key in mentioned if path[0] in names]
        self.paths: Sequence[Path] = [mention.path for mention in self._mentions]
        """Each variable that it reads, with the fields that follow it."""
        self._doubts_digits = guard and not any(map(_is_about_decimals, walk(self._tree)))

    @property
    def advice(self) -> list[str]:
        """For its author, where its arithmetic may surprise."""
        return list(dict.fromkeys(advice_on(self._tree)))

    def holds(self, context: Mapping[str, Any], edition: int = EDITION) -> bool:
        """Raises `Undecided`."""
        if edition == 1:
            value = self._in_first_edition(context)
        else:
            value = self._current(context, Meter(self._allowance))
            for path in self.paths if self._doubts_digits else ():
                if longnumber.is_in(reached(context, path)):
                    self._check_as_doubles(context, value)
                    break
        if not isinstance(value, bool):
            raise Undecided("it gives neither true nor false")
        return value

    def value(self, context: Mapping[str, Any], edition: int = EDITION) -> Any:
        """As JSON data, with the keys of maps in order. Raises `Undecided`."""
        return self.evaluate(context, edition).value

    def evaluate(self, context: Mapping[str, Any], edition: int = EDITION) -> Evaluated:
        """Like `value`, for a caller that evaluates many and must bound their sum."""
        if edition == 1:
            from substrate.base.expressions import first_edition

            return Evaluated(first_edition.as_json(self._in_first_edition(context)), 0)
        meter = Meter(self._allowance)
        try:
            return Evaluated(current.as_json(self._current(context, meter), meter), meter.steps)
        except Undecided as why:
            why.steps = meter.steps
            raise

    def _check_as_doubles(self, context: Mapping[str, Any], verdict: Any) -> None:
        """Many tools read 5.00000000000000000001 as 5, so it must not get past a rule against 5."""
        long = {path[0] for path in self.paths if longnumber.is_in(reached(context, path))}
        rounded = {**context, **{name: longnumber.rounded(context[name]) for name in long}}
        if self._current(rounded, Meter(self._allowance)) != verdict:
            raise Undecided(
                "it depends on digits that a tool which reads doubles would drop. Send fewer, or, if the tool reads "
                "them all, compare decimal(x)"
            )

    @cached_property
    def _current(self) -> Program:
        return program_of(self._tree, self._dialect)

    @cached_property
    def _first(self) -> Program:
        from substrate.base.expressions import first_edition

        return program_of(self._tree, first_edition.DIALECT)

    def _in_first_edition(self, context: Mapping[str, Any]) -> Any:
        from substrate.base.expressions import first_edition

        return first_edition.evaluate(self._first, context, self._mentions, self._length, self._trusted)


def _is_about_decimals(node: Node) -> bool:
    """Whether it calls `decimal`, or is a number that no double stands for."""
    return (isinstance(node, Call) and node.function == "decimal") or (
        isinstance(node, Literal) and isinstance(node.value, Fraction)
    )


def _check_names(paths: Sequence[Path], names: Collection[str]) -> None:
    for name, *fields in paths:
        if name in TYPE_NAMES and not fields:
            continue
        if name not in names:
            raise ValueError(f"{name} means nothing here; there are {', '.join(sorted(names))}")
        known = names[name] if isinstance(names, Mapping) else ()
        if known and fields and fields[0] not in known:
            hint = _near(fields[0], known) or f"; it has {', '.join(known)}"
            raise ValueError(f"{name} has no field {fields[0]}{hint}")


def _check_calls(tree: Node, allowance: Allowance) -> None:
    """Finds an unknown function, and a bad pattern or time zone that is written out, before any evaluation does."""
    for node in walk(tree):
        try:
            match node:
                case Call(name) if name.isidentifier() and name not in _FUNCTIONS:
                    raise ValueError(f"there is no function {name}{_near(name, _FUNCTIONS)}")
                case Call("matches", (_, Literal(str(pattern))), True):
                    text.matches(Meter(allowance), "", pattern)
                case Call(name, (_, Literal(str(zone))), True) if name in times.CALENDAR:
                    times.zone(zone)
        except Undecided as fault:
            raise ValueError(str(fault)) from None


def _near(wrong: str, known: Collection[str]) -> str:
    return "".join(f"; you may mean {name}" for name in get_close_matches(wrong, known, n=1))


def advice_on(node: Node, around: frozenset[str] = frozenset()) -> Iterator[str]:
    """`around` are the functions that the node is inside."""
    match node:
        case Call(name) if name in SLIPS:
            yield SLIPS[name]
        case Call("/") if around.isdisjoint({*KEEPING_FRACTIONS, "int"}) and not _is_count(node):
            yield _DIVISION
        case Call("int", (Call("*", operands),)) if not all(map(_is_count, operands)):
            yield _CUT
        case Call("*", operands) if around.isdisjoint({*ROUNDING, "int"}) and not any(map(_is_count, operands)):
            yield _PRODUCT
    for child in children(node):
        yield from advice_on(child, around | {node.function} if isinstance(node, Call) else around)


def _is_count(node: Node) -> bool:
    """Whether the text alone shows that it is an integer."""
    match node:
        case Literal(value):
            return isinstance(value, int)
        case Call("+" | "-" | "*" | "/" | "%", operands):
            return all(map(_is_count, operands))
        case Call("round" | "roundEven" | "floor" | "ceil", operands):
            return len(operands) == 1
        case Call(function):
            return function in ("size", "int", "uint") or function.startswith("get")
    return False
