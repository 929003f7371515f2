"""Workflows from Python. The keys are the file's, in the order given, and so the version is the file's too."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, TypedDict, Unpack

from substrate.base import strictjson, textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.documents import document_of
from substrate.features.workflows.checker import checked

_FIELD = re.compile(
    r"(?!(?:true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return"
    r"|var|void|while)$)[A-Za-z_]\w*",
    re.ASCII,
)


def _operator(sign: str, *, reflected: bool = False) -> Callable[[Ref, object], Ref]:
    def apply(self: Ref, other: object) -> Ref:
        left, right = (other, self) if reflected else (self, other)
        return Ref(f"{_operand(left)} {sign} {_operand(right)}")

    return apply


class Ref:
    """A CEL expression, such as `Ref("item")`. Index it, compare it, or put it in an f-string."""

    def __init__(self, source: str, *, closed: bool | None = None) -> None:
        """A `closed` expression needs no brackets around it."""
        self.source = source
        self._closed = bool(re.fullmatch(r"[\w.]+", source)) if closed is None else closed

    @staticmethod
    def literal(value: object) -> Ref:
        """Data that stays as it is, also where its text has `${{`."""
        return Ref(_operand(value), closed=isinstance(value, str | Mapping | list | tuple))

    def __getitem__(self, key: str | int | Ref) -> Ref:
        access = f".{key}" if isinstance(key, str) and _FIELD.fullmatch(key) else f"[{_operand(key)}]"
        return Ref(_operand(self) + access, closed=True)

    def __invert__(self) -> Ref:
        return Ref(f"!{_operand(self)}")

    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __and__, __or__ = _operator("&&"), _operator("||")
    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self.source} has no value until the run. Use `when`, and &, | and ~ for and, or and not.")

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self.source} has no value until the run. Use `for_each`.")

    def __str__(self) -> str:
        return f"${{{{ {self.source} }}}}"

    def __repr__(self) -> str:
        return f"Ref({self.source!r})"


@dataclass(frozen=True, slots=True)
class Added:
    """A step, as later ones refer to it."""

    name: str

    @property
    def value(self) -> Ref:
        return Ref("steps")[self.name]["value"]

    @property
    def state(self) -> Ref:
        return Ref("steps")[self.name]["state"]

    @property
    def error(self) -> Ref:
        return Ref("steps")[self.name]["error"]


class StepKeys(TypedDict, total=False):
    description: str
    needs: Added | Sequence[Added]
    when: Ref | str
    for_each: Ref | Sequence[Any]
    concurrency: int
    repeat: Mapping[str, Any]
    success: Ref | str | Mapping[str, Any]
    on_error: Literal["fail", "continue"]
    undo: str | Mapping[str, Any]
    call: str
    with_: Ref | Mapping[str, Any]
    timeout: str | float
    retry: int | Mapping[str, Any]
    value: Any
    sleep: Ref | str | float
    signal: str | Mapping[str, Any]
    approval: str | Mapping[str, Any]
    conversation: Mapping[str, Any]
    steps: Steps
    output: Any
    route: Sequence[StepKeys]
    agent: Mapping[str, Any]
    plan: Mapping[str, Any]


class Steps:
    """A block, to give as a step's `steps`."""

    def __init__(self) -> None:
        self._steps: JsonObject = {}

    def step(self, name: str, /, **keys: Unpack[StepKeys]) -> Added:
        """Add a step. `with_` is the file's `with`."""
        if name in self._steps:
            raise SubstrateError(Reason.BAD_CONFIG, f"There is a step {name} already. Rename one.")
        self._steps[name] = _as_in_file(keys)
        return Added(name)


class Workflow(Steps):
    input = Ref("input")

    def __init__(
        self,
        name: str,
        *,
        description: str | None = None,
        input: Mapping[str, Any] | None = None,
        timeout: str | float | None = None,
    ) -> None:
        super().__init__()
        self._head = {"workflow": name, "description": description, "input": input, "timeout": timeout}
        self.output: Any = None

    def to_json(self) -> JsonObject:
        """Its data, as `substrate.workflow_run` takes it. Raises BAD_CONFIG, with a line for each fault."""
        keys = self._head | {"steps": self._steps, "output": self.output}
        data = {key: value for key, value in keys.items() if value is not None}
        plain: JsonObject = strictjson.load(strictjson.dumps(data, default=_encoded, allow_nan=False))
        checked(plain)
        return plain

    @property
    def version(self) -> str:
        return document_of("", self.to_json()).version

    def save(self, path: str | Path) -> None:
        """Write it as JSON, for the config's `workflows` and for `substrate workflow`."""
        textfile.replace_file(
            Path(path), strictjson.dumps(self.to_json(), indent=2, ensure_ascii=False).encode() + b"\n"
        )


def _as_in_file(keys: Mapping[str, Any]) -> JsonObject:
    step = {"with" if key == "with_" else key: value for key, value in keys.items()}
    if needs := step.get("needs"):
        step["needs"] = needs.name if isinstance(needs, Added) else [one.name for one in needs]
    if route := step.get("route"):
        step["route"] = [_as_in_file(case) for case in route]
    return step


def _encoded(value: object) -> Any:
    match value:
        case Ref():
            return str(value)
        case Steps():
            return value._steps
        case Mapping():
            return dict(value)
        case Added():
            raise TypeError(f"The step {value.name} is no value. Use its `value`.")
    raise TypeError(f"A workflow holds only JSON, and no {type(value).__name__}.")


def _operand(value: object) -> str:
    match value:
        case Ref():
            return value.source if value._closed else f"({value.source})"
        case Mapping():
            return "{" + ", ".join(f"{_operand(key)}: {_operand(one)}" for key, one in value.items()) + "}"
        case list() | tuple():
            return f"[{', '.join(map(_operand, value))}]"
    return strictjson.dumps(value, ensure_ascii=False, allow_nan=False, default=_encoded)
