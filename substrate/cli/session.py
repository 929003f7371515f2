"""A command's connection to its broker."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.names import OPERATOR
from substrate.base.strictjson import JsonObject
from substrate.cli.output import Answer, View, show
from substrate.client.blocking import Client


@dataclass
class Session:
    """One run of a command: the shared options that it was given, and the client that they lead to."""

    home: Home
    json: bool = False
    agent: str | None = None
    url: str | None = None
    key: Path | None = None
    ca: Path | None = None
    _client: Client | None = field(default=None, init=False)

    @property
    def has_identity(self) -> bool:
        """Whether the user said whom to act as."""
        return self.agent is not None or self.key is not None or "SUBSTRATE_TOKEN" in os.environ

    @property
    def acting_as(self) -> str | None:
        """A person at the command line who names nobody is the operator. None leaves it to the key or the token."""
        return self.agent if self.has_identity else OPERATOR

    @property
    def client(self) -> Client:
        """Connects on first use. Any request may raise BROKER_UNREACHABLE."""
        if self._client is None:
            self._client = Client(self.acting_as, home=self.home.path, url=self.url, key=self.key, ca=self.ca)
        return self._client

    def show(self, answer: Answer | View) -> None:
        """Print something now, before the command has ended."""
        show(answer, as_json=self.json)

    def tell(self, *view: View) -> None:
        """Print something now that is only for people, and so not with --json."""
        if not self.json:
            show(view)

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

    def may_call(self, tool: str) -> bool:
        """Found out without trying, since a refusal would be recorded in the ledger."""
        return any(one["name"] == tool for one in self.client.tools())

    @contextmanager
    def if_running(self) -> Iterator[None]:
        """For what can be done without: the block ends quietly if the home has no broker. One at --url must answer."""
        try:
            yield
        except SubstrateError as error:
            if self.url or error.reason != Reason.BROKER_UNREACHABLE:
                raise

    def is_running(self) -> bool:
        """Whether the home has a broker that answers."""
        if self.home.announcement():
            with self.if_running():
                self.ask("admin.status")
                return True
        return False

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None
