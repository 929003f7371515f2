"""An entry with its variables expanded. Two servers are equal when a reload has no reason to restart."""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias
from urllib.parse import urlsplit

from substrate.adapter import Secrets, SubstrateError
from substrate.base.network.proxies import Network
from substrate.config.secrets import header_fault, in_command, in_request
from substrate.config.variables import UnsetVariable, expand, read_env_file
from substrate.model import questions
from substrate.model.clientsession import ClientSession, Workspace
from substrate_adapters.mcp.oauth.settings import OAuth
from substrate_adapters.mcp.servers.entry import Entry, Era
from substrate_adapters.mcp.servers.environment import Inheritance, credentials_in, inherited
from substrate_adapters.mcp.servers.private import Private
from substrate_adapters.mcp.servers.words import programs, unfolded
from substrate_adapters.mcp.servers.workspace import FOLDER, folder_variables, handed_values, network_of, own_variables

if TYPE_CHECKING:
    from substrate_adapters.mcp.oauth.bearer import Bearer

_Transport: TypeAlias = Literal["streamable", "sse"]

_OPTIONAL = re.compile(r"\$\{\w+:-\}")


@dataclass(frozen=True, slots=True, repr=False)
class Command:
    program: str
    """A bare name or an absolute path, as is the first word of `launcher`."""
    args: tuple[str, ...]
    env: Mapping[str, str]
    cwd: Path
    user: str | None
    launcher: tuple[str, ...]
    install_env: Mapping[str, str] | None = None
    """In place of `env` for a first run, which fetches the server with the broker's logins and answers no agent."""
    withheld: tuple[str, ...] = ()
    """The broker's variables whose credentials it does not get."""
    of_client: frozenset[str] = frozenset()
    """The variables that it has only because its client has them."""
    umask: int = -1

    @property
    def words(self) -> list[str]:
        return unfolded([*self.launcher, self.program, *self.args])

    @property
    def user_folder(self) -> str:
        """What `~` means to it."""
        return self.env.get("HOME") or os.path.expanduser(f"~{self.user or ''}")  # noqa: PTH111


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    url: str
    headers: Mapping[str, str]
    transport: _Transport | None
    oauth: OAuth | None = None
    network: Network = field(default_factory=Network)
    bearer: Bearer | None = field(default=None, compare=False)
    """Where its tokens come from, once it is known whose they are."""

    @property
    def has_authorization(self) -> bool:
        return "@" in urlsplit(self.url).netloc or "authorization" in map(str.lower, self.headers)


@dataclass(frozen=True, slots=True)
class Server:
    target: Command | Endpoint
    shared: bool
    era: Era
    idle: float
    start_timeout: float | None
    secrets: Secrets = field(compare=False)
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    call_timeout: float | None = None
    forwards: frozenset[str] = frozenset()
    """The capabilities of callers that it may use."""
    private: Private | None = None
    """What it is to be kept from. None where there is no home, or where the server is only looked at."""
    stays: bool = False
    """An unused process is stopped only to make room."""
    per_session: bool = False
    client: ClientSession | None = field(default=None, compare=False)
    """The one session that it runs for."""
    agent: str | None = None
    """Whose session that is."""
    may_extend: Callable[[str], bool] | None = field(default=None, compare=False)
    """Whether that agent has the right to a method outside MCP."""
    project: Path | None = None
    """That session's folder, if the server has it and the session's variables."""

    def offers(self, tool: str) -> bool:
        return tool not in self.exclude_tools and (self.include_tools is None or tool in self.include_tools)


@dataclass(frozen=True, slots=True)
class Unusable:
    """An entry that is well formed, but cannot be honoured in this environment."""

    cause: str
    lacks_variable: bool = False


def resolve(
    entry: Entry,
    folder: Path,
    environment: Mapping[str, str],
    private: Private | None = None,
    workspace: Workspace | None = None,
) -> Server | Unusable:
    """`folder` is the config's. A workspace takes the place of that and of `environment`, so check it is allowed."""
    fields = _Fields(folder, own_variables(workspace) if workspace else environment, workspace)
    try:
        fields.settle_in(entry)
        from_file = fields.learn("env_file", entry.env_file)
        stored = fields.learn("variables_file", entry.variables_file)
        if workspace:
            fields.foremost = stored | fields.foremost
        target = _endpoint(entry, fields) if entry.url else _command(entry, fields, from_file)
    except _BadField as error:
        return Unusable(str(error), isinstance(error, _Unset))
    forwards = {name: getattr(entry, f"forward_{name}") for name in questions.METHODS}
    if workspace and "forward_roots" not in entry.model_fields_set:
        forwards["roots"] = True
    return Server(
        target,
        shared=entry.isolation == "shared",
        era=entry.protocol,
        idle=entry.idle,
        start_timeout=entry.start_timeout,
        secrets=Secrets(
            fields.secrets - fields.public, fields.given(), target.words if isinstance(target, Command) else ()
        ),
        include_tools=entry.include_tools,
        exclude_tools=entry.exclude_tools,
        call_timeout=entry.call_timeout,
        forwards=frozenset(name for name, forwarded in forwards.items() if forwarded),
        private=private,
        per_session=entry.isolation == "per-session",
        project=workspace.folder if workspace else None,
    )


class _BadField(Exception):
    pass


class _Unset(_BadField):
    pass


@dataclass(repr=False)
class _Fields:
    folder: Path
    environment: Mapping[str, str]
    workspace: Workspace | None
    start: Path | None = None
    """Where an imported server's client would have launched it."""
    foremost: dict[str, str] = field(default_factory=dict)
    """Values for references that come before the environment's."""
    public: set[str] = field(default_factory=set)
    secrets: set[str] = field(default_factory=set)
    learned: dict[str, str] = field(default_factory=dict)
    named: list[tuple[str, str]] = field(default_factory=list)

    def given(self) -> list[tuple[str, str]]:
        """What the server has, by its own names and by those of the variables that it came from."""
        return self.named + [(name, value) for name, value in self.variables.items() if value in self.secrets]

    @property
    def variables(self) -> dict[str, str]:
        return {**self.learned, **self.environment, **self.foremost}

    def settle_in(self, entry: Entry) -> None:
        if self.workspace:
            self.start = self.workspace.folder
            self.foremost = handed_values(self.workspace)
        elif entry.default_cwd:
            self.start = self.path(self.text("default_cwd", entry.default_cwd))
        if self.start:
            folders = folder_variables(self.foremost.get(FOLDER) or str(self.start))
            self.foremost, self.public = folders | self.foremost | {FOLDER: folders[FOLDER]}, set(folders.values())

    def learn(self, key: str, path: str | None) -> dict[str, str]:
        """Read a file of variables, for references to find if the environment lacks them."""
        try:
            variables = read_env_file(self.path(self.text(key, path))) if path else {}
        except SubstrateError as error:
            raise _BadField(f"`{key}`: {error.message}") from None
        self.learned = variables | self.learned
        return variables

    def text(self, key: str, text: str) -> str:
        try:
            return expand(text, self.variables, self.secrets, self.folder)
        except SubstrateError as error:
            raise _BadField(f"`{key}`: {error.message}") from None
        except UnsetVariable as unset:
            who = "client" if self.workspace else "broker"
            raise _Unset(
                f"The variable {unset.name}, used in `{key}`, is not set. Start the {who} with it set, "
                f"or in the broker's own config give it a default: ${{{unset.name}:-value}}."
            ) from None

    def words(self, key: str, words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.text(f"{key}[{index}]", word) for index, word in enumerate(words))

    def mapping(self, key: str, mapping: Mapping[str, str]) -> dict[str, str]:
        expanded = {name: self.text(f"{key}.{name}", value) for name, value in mapping.items()}
        return {name: value for name, value in expanded.items() if value or not _OPTIONAL.fullmatch(mapping[name])}

    def path(self, text: str, start: Path | None = None) -> Path:
        return (start or self.folder) / os.path.expanduser(text)  # noqa: PTH111 (Path's raises for an unknown user)

    def program(self, text: str, start: Path | None = None) -> str:
        return str(self.path(text, start)) if "/" in text else text


def _command(entry: Entry, fields: _Fields, from_file: dict[str, str]) -> Command:
    launcher = fields.words("launcher", entry.launcher)
    cwd = fields.path(fields.text("cwd", entry.cwd or "."), fields.start)
    program = fields.program(fields.text("command", entry.command or ""), cwd if fields.start else None)
    args = fields.words("args", entry.args)
    own = from_file | fields.mapping("env", entry.env)
    runs = programs(unfolded([*launcher, program, *args]))
    of_client = {name: value for name, value in fields.environment.items() if fields.workspace and name not in own}
    if fields.workspace:
        variables = Inheritance(of_client | own, None, {})
    else:
        variables = inherited(fields.environment, own, runs, same_user=not entry.user)
    command = Command(
        program=program,
        args=args,
        env=variables.serving,
        install_env=variables.installing,
        withheld=tuple(sorted(variables.withheld)),
        of_client=frozenset(of_client),
        umask=fields.workspace.umask if fields.workspace else -1,
        cwd=cwd,
        user=fields.text("user", entry.user) if entry.user else None,
        launcher=(fields.program(launcher[0]), *launcher[1:]) if launcher else (),
    )
    fields.secrets.update(in_command(command.args, command.env), from_file.values())
    fields.secrets.update(in_command((), variables.withheld))
    fields.named += [*of_client.items(), *credentials_in(of_client)]
    fields.named += [*own.items(), *credentials_in(own), *credentials_in(variables.withheld)]
    return command


def _endpoint(entry: Entry, fields: _Fields) -> Endpoint:
    url = fields.text("url", entry.url or "").strip()
    if not _is_web_address(url):
        raise _BadField("`url` is not an HTTP address. Write it like https://example.com/mcp.")
    headers = {name: value.strip() for name, value in fields.mapping("headers", entry.headers).items()}
    if fault := header_fault(headers):
        raise _BadField(fault)
    fields.secrets.update(in_request(url, headers))
    fields.named += [*headers.items(), ("url", url)]
    oauth = entry.oauth and entry.oauth.expanded(fields.text)
    transport: _Transport | None = None if not entry.type else "sse" if entry.type == "sse" else "streamable"
    network = network_of(fields.workspace) if fields.workspace else Network.of(fields.environment)
    endpoint = Endpoint(url, headers, transport, oauth, network)
    if oauth and endpoint.has_authorization:
        raise _BadField("It has `oauth`, and also an Authorization header or a password in `url`. Remove one.")
    return endpoint


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return url.isprintable() and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
