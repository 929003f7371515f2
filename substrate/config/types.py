"""The kinds of value that a config holds."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema

from substrate.base.names import check_name
from substrate.base.units import parse_duration, parse_size
from substrate.config.documents import Document
from substrate.config.source import Source, Spelled
from substrate_identity import PublicKey


@cache
def descriptions_of(model: type) -> dict[str, str]:
    """Fields' descriptions, from the docstrings below them, with those of the fields that it inherits.

    pydantic can read these itself, but does so as each class is made, which took a fifth of the broker's start.
    """
    found: dict[str, str] = {}
    for base in reversed(model.__bases__):
        found |= descriptions_of(base)
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except (OSError, TypeError, SyntaxError):  # it was made without source, or its indentation cannot be undone
        return found
    for statements in pairwise(getattr(definition, "body", ())):
        match statements:
            case (
                ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                found[name] = inspect.cleandoc(text)
    return found


T = TypeVar("T")

# The did:keys are those of X25519, P-256, P-384, P-521 and secp256k1.
_OUTSIDE_DIDS = ("did:peer:", "did:web:", *(f"did:key:z{start}" for start in ("6LS", "Dna", "82L", "2J9", "Q3s")))
_DID = re.compile(r"did:[a-z]+:[A-Za-z0-9._:%=-]*[A-Za-z0-9._=-]")
_LONGEST_DID = 2048


@dataclass(frozen=True)
class Setting(Generic[T]):
    """A top-level key of the config. A feature lists it in its `settings`, and reads it as `config[SETTING]`."""

    key: str
    kind: Any
    """The type that pydantic checks its value against."""
    default: T
    description: str | None = None
    _: KW_ONLY
    shared: bool = False
    """Every node enforces the value that was loaded last, by whichever node. It is kept in the store, in the clear."""
    secret: tuple[str, ...] = ()
    """Keys within a shared section that are never stored, so that each node keeps its own."""
    read: Callable[[Source], Document] | None = None
    """For a key that names files and folders. What this makes of each file is in `Config.documents`."""


class Section(BaseModel):
    """A mapping in the config. An unknown key is an error, and a key with no value counts as absent."""

    # Deferred, because a start needs only the whole config's validator, and not one for each of its parts.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    agent_keys: ClassVar[tuple[str, ...]] = ()
    """In a top-level section, the keys that name an agent. An operator is told if there is no such agent."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return {} if data is None else data

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, text in descriptions_of(cls).items():
            if (field := cls.model_fields.get(name)) and (key := field.alias or name) in properties:
                properties[key].setdefault("description", text)
        return schema


def _as_written(value: Any) -> Any:
    if isinstance(value, Spelled):
        return value.spelling
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | Decimal) else value


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path.cwd()
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path} begins with the home folder of a user who does not exist") from None


def _checked_did(did: str) -> str:
    """Only a door that can resolve an outside party's DID looks at more than its form."""
    if not did.startswith(_OUTSIDE_DIDS):
        return PublicKey.from_did(did).did
    if len(did) > _LONGEST_DID or not _DID.fullmatch(did):
        raise ValueError(f"{did[:80]!r} is not a DID of up to {_LONGEST_DID} characters, without a path or a fragment")
    return did


def check_pattern(pattern: str) -> str:
    tool, colon, thing = pattern.partition(":")
    if not tool or (colon and not thing) or len(pattern) > 1024 or re.search(r"[\s,]", tool) or "\0" in pattern:
        raise ValueError(f"{pattern[:80]!r} is not a right; write one TOOL or TOOL:OBJECT, such as files.read_*")
    if "." not in tool and "*" not in tool:
        raise ValueError(f"{pattern!r} matches no tool, as their names are provider.tool; you may mean {tool}.*")
    return pattern


def distinct_names(kind: str) -> AfterValidator:
    """For a list of entries that may have a `name`. `kind` is what they are, in the plural."""

    def check(entries: tuple[Any, ...]) -> tuple[Any, ...]:
        names = [entry.name for entry in entries if entry.name]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two {kind} are called {twice[0]}; rename one")
        return entries

    return AfterValidator(check)


def one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})
_DURATION = WithJsonSchema({"type": ["string", "number"], "examples": ["30s"]})
_SIZE = WithJsonSchema({"type": ["string", "number"], "examples": ["16MiB"]})

Text = Annotated[str, BeforeValidator(_as_written), _SCALAR]
"""A string, also where YAML sees a number: `1.10` and `007` keep their spelling."""
Duration = Annotated[float, BeforeValidator(lambda value: parse_duration(str(value))), _DURATION]
"""Seconds, written like `30s` or `5m`."""
Size = Annotated[int, BeforeValidator(lambda value: parse_size(str(value))), _SIZE]
"""Bytes, written like `16MiB`."""
FilePath = Annotated[Path, BeforeValidator(_as_written), AfterValidator(_from_config_folder)]
"""An absolute path. A relative one starts at the config's folder."""
Name = Annotated[str, BeforeValidator(_as_written), AfterValidator(check_name)]
Did = Annotated[str, AfterValidator(_checked_did)]
Pattern = Annotated[str, AfterValidator(check_pattern)]
Patterns = Annotated[tuple[Pattern, ...], BeforeValidator(one_or_many)]
Paths = Annotated[tuple[FilePath, ...], BeforeValidator(one_or_many, json_schema_input_type=list[str] | str)]
