"""What `check` says of an expression that can be loaded, but may not give what its author expects."""

from collections.abc import Iterator

from substrate.base.expressions.current import SLIPS
from substrate.base.expressions.numbers import KEEPING_FRACTIONS, ROUNDING
from substrate.base.expressions.tree import Call, Literal, Node, children

_DIVISION = (
    "`/` drops the remainder if both sides are integers, so 25 / 2 is 12. For money write round(a / b, 2), which keeps "
    "it, and to drop it always, int(a / b)"
)
_CUT = "int() cuts off the fraction, so 1998.9 gives 1998. For the nearest whole number, write round(x)"
_PRODUCT = "`*` is exact decimal arithmetic, and keeps every place. For money, write round(a * b, 2)"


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
