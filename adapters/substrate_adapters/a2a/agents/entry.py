"""One agent as the config spells it, and with its variables expanded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from substrate.base.network.url import Origin, Url
from substrate.config.secrets import Secrets, header_fault, in_request
from substrate.config.types import Duration, Section, Text
from substrate.config.variables import expand_key

SECTION = "a2aAgents"


def check_address(text: str, called: str = "this") -> str:
    """One with a variable in it is checked when the broker expands it."""
    if "${" not in text:
        _address(text, called)
    return text


_Address = Annotated[Text, AfterValidator(lambda text: check_address(text))]


class AgentEntry(Section):
    url: _Address
    """The agent's base address, or that of its card.

    Below a base, `/.well-known/agent-card.json` is tried, and then `/.well-known/agent.json`.
    """
    headers: dict[Text, Text] = Field(default_factory=dict)
    """Sent to the origins of `url` and `endpoint`, and to no other."""
    endpoint: _Address | None = None
    """Where messages go, if the card gives a wrong address, such as one inside a container."""
    binding: Literal["jsonrpc", "rest", "grpc"] | None = None
    """The default is the first of `jsonrpc` and `rest` that the card lists, else `grpc`. 1.0 is preferred to 0.3."""
    card_key: Text | None = None
    """Accept only a card that this public key has signed: an Ed25519 did:key, a PEM or a JWK."""
    streaming: bool = True
    """False polls even an agent that can stream."""
    call_timeout: Duration | None = None
    """For a call that states none. Without it, a task may run for `timeouts.longest_call`."""
    reconnect: Duration = 300.0
    """How long a task is still looked for once its agent cannot be reached."""
    auth_wait: Duration = 30.0
    """How long a task may wait for authorisation at the agent's end. The call's timeout runs meanwhile."""
    refresh: Duration = 300.0
    """How often the card is read again. A call that cannot reach the agent also has it read."""
    pin: bool = True
    """When the card changes, keep listing the tool as it was until an operator accepts the change."""
    disabled: bool = False
    """Keep the entry, and offer none of its tools."""


@dataclass(frozen=True, slots=True, repr=False)
class Remote:
    """Two are equal when a reload has no reason to restart."""

    entry: AgentEntry
    url: Url
    endpoint: Url | None
    headers: Mapping[str, str]
    card_key: str | None
    secrets: Secrets = field(compare=False)

    @property
    def origins(self) -> tuple[Origin, ...]:
        """Those that an operator wrote down."""
        return tuple(url.origin for url in (self.url, self.endpoint) if url)

    def headers_for(self, origin: Origin) -> Mapping[str, str]:
        return self.headers if origin in self.origins else {}


def resolve(entry: AgentEntry, folder: Path, environment: Mapping[str, str]) -> Remote:
    """Raises `ValueError` with a sentence that holds no secret."""
    secrets: set[str] = set()

    def expanded(key: str, text: str) -> str:
        return expand_key(key, text, environment, secrets, folder)

    url = _address(expanded("url", entry.url), "`url`")
    endpoint = _address(expanded("endpoint", entry.endpoint), "`endpoint`") if entry.endpoint else None
    headers = {name: value for name, text in entry.headers.items() if (value := expanded(f"headers.{name}", text))}
    if fault := header_fault(headers):
        raise ValueError(fault)
    card_key = None if entry.card_key is None else expanded("card_key", entry.card_key)
    secrets.update(in_request(str(url), headers), in_request(str(endpoint or url), {}))
    named = [*headers.items(), ("url", str(url)), *(pair for pair in environment.items() if pair[1] in secrets)]
    return Remote(entry, url, endpoint, headers, card_key, Secrets(secrets, named))


def _address(text: str, called: str) -> Url:
    try:
        return Url.parse(text.strip())
    except ValueError as fault:
        raise ValueError(f"{called} will not do, as {fault}. Write it like https://agent.example.com") from None
