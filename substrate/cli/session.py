"""The options that say which broker a command speaks to, and as whom."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from substrate.client.blocking import Client
from substrate.home import Home
from substrate.strictjson import JsonObject

_PANEL = "Connection"
HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="The broker's folder. Default: $SUBSTRATE_HOME or ~/.substrate."),
]
_NO_DEFAULT_AGENT = {
    "agent_": Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Act as this agent.", rich_help_panel=_PANEL)
    ]
}
_OPTIONS: dict[str, Any] = {
    "agent_": Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="Act as this agent. Default: operator.", rich_help_panel=_PANEL),
    ],
    "home_": HomeOption,
    "url_": Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="HOST:PORT, or grpcs://HOST:PORT for TLS.", rich_help_panel=_PANEL),
    ],
    "key_": Annotated[
        Path | None, typer.Option("--key", metavar="FILE", help="Sign with this key.", rich_help_panel=_PANEL)
    ],
    "ca_": Annotated[
        Path | None, typer.Option("--ca", metavar="FILE", help="Trust this certificate.", rich_help_panel=_PANEL)
    ],
    "json_": Annotated[bool | None, typer.Option("--json", help="Print data only, as JSON.")],
}


@dataclass
class Session:
    home: Home
    json: bool = False
    agent: str | None = None
    url: str | None = None
    key: Path | None = None
    ca: Path | None = None
    _client: Client | None = field(default=None, init=False)

    @property
    def client(self) -> Client:
        """Connects on first use. Any request may raise BROKER_UNREACHABLE."""
        if self._client is None:
            self._client = Client(self.agent, home=self.home.path, url=self.url, key=self.key, ca=self.ca)
        return self._client

    def ask(self, tool: str, /, **arguments: Any) -> Any:
        """Call a built-in and return its value. Arguments that are None are left out."""
        return self.client.call(tool, {name: value for name, value in arguments.items() if value is not None}).value

    def pages(self, tool: str, field: str, /, **arguments: Any) -> Iterator[list[JsonObject]]:
        """Each page of a built-in's listing, which is asked for only once the one before has been used."""
        cursor = None
        while True:
            page = self.ask(tool, cursor=cursor, **arguments)
            yield page[field]
            if (cursor := page["next"]) is None:
                return

    def listing(self, tool: str, field: str, most: int | None = None, /, **arguments: Any) -> list[JsonObject]:
        """The first `most` items of a built-in's listing, or all."""
        return list(islice(chain.from_iterable(self.pages(tool, field, **arguments)), most))

    def widest(self, tool: str) -> str:
        """The tool over everyone's things for those who may use it, and over one's own for the rest.

        Trying the operator's first would put a refusal in the ledger for everybody else.
        """
        found = self.ask("substrate.find_tools", query=tool, provider="admin", limit=50)["tools"]
        return f"admin.{tool}" if any(one["name"] == f"admin.{tool}" for one in found) else f"substrate.{tool}"

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, gathered into its first parameter.

    One whose help says "Needs --as" refuses to act as the operator by omission, so it is shown no such default.
    """
    options = _OPTIONS | _NO_DEFAULT_AGENT if "Needs --as" in (command.__doc__ or "") else _OPTIONS
    hints = get_type_hints(command, include_extras=True)
    _, *own = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(annotation=hints[parameter.name]) for parameter in own] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in options.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        shared = {name.rstrip("_"): arguments.pop(name) for name in _OPTIONS}
        session = Session(Home.find(shared.pop("home")), bool(shared.pop("json")), **shared)
        try:
            command(session, **arguments)
        finally:
            session.close()

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
