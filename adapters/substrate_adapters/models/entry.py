"""One model as the config spells it, and with its variables expanded."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from substrate.base import longnumber, strictjson
from substrate.base.names import suggestion
from substrate.base.network.url import Url
from substrate.base.strictjson import JsonObject
from substrate.config.secrets import Secrets, header_fault, in_command, in_request
from substrate.config.types import Duration, Section, Text
from substrate.config.variables import expand_key

SECTION = "models"

_PATH = "/chat/completions"
_MILLION = 1_000_000
_OURS = ("model", "messages", "tools", "stream", "n")
# Local servers are given words such as `ollama` for a key, and an answer may well use such a word.
_SHORTEST_REAL_KEY = 8


def check_address(text: str, called: str = "this") -> str:
    """One with a variable in it is checked when the broker expands it."""
    if "${" not in text:
        _address(text, called)
    return text


def _parameters(defaults: JsonObject) -> JsonObject:
    if taken := [key for key in _OURS if key in defaults]:
        raise ValueError(f"`{taken[0]}` is for the broker to set; leave it out of `defaults`")
    try:
        plain: JsonObject = strictjson.load(
            strictjson.dumps(defaults, default=lambda number: longnumber.read(str(number)), allow_nan=False)
        )
    except (TypeError, ValueError):
        raise ValueError("these go to the server as JSON, which has no dates and no infinity") from None
    return plain


_Price = Annotated[
    Decimal, Field(ge=0, le=_MILLION), BeforeValidator(str), WithJsonSchema({"type": ["string", "number"]})
]


class Prices(Section):
    input: _Price
    """For a million tokens of prompt."""
    output: _Price
    """For a million tokens of answer."""

    def of(self, input_tokens: int, output_tokens: int) -> Decimal:
        return (self.input * input_tokens + self.output * output_tokens) / _MILLION


class ModelEntry(Section):
    url: Annotated[Text, AfterValidator(lambda text: check_address(text))]
    """The API's base address, such as https://api.openai.com/v1. `/chat/completions` is added, and a query is kept."""
    model: Text
    """The server's name for it."""
    api_key: Text | None = None
    """Sent as a bearer token. Write ${NAME} or ${file:PATH}."""
    headers: dict[Text, Text] = Field(default_factory=dict)
    """Sent with each request. A value may use `${VARIABLES}`."""
    description: Text | None = None
    """What it is good for. It is added to the descriptions of its tools."""
    prices: Prices | None = None
    """Without them, a call costs what `costs` says."""
    defaults: Annotated[dict[str, Any], AfterValidator(_parameters)] = Field(default_factory=dict)
    """Members of every request, such as temperature or a server's own top_k. A call can only lower max_tokens."""
    fallback: Text | None = None
    """Another of `models`, which is asked when this one does not answer or cannot start."""
    cache: Duration | None = None
    """How long an agent is given its own earlier answer to the same arguments."""
    retries: int = Field(2, ge=0, le=10)
    """How often a call repeats a request that was throttled, failed at the server, or broke off."""
    repairs: int = Field(2, ge=0, le=10)
    """How often an answer that misses its schema goes back to the model."""
    response_format: bool = True
    """False gives a schema to the model in words alone."""
    streaming: bool = True
    """False asks for each answer in one piece."""
    call_timeout: Duration = 300.0
    """For a call that states none. It covers retries and repairs."""
    disabled: bool = False
    """Keep the entry, and offer none of its tools."""


def _with_known_fallbacks(entries: dict[str, ModelEntry]) -> dict[str, ModelEntry]:
    for name, entry in entries.items():
        others = [other for other in entries if other != name]
        if entry.fallback is not None and entry.fallback not in others:
            hint = suggestion(entry.fallback, others)
            raise ValueError(
                f"the fallback of {name} must be another of `{SECTION}`, and {entry.fallback} is not.{hint}"
            )
    return entries


Models = Annotated[dict[Text, ModelEntry], AfterValidator(_with_known_fallbacks)]


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """Two are equal when a reload has no reason to restart."""

    entry: ModelEntry
    url: Url
    model: str
    headers: Mapping[str, str]
    secrets: Secrets = field(compare=False)
    """All that may be one, to be hidden in errors."""
    keys: Secrets = field(compare=False)
    """Those that surely are, to be hidden even in answers."""


def resolve(entry: ModelEntry, folder: Path, environment: Mapping[str, str]) -> Endpoint:
    """Raises `ValueError` with a sentence that holds no secret."""

    def expanded(key: str, text: str, values: set[str]) -> str:
        return expand_key(key, text, environment, values, folder)

    keys, in_url = set[str](), set[str]()
    url = _address(expanded("url", entry.url, in_url), "`url`")
    headers = {name.lower(): expanded(f"headers.{name}", text, keys) for name, text in entry.headers.items()}
    if key := expanded("api_key", entry.api_key or "", keys):
        headers["authorization"] = f"Bearer {key}"
    headers = {name: value for name, value in headers.items() if value}
    if fault := header_fault(headers):
        raise ValueError(fault)
    keys.update(in_command([], headers))
    return Endpoint(
        entry,
        replace(url, path=url.path.rstrip("/").removesuffix(_PATH) + _PATH),
        expanded("model", entry.model, set()),
        headers,
        Secrets([*keys, *in_url, *in_request(str(url), headers)]),
        Secrets(key for key in keys if len(key) >= _SHORTEST_REAL_KEY),
    )


def _address(text: str, called: str) -> Url:
    try:
        return Url.parse(text.strip())
    except ValueError as fault:
        raise ValueError(f"{called} will not do, as {fault}. Write it like https://api.openai.com/v1") from None
