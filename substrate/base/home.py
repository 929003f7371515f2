"""The folder that holds a broker's state, and through which commands on the same machine find it."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from substrate.base.errors import Reason, SubstrateError
from substrate.base.homesocket import SOCKET, find_home
from substrate.base.names import check_name

if TYPE_CHECKING:
    from collections.abc import Sequence

    from substrate_identity import Key


@dataclass(frozen=True, slots=True)
class Announcement:
    """What a broker last said of itself. It outlives the broker, so the DID is known while it is down."""

    did: str
    store: str
    config: str
    pid: int
    grpc_url: str | None = None
    http_url: str | None = None
    certificate: str | None = None
    doors: dict[str, str] | None = None
    """The URL of each that is open, by its name."""
    started_by: str | None = None
    """`client` or `service`, unless someone ran `substrate serve`."""
    chosen: Sequence[str] = ("config", "store")
    """Which of these two were not the default. A broker that is started on demand takes them over."""


@dataclass(frozen=True, slots=True)
class Home:
    """The path of each file in a broker's home."""

    path: Path

    @classmethod
    def find(cls, path: str | os.PathLike[str] | None = None) -> Home:
        return cls(Path(find_home(path)))

    @property
    def config(self) -> Path:
        return self.path / "substrate.yaml"

    @property
    def database(self) -> Path:
        return self.path / "substrate.db"

    @property
    def reached(self) -> Path:
        """Says how far the ledger has got, so that a store which has gone back is noticed."""
        return self.path / "reached.json"

    @property
    def lock(self) -> Path:
        return self.path / "broker.lock"

    @property
    def log(self) -> Path:
        """Of a broker that runs in the background."""
        return self.path / "broker.log"

    @property
    def socket(self) -> Path:
        """Where `substrate stdio` reaches the MCP door, and hands over its folder and environment."""
        return self.path / SOCKET

    @property
    def broker_key(self) -> Path:
        return self.path / "keys" / "broker.pem"

    @property
    def next_broker_key(self) -> Path:
        """Exists only during a rotation. No agent's name has a dot, so this is no agent's file."""
        return self.path / "keys" / "broker.next.pem"

    def retired_broker_key(self, did: str) -> Path:
        return self.path / "keys" / f"broker.retired-{did[-8:]}.pem"

    def key_path(self, agent: str) -> Path:
        try:
            return self.path / "keys" / f"{check_name(agent)}.pem"
        except ValueError as error:
            raise SubstrateError(Reason.BAD_USAGE, f"The agent's name will not do: {error}.") from None

    def key(self, agent: str) -> Key:
        path = self.key_path(agent)
        if not path.exists():
            raise SubstrateError(
                Reason.BAD_USAGE,
                f"There is no key for {agent} in {path.parent}. Enrol it with `substrate agent add {agent}`, "
                "or give a key file or a token.",
            )
        return read_key(path)

    def announce(self, announcement: Announcement) -> None:
        draft = self.path / "broker.json.new"
        draft.write_text(json.dumps(asdict(announcement), indent=2) + "\n")
        draft.replace(self.path / "broker.json")

    def announcement(self) -> Announcement | None:
        try:
            stored = json.loads((self.path / "broker.json").read_bytes())
            return Announcement(**{name: stored[name] for name in Announcement.__slots__ if name in stored})
        except (OSError, ValueError, TypeError):
            return None


def read_key(path: str | os.PathLike[str]) -> Key:
    from substrate_identity import IdentityError, load_key  # which `substrate stdio` has no time to import

    try:
        return load_key(Path(path).expanduser())
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_FILE, str(error)) from None
