"""Where and how a webhook is to be called, and in whose name. All of it is secret, since a URL often is. No I/O."""

from __future__ import annotations

from base64 import b64encode
from dataclasses import asdict, dataclass
from urllib.parse import unquote_to_bytes, urlsplit

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate.base.network.url import Url
from substrate.config.headers import HEADER_NAME, header_fault

LONGEST_CREDENTIAL = 16_384


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    url: str
    token: str
    scheme: str
    credentials: str
    legacy: bool
    """Its caller spoke A2A 0.3."""
    exact: bool
    """Its caller asked for results' very bytes."""
    caller: JsonObject
    """As `Caller.to_json` gives it. Each notification needs this caller's right to the task."""

    @classmethod
    def load(cls, stored: bytes) -> Target:
        return cls(**strictjson.load(stored))

    def dump(self) -> bytes:
        return strictjson.dump(asdict(self))

    @property
    def address(self) -> str:
        """The URL without any user's name and password, which go in a header."""
        login, at, _ = urlsplit(self.url).netloc.rpartition("@")
        return self.url.replace(f"//{login}@", "//", 1) if at else self.url

    @property
    def origin(self) -> str:
        """All of the URL that may be shown."""
        return str(Url.parse(self.address).origin)

    @property
    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if self.token:
            headers["x-a2a-notification-token"] = self.token
        if login := urlsplit(self.url).netloc.rpartition("@")[0]:
            user, _, password = map(unquote_to_bytes, login.partition(":"))
            headers["authorization"] = f"Basic {b64encode(user + b':' + password).decode()}"
        elif self.scheme and self.credentials:
            headers["authorization"] = f"{self.scheme} {self.credentials}"
        return headers

    def fault(self) -> str | None:
        """Why no request could be made of it, in words that quote nothing of it."""
        try:
            urlsplit(self.url)
        except ValueError:
            return "Its url is malformed."
        try:
            Url.parse(self.address)
        except ValueError as fault:
            return f"Its url cannot be dialled, as {fault}."
        if self.scheme and not HEADER_NAME.fullmatch(self.scheme):
            return "Its authentication scheme must be one word, such as Bearer."
        fields = {"url": self.url, "token": self.token, "scheme": self.scheme, "credentials": self.credentials}
        for name, value in fields.items():
            if len(value) > LONGEST_CREDENTIAL:
                return f"`{name}` has over {LONGEST_CREDENTIAL:,} characters. Give a shorter one."
            if name != "url" and (value != value.strip() or header_fault({name: value})):
                return f"`{name}` goes in an HTTP header, so it must be printable ASCII with no space at either end."
        return None
