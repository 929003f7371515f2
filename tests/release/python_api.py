"""The facts of a Python module: what its `__all__` names, with each public member and parameter."""

import ast
import dataclasses
import inspect
import textwrap
from enum import Enum
from functools import cached_property

# Users build these. Other classes are only handed to them, so how those are built is private.
BUILT = {
    *("AsyncBroker", "AsyncClient", "Broker", "Client", "Signed", "Steps", "SubstrateError", "Unanswered", "Workflow"),
    *("Adapter", "Draft", "Lack", "NoAnswer", "NotDelivered", "Notice", "ProviderPlan", "ProviderStatus", "Secrets"),
    *("Check", "Ref", "Setting", "Tool", "UnusableProvider"),
}
# Of these, the broker uses more than is promised. docs/reference/compatibility.md has the same table.
IN_PART = {
    "Adapter": [
        *("check", "checks", "close", "host", "kind", "lacks", "plan", "routes", "run"),
        *("sections", "settings", "tables", "toolsets"),
    ],
    "BuiltinCall": ["agent", "id", "tx"],
    "Caller": ["name"],
    "Config": ["folder", "sections"],
    "Gateway": ["authenticate", "call", "cancel", "tools", "while_valid"],
    "Home": ["path"],
    "Host": ["config", "door_url", "gateway", "home", "notify", "store"],
    "Kind": ["ACTION", "CHANGE", "QUERY"],
    "Request": ["arguments", "caller", "route"],
    "Route": ["config", "name"],
    "Section": [],
    "Setting": ["default", "description", "key", "kind", "shared"],
    "Tool": ["definition", "idempotent", "listed", "name", "timeout"],
}
PROVISIONAL = {"python substrate.adapter.Gateway .call follow", "python substrate.Ref () closed"}
SUBCLASSED = {"Adapter", "Provider"}


def of_module(module):
    facts = {}
    for name in module.__all__:
        thing, where = getattr(module, name), f"python {module.__name__}.{name}"
        if inspect.isclass(thing) and _is_ours(thing, module):
            facts |= _of_class(where, thing, module)
        else:
            facts |= _of_function(where, thing) if inspect.isfunction(thing) else {where: {}}
    return {name: traits for name, traits in facts.items() if name not in PROVISIONAL}


def _is_ours(kind, module):
    return kind.__module__.startswith(("substrate", module.__name__))


def _of_class(where, kind, module):
    facts = {where: {}}
    if issubclass(kind, BaseException):
        facts |= {f"{where} is {base.__name__}": {} for base in kind.__mro__[1:-2]}
    for base in reversed([base for base in kind.__mro__ if _is_ours(base, module)]):
        attributes = _attributes(base)
        for name in {*vars(base), *attributes} & set(IN_PART.get(kind.__name__, [*vars(base), *attributes])):
            member = vars(base).get(name)
            if not name.startswith("_") or name in _PROTOCOLS:
                facts |= _of_member(f"{where} .{name}", member, attributes.get(name))
                if kind.__name__ in SUBCLASSED and name in getattr(kind, "__abstractmethods__", ()):
                    facts[f"{where} .{name}"]["required"] = True
    if kind.__name__ in BUILT:
        facts |= _of_constructor(f"{where} ()", kind)
    return facts


_PROTOCOLS = {"__aenter__", "__aexit__", "__aiter__", "__enter__", "__exit__", "__getitem__", "__iter__"}


def _of_member(where, member, annotation):
    if isinstance(member, Enum):
        return {where: {"value": member.value}}
    if isinstance(member, property | cached_property):
        annotation = _definition(getattr(member, "fget", None) or member.func).returns
    elif inspect.isfunction(function := getattr(member, "__func__", member)):
        return _of_function(where, function)
    return {where: {"kind": "attribute"} | _types("gives", annotation)}


def _attributes(kind):
    """Those that its body declares or its `__init__` sets, with their annotations."""
    found = {}
    for statement in _definition(kind).body:
        if isinstance(statement, ast.AnnAssign):
            found[statement.target.id] = statement.annotation
        elif getattr(statement, "name", "") == "__init__":
            stores = (one for one in ast.walk(statement) if isinstance(getattr(one, "ctx", None), ast.Store))
            found |= {one.attr: None for one in stores if ast.unparse(one).startswith("self.") and hasattr(one, "attr")}
    return found


def _of_constructor(where, kind):
    if not dataclasses.is_dataclass(kind):
        return _of_function(where, kind.__init__) if inspect.isfunction(kind.__init__) else {where: {}}
    promised = IN_PART.get(kind.__name__)
    facts = {where: {}} | _of_parameters(where, inspect.signature(kind), _attributes(kind))
    if promised is None:
        return facts
    # With fields in between that may go, only the first can be given by position.
    return {
        name: {trait: value for trait, value in traits.items() if trait != "position" or value == 0}
        for name, traits in facts.items()
        if name == where or name.rpartition(" ")[2] in promised
    }


def _of_function(where, function):
    definition = _definition(function)
    annotations = {one.arg: one.annotation for one in ast.walk(definition.args) if isinstance(one, ast.arg)}
    traits = {"kind": "coroutine" if inspect.iscoroutinefunction(function) else "function"}
    parameters = _of_parameters(where, inspect.signature(function), annotations)
    # A blocking method that borrows its parameters states its own return type, if that differs.
    own = inspect.unwrap(function, stop=lambda one: one.__code__.co_name == function.__name__)
    return {where: traits | _types("gives", _definition(own.__code__).returns)} | parameters


def _of_parameters(where, signature, annotations):
    facts = {}
    given = [one for one in signature.parameters.values() if one.name not in ("self", "cls")]
    for position, one in enumerate(given):
        name, traits = one.name, _types("accepts", annotations.get(one.name))
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            name = "*" if one.kind is one.VAR_POSITIONAL else "**"
        elif one.default is one.empty:
            traits["required"] = True
        else:
            traits["default"] = repr(one.default) if " at 0x" not in repr(one.default) else "an object"
        if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD):
            traits["position"] = position
        facts[f"{where} {f'#{position}' if one.kind is one.POSITIONAL_ONLY else name}"] = traits
    return facts


def _definition(thing):
    """Annotations are read as they are written, because how Python prints them differs between its versions."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _types(trait, annotation):
    def either(node):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):  # a forward reference
            return either(ast.parse(node.value, mode="eval").body)
        return [*either(node.left), *either(node.right)] if isinstance(node, ast.BinOp) else [ast.unparse(node)]

    names = either(annotation) if annotation else ["Any"]
    return {} if "Any" in names else {trait: sorted(names)}
