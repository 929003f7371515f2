"""Turns a tree into a function, once, so that an evaluation looks at no syntax."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, TypeAlias

from substrate.base.expressions import times, tree, values
from substrate.base.expressions.dialect import Dialect, Function, Meter
from substrate.base.expressions.tree import (
    Call,
    Literal,
    Name,
    Node,
    Select,
    path_of,
)
from substrate.base.expressions.values import (
    KINDS,
    Missing,
    Undecided,
    WrongType,
    as_bool,
    kind_of,
)

Names: TypeAlias = Mapping[str, Any]
Program: TypeAlias = Callable[[Names, Meter], Any]

_STEPS_A_FAULT = 10
_STEPS_A_LOOP = 10


def program_of(node: Node, dialect: Dialect) -> Program:
    match node:
        case Literal(value):
            constant = dialect.literal(value)
            return lambda names, meter: constant
        case Name(name):
            return _variable(name)
        case Select() if path := _dotted(node):
            return _path(path)
        case Select(target, field):
            return _select(program_of(target, dialect), field, _written(node))
        case tree.Has(target, field):
            holder = program_of(target, dialect)
            return lambda names, meter: field in _as_map(holder(names, meter), field)
        case Call():
            return _call(node, dialect)
        case tree.Logic(decisive, left, right):
            return _logic(decisive, program_of(left, dialect), program_of(right, dialect))
        case tree.Choice(condition, then, otherwise):
            test, yes, no = (program_of(part, dialect) for part in (condition, then, otherwise))
            return lambda names, meter: (yes if as_bool(test(names, meter)) else no)(names, meter)
        case tree.ListOf(items):
            parts = [program_of(item, dialect) for item in items]
            return lambda names, meter: [part(names, meter) for part in parts]
        case tree.MapOf():
            return _map(node, dialect)
        case tree.Loop():
            return _loop(node, dialect)


def _written(node: Node) -> str | None:
    path = path_of(node)
    return ".".join(path) if path else None


def _dotted(node: Node) -> tuple[str, ...] | None:
    """The parts of `a.b.c`, which cost no steps to follow."""
    if isinstance(node, Select):
        before = _dotted(node.target)
        return before and (*before, node.field)
    return (node.name,) if isinstance(node, Name) else None


def _path(path: tuple[str, ...]) -> Program:
    """Follows a path in one go if all of it is there. Otherwise it goes field by field, to find the fault."""
    select = _variable(path[0])
    for length, field in enumerate(path[1:], 2):
        select = _select(select, field, ".".join(path[:length]))

    def run(names: Names, meter: Meter) -> Any:
        value: Any = names
        for field in path:
            if not isinstance(value, dict) or field not in value:
                return select(names, meter)
            value = value[field]
        return value

    return run


def _variable(name: str) -> Program:
    def run(names: Names, meter: Meter) -> Any:
        if name in names:
            value = names[name]
            return times.of(value) if type(value) is datetime else value
        if name in values.TYPE_NAMES:
            return values.Type(name)
        raise WrongType(f"{name} means nothing there")

    return run


def _select(holder: Program, field: str, written: str | None) -> Program:
    def run(names: Names, meter: Meter) -> Any:
        value = holder(names, meter)
        try:
            return (value if type(value) is dict else _as_map(value, field))[field]
        except KeyError:
            raise Missing(field, written or f"field {field}") from None

    return run


def _as_map(value: Any, field: str) -> Any:
    if kind_of(value) != "map":
        raise WrongType(f"it looks for the field {field} in a value of the type {kind_of(value)}")
    return value


def _overloaded(name: str, dialect: Dialect) -> Function:
    forms = dialect.functions.get(name, {})

    def function(meter: Meter, *arguments: Any) -> Any:
        kinds = tuple(map(kind_of, arguments))
        if kinds not in forms:
            raise dialect.mismatch(name, kinds)
        return forms[kinds](meter, *arguments)

    return function


def _call(node: Call, dialect: Dialect) -> Program:
    name = node.function
    if node.is_method and f".{name}" in dialect.functions:
        name = f".{name}"
    function = _overloaded(name, dialect)
    parts = [program_of(argument, dialect.inside.get(name, dialect)) for argument in node.arguments]
    if node.is_method and len(parts) == 2 and isinstance(node.arguments[1], Literal):
        return _operation(dialect.functions.get(name, {}), function, *parts)  # a literal has no fault to come first
    if node.is_method:
        receiver, *others = parts

        def run(names: Names, meter: Meter) -> Any:
            arguments = [other(names, meter) for other in others]
            return function(meter, receiver(names, meter), *arguments)

        return run
    if len(parts) != 2:
        return lambda names, meter: function(meter, *[part(names, meter) for part in parts])
    if name == "[]":
        parts[0] = _indexable(parts[0], dialect)
    operation = _operation(dialect.functions.get(name, {}), function, *parts)
    written = _written(node)
    return _naming_missing(operation, node, written) if written else operation


def _operation(forms: Mapping[Any, Function], fallback: Function, left: Program, right: Program) -> Program:
    """Most of an expression is operators with two sides, so these look their form up directly."""

    def run(names: Names, meter: Meter) -> Any:
        one, other = left(names, meter), right(names, meter)
        return forms.get((KINDS[type(one)], KINDS[type(other)]), fallback)(meter, one, other)

    return run


def _indexable(target: Program, dialect: Dialect) -> Program:
    def run(names: Names, meter: Meter) -> Any:
        value = target(names, meter)
        if kind_of(value) not in ("list", "map"):
            raise dialect.mismatch("[]", (kind_of(value),))
        return value

    return run


def _naming_missing(lookup: Program, node: Call, written: str) -> Program:
    """`args['order-id']` has its key in the text, so a fault may name it."""

    def run(names: Names, meter: Meter) -> Any:
        try:
            return lookup(names, meter)
        except Missing as fault:
            raise (Missing(fault.key, written) if node.arguments[1] == Literal(fault.key) else fault) from None

    return run


def _logic(decisive: bool, left: Program, right: Program) -> Program:
    return lambda names, meter: _settle(decisive, ((left, names), (right, names)), meter)


def _settle(decisive: bool, tests: Iterable[tuple[Program, Names]], meter: Meter) -> bool:
    """One test that gives `decisive` settles it, even after a fault. Without one, any fault stands."""
    fault: Undecided | None = None
    stray: Any = False
    for test, names in tests:
        try:
            value = test(names, meter)
        except values.Fatal:
            raise
        except Undecided as why:
            meter.spend(_STEPS_A_FAULT)
            fault = why
            continue
        if value is decisive:
            return bool(value)
        if type(value) is not bool:
            stray = value
    if fault:
        raise fault
    as_bool(stray)
    return not decisive


def _map(node: tree.MapOf, dialect: Dialect) -> Program:
    entries = [(program_of(key, dialect), program_of(value, dialect)) for key, value in node.entries]
    filed_under = _overloaded("{}", dialect)

    def run(names: Names, meter: Meter) -> Any:
        built: dict[Any, Any] = {}
        for key, value in entries:
            place = filed_under(meter, built, key(names, meter))
            built[place] = value(names, meter)
        return built

    return run


def _loop(node: tree.Loop, dialect: Dialect) -> Program:
    target, test = program_of(node.target, dialect), program_of(node.test, dialect)
    result = node.result and program_of(node.result, dialect)
    each = _overloaded(node.macro, dialect)
    steps_a_turn = sum(1 for part in (node.test, node.result) if part for _ in tree.walk(part))
    decisive = node.macro == "exists"

    def turns(names: Names, meter: Meter) -> Iterator[Names]:
        meter.spend(_STEPS_A_LOOP)
        inner = dict(names)
        for inner[node.variable] in each(meter, target(names, meter)):
            meter.spend(steps_a_turn)
            yield inner

    def run(names: Names, meter: Meter) -> Any:
        if result:
            return [result(inner, meter) for inner in turns(names, meter) if as_bool(test(inner, meter))]
        if node.macro == "exists_one":
            return sum(as_bool(test(inner, meter)) for inner in turns(names, meter)) == 1
        if dialect.loops_pass_over_faults:
            return _settle(decisive, ((test, inner) for inner in turns(names, meter)), meter)
        return (any if decisive else all)(as_bool(test(inner, meter)) for inner in turns(names, meter))

    return run
