"""From the text of an expression to its tree. The grammar is CEL's, without protocol buffers' messages."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from substrate.base.expressions import numbers
from substrate.base.expressions.tree import Call, Choice, Has, ListOf, Literal, Logic, Loop, MapOf, Name, Node, Select
from substrate.base.expressions.values import Uint, Undecided

_T = TypeVar("_T")

_DEEPEST, _MOST_OPERATORS = 16, 200
_CONSTANTS = {"true": True, "false": False, "null": None}
_RESERVED = "as break const continue else for function if import let loop package namespace return var void while"
_PRECEDENCE = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">=", "in"), ("+", "-"), ("*", "/", "%"))
_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r\n\f]+|//[^\n]*)
    |(?P<string>[bB]?(?:
        [rR](?:'{3}.*?'{3}|"{3}.*?"{3}|'[^'\r\n]*'|"[^"\r\n]*")
        |'{3}(?:\\.|[^\\])*?'{3}|"{3}(?:\\.|[^\\])*?"{3}
        |'(?:\\.|[^'\\\r\n])*'|"(?:\\.|[^"\\\r\n])*"))
    |(?P<number>0x[0-9a-fA-F]+[uU]?|[0-9]+[uU]|(?:[0-9]*\.)?[0-9]+(?:[eE][+-]?[0-9]+)?)
    |(?P<constant>(?:true|false|null)\b)
    |(?P<operator>&&|\|\||[=!<>]=|in\b|[-+*/%!<>?.(\[{])
    |(?P<name>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<quoted>`[-A-Za-z0-9_./ ]+`)
    |(?P<mark>[)\]},:])""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_PIECE = re.compile(r"\\(?:[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)|[^\\]+", re.DOTALL)
_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


class Parsed(NamedTuple):
    tree: Node
    length: int
    """In tokens."""


def parse(source: str) -> Parsed:
    """Raises `ValueError`."""
    tokens = list(_tokens(source))
    _check_shape(tokens)
    return Parsed(_Parser(source, tokens).whole(), len(tokens))


def _tokens(source: str) -> Iterator[_Token]:
    at = 0
    while at < len(source):
        found = _TOKEN.match(source, at)
        if found is None:
            raise _not_cel(source, at)
        if found.lastgroup != "blank":
            yield _Token(found.lastgroup or "", found[0], at)
        at = found.end()


def _not_cel(source: str, at: int) -> ValueError:
    *earlier, line = source[:at].split("\n")
    place = f"character {len(line) + 1}" + (f" of its line {len(earlier) + 1}" if earlier else "")
    return ValueError(f"this is not CEL: look at {place}")


def _check_shape(tokens: list[_Token]) -> None:
    """The parser and the evaluator both recurse."""
    if sum(token.kind == "operator" for token in tokens) > _MOST_OPERATORS:
        raise ValueError(f"an expression may have {_MOST_OPERATORS} operators at most")
    closers: list[str] = []
    for token in tokens:
        if closer := {"(": ")", "[": "]", "{": "}"}.get(token.text):
            closers.append(closer)
        elif token.text in (")", "]", "}") and (not closers or closers.pop() != token.text):
            raise ValueError(f"this is not CEL: a {token.text} closes nothing")
        if len(closers) > _DEEPEST:
            raise ValueError(f"an expression may nest {_DEEPEST} deep at most")
    if closers:
        raise ValueError(f"this is not CEL: a {closers[-1]} is missing")


class _Parser:
    """One method for each rule of the grammar, the loosest first."""

    def __init__(self, source: str, tokens: list[_Token]) -> None:
        self._source = source
        self._ahead = [_Token("end", "", len(source)), *reversed(tokens)]

    def whole(self) -> Node:
        tree = self._choice()
        self._expect("")
        return tree

    def _choice(self) -> Node:
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        then = self._binary(0)
        self._expect(":")
        return Choice(condition, then, self._choice())

    def _binary(self, level: int) -> Node:
        if level == len(_PRECEDENCE):
            return self._unary()
        left = self._binary(level + 1)
        while sign := self._take(*_PRECEDENCE[level]):
            right = self._binary(level + 1)
            left = (
                Logic(sign.text == "||", left, right) if sign.text in ("||", "&&") else Call(sign.text, (left, right))
            )
        return left

    def _unary(self) -> Node:
        sign = None if self._is_at_negative_number() else self._take("!", "-")
        if sign is None:
            return self._member()
        count = 1
        while not self._is_at_negative_number() and self._take(sign.text):
            count += 1
        operand = self._member()
        return Call(sign.text, (operand,)) if count % 2 else operand

    def _member(self) -> Node:
        node = self._primary()
        while opener := self._take(".", "["):
            if opener.text == "[":
                node = Call("[]", (node, self._choice()))
                self._expect("]")
            elif self._ahead[-1].kind == "quoted":
                node = Select(node, self._ahead.pop().text.strip("`"))
            else:
                name = self._name()
                node = self._method(node, name) if self._take("(") else Select(node, name.text)
        return node

    def _method(self, target: Node, name: _Token) -> Node:
        first = self._ahead[-1]
        arguments = self._arguments()
        match name.text, arguments:
            case "all" | "exists" | "exists_one" | "existsOne", (Name(variable), test):
                return Loop(name.text.replace("One", "_one"), target, variable, test)
            case "filter", (Name(variable), test):
                return Loop("map", target, variable, test, Name(variable))
            case "map", (Name(variable), result):
                return Loop("map", target, variable, Literal(True), result)
            case "map", (Name(variable), test, result):
                return Loop("map", target, variable, test, result)
            case "all" | "exists" | "exists_one" | "existsOne" | "filter" | "map", _:
                raise ValueError(f"{self._fault(first)}. Write a loop like list.{name.text}(item, item > 0)")
        return Call(name.text, (target, *arguments), is_method=True)

    def _primary(self) -> Node:
        if self._take("("):
            inner = self._choice()
            self._expect(")")
            return inner
        if self._take("["):
            return ListOf(self._series(self._choice, "]"))
        if self._take("{"):
            return MapOf(self._series(self._entry, "}"))
        if self._take("."):
            self._name()
            return Call(".", self._arguments() if self._take("(") else ())
        if self._ahead[-1].kind != "name":
            return self._literal()
        name = self._name()
        if name.text in _RESERVED.split():
            raise self._fault(name)
        return self._function(name) if self._take("(") else Name(name.text)

    def _function(self, name: _Token) -> Node:
        first = self._ahead[-1]
        match name.text, self._arguments():
            case "has", (Select(target, field),):
                return Has(target, field)
            case "has", (_,):
                raise ValueError(f"{self._fault(first)}. Write has(map.field), or 'field' in map")
            case _, arguments:
                return Call(name.text, arguments)

    def _literal(self) -> Literal:
        is_negative = self._is_at_negative_number() and self._take("-")
        token = self._ahead.pop()
        if token.kind == "constant":
            return Literal(_CONSTANTS[token.text])
        try:
            if token.kind == "string":
                return Literal(_string(token.text))
            if token.kind == "number":
                return Literal(numbers.negated(_number(token.text)) if is_negative else _number(token.text))
        except (KeyError, ValueError, OverflowError, Undecided):
            pass
        raise self._fault(token)

    def _entry(self) -> tuple[Node, Node]:
        key = self._choice()
        self._expect(":")
        return key, self._choice()

    def _arguments(self) -> tuple[Node, ...]:
        return self._series(self._choice, ")")

    def _series(self, item: Callable[[], _T], closer: str) -> tuple[_T, ...]:
        """A comma may follow the last item, or stand alone."""
        items = [] if self._ahead[-1].text in (",", closer) else [item()]
        while self._take(",") and items and self._ahead[-1].text != closer:
            items.append(item())
        self._expect(closer)
        return tuple(items)

    def _is_at_negative_number(self) -> bool:
        """Its sign is part of it, or the least 64-bit integer could not be written."""
        return self._ahead[-1].text == "-" and self._ahead[-2].kind == "number" and self._ahead[-2].text[-1] not in "uU"

    def _name(self) -> _Token:
        if self._ahead[-1].kind != "name":
            raise self._fault(self._ahead[-1])
        return self._ahead.pop()

    def _take(self, *texts: str) -> _Token | None:
        return self._ahead.pop() if self._ahead[-1].text in texts else None

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise self._fault(self._ahead[-1])

    def _fault(self, token: _Token) -> ValueError:
        return _not_cel(self._source, token.at)


def _number(text: str) -> Any:
    if text[-1] in "uU":
        return Uint(_number(text[:-1]))
    if text.startswith("0x"):
        return int(text, 16)
    return int(text) if text.isdigit() else numbers.double(numbers.parse(text))


def _string(text: str) -> str | bytes:
    quoted = text.lstrip("bBrR")
    prefix = text.removesuffix(quoted).lower()
    quotes = 3 if quoted.startswith(("'''", '"""')) else 1
    body = quoted[quotes:-quotes]
    if "r" in prefix:
        return body.encode() if "b" in prefix else body
    data = b"".join(_unescaped(piece, "b" in prefix) for piece in _PIECE.findall(body))
    return data if "b" in prefix else data.decode()


def _unescaped(piece: str, in_bytes: bool) -> bytes:
    """As UTF-8. In bytes, a number stands for one byte, and in a string for one character."""
    if piece[0] != "\\":
        return piece.encode()
    if len(piece) == 2 or (in_bytes and piece[1] in "uU"):
        return _ESCAPES[piece[1]].encode()
    code = int(piece[1:], 8) if piece[1].isdigit() else int(piece[2:], 16)
    return bytes([code]) if in_bytes else chr(code).encode()
