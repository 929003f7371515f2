"""The broker's own settings, and the `Config` that holds them together with every feature's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from substrate.base.network.addresses import Address
from substrate.base.strictjson import DEEPEST, MAX_DEPTH
from substrate.config.documents import Document
from substrate.config.source import Source
from substrate.config.types import Did, Duration, FilePath, Name, Patterns, Section, Setting, Size, Text, one_or_many
from substrate.config.variables import UnsetVariable, expand_url, is_path

T = TypeVar("T")

_Listen = Annotated[Text, AfterValidator(lambda text: str(Address.parse(text)))]
_Globs = Annotated[tuple[Text, ...], BeforeValidator(one_or_many)]


def _door_address(value: Any) -> str:
    return "off" if value in ("off", False) else str(Address.parse(str(value)))


def _checked_public_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query or parts.fragment:
        raise ValueError("write it like https://broker.example.com")
    return url.rstrip("/")


class Tls(Section):
    cert: FilePath
    """The certificate chain, in PEM."""
    key: FilePath
    """Its private key, in PEM."""


class Caps(Section):
    body: Size = Field(16 * 2**20, gt=0, le=2**28)
    """The largest arguments of one call."""
    result: Size = Field(64 * 2**20, gt=0, le=2**29)
    """The largest result of one call."""
    json_depth: int = Field(MAX_DEPTH, gt=0, le=DEEPEST)
    """How deep arguments may nest. At most 250."""
    calls_in_flight: int = Field(256, gt=0)
    """Unfinished calls of one agent. Built-in tools can still be called at this cap."""
    held: int = Field(100, gt=0)
    """Calls of one agent that wait for approval."""
    events: int = Field(10_000, ge=0)
    """Progress and log events kept for one call. Later ones are dropped."""
    webhooks: int = Field(10_000, ge=0)
    """A2A webhooks of one agent that still have notifications to get. With 0, the broker sends none."""
    children: int = Field(64, gt=0)
    """Wrapped servers' processes, all told. Unless this is set, those of imported servers do not count."""


class Timeouts(Section):
    call: Duration = 60.0
    """For a call that states none. It starts again whenever the tool reports progress."""
    longest_call: Duration = 86400.0
    """The most that a call may ask for, and the end of one that has no other deadline."""
    input: Duration = 600.0
    """How long a call waits for its caller to answer a request for input."""
    node: Duration = Field(10.0, ge=1)
    """How long a node may be silent before the others give it up, and close its calls."""
    drain: Duration = 30.0
    """How long running calls get to finish when the broker stops, or their provider is replaced."""


class Checkpoints(Section):
    path: FilePath
    """A folder for signed checkpoints of the ledger, best one that the broker's host cannot rewrite."""
    every: Duration = 3600.0
    """How often one is written."""


class Include(Section):
    path: FilePath
    """The client's file."""
    client: str | None = None
    """Whose file it is, such as cursor. The default is told from its path and content."""
    workspace: FilePath | None = None
    """The project that its servers work in. The default is the one that holds the file."""
    optional: bool = False
    """Whether the file may be missing."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data


@dataclass(frozen=True, slots=True)
class Included:
    source: Source
    owner: str
    """The program whose file it is, as people call it."""
    content: Any
    """What its reader made of it."""


class DeclaredAgent(Section):
    did: Did | None = None
    """Its public key. Without one, the broker makes a key in its home."""
    groups: Annotated[tuple[Name, ...], BeforeValidator(one_or_many)] = ()
    """The groups whose rights it has too."""
    allow: Patterns = ()
    """Its rights, each TOOL or TOOL:OBJECT as a glob."""


class DeclaredGroup(Section):
    allow: Patterns = ()
    """Its rights, each TOOL or TOOL:OBJECT as a glob."""


class SharedSettings(Section):
    """The settings that every node enforces alike, whichever of them loaded the config. They hold no secret."""

    chain_depth: int = Field(64, ge=1)
    """How many calls may lie above a call, each having caused the next."""


class Settings(SharedSettings):
    grpc: _Listen = "127.0.0.1:7450"
    """Where gRPC listens."""
    http: _Listen = "127.0.0.1:7451"
    """Where HTTP listens."""
    public_url: Annotated[str, AfterValidator(_checked_public_url)] | None = None
    """How outsiders reach the HTTP listener, if not by its own address."""
    public_grpc: _Listen | None = None
    """The same for the gRPC listener, as HOST:PORT. A2A cards give it."""
    allowed_hosts: _Globs = ()
    """Names that HTTP answers to, beside addresses, localhost and that of `public_url`."""
    allowed_origins: _Globs = ()
    """Web pages that may use it, such as https://*.example.com, beside its own and those on loopback."""
    doors: dict[str, Annotated[Text, BeforeValidator(_door_address)]] = Field(default_factory=dict)
    """For an HTTP path such as `mcp`: `off`, or the address of a listener of its own."""
    tls: Tls | None = None
    """Serves both listeners over TLS."""
    store: str | None = None
    """sqlite:PATH or postgresql://HOST/DATABASE. The default is substrate.db in the home."""
    include: Annotated[
        tuple[Include, ...], BeforeValidator(one_or_many, json_schema_input_type=list[Include | str] | str)
    ] = ()
    """MCP clients' config files, whose servers are served too."""
    caps: Caps = Caps()
    """Limits on sizes and counts."""
    timeouts: Timeouts = Timeouts()
    """How long calls, nodes and a stop may take."""
    checkpoints: Checkpoints | None = None
    """Saves signed checkpoints of the ledger outside the store."""
    agents: dict[Name, DeclaredAgent] = Field(default_factory=dict)
    """Agents kept in version control. The CLI can only pause or revoke these, and issue their tokens."""
    groups: dict[Name, DeclaredGroup] = Field(default_factory=dict)
    """Rights that every member of a group holds."""
    unchecked: Patterns = ()
    """Tools whose input schema is broken, and whose arguments are passed on without being checked against it."""


@dataclass(frozen=True, slots=True)
class Config:
    """One checked config, with all the files that it names. A reload makes a new one."""

    settings: Settings
    sections: Mapping[str, Any]
    """The adapters' sections that the file has, validated, by their keys."""
    source: Source
    """`source.error(path, problem)` makes an error that names file, line and key."""
    hash: str
    """SHA-256 of the file and those that it includes, as receipts give it."""
    included: tuple[Included, ...] = ()
    """The key path `("include", N, ...)` leads into the Nth of these."""
    documents: Mapping[str, tuple[Document, ...]] = field(default_factory=dict)
    """What the files under a key such as `protocols` define, all checked."""
    shared_keys: frozenset[str] = frozenset()
    """The top-level keys that every node enforces alike."""
    policy_from: str | None = None
    """The hash of the config that those keys' values are from, if another node has loaded a later one."""

    def __getitem__(self, setting: Setting[T]) -> T:
        """The value of a feature's key, or its default."""
        value: T = getattr(self.settings, setting.key)
        return value

    @property
    def warnings(self) -> list[str]:
        """About its documents, each with its file and line."""
        return [warning for some in self.documents.values() for document in some for warning in document.warnings]

    @property
    def owner(self) -> str | None:
        """The program whose file this is, if it stands in for a config of our own."""
        return self.included[0].owner if self.included and not self.settings.include else None

    @property
    def folder(self) -> Path:
        return self.source.path.parent

    @property
    def store_url(self) -> str | None:
        try:
            store = self.settings.store and expand_url(self.settings.store, self.folder)
        except UnsetVariable as unset:
            raise self.source.error(("store",), f"the variable {unset.name} is not set.") from None
        if store == "":
            raise self.source.error(("store",), "this is empty. Give a store, or leave the key out.")
        if store is None or not is_path(store):
            return store
        return str(self.folder / Path(store.removeprefix("sqlite:").removeprefix("//")).expanduser())
