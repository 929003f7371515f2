"""Trust ping and discover features."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel, Field, model_validator

from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import Protocol, Received

PING = "https://didcomm.org/trust-ping/2.0"
DISCOVERY = "https://didcomm.org/discover-features/2.0"

_FEATURE_TYPES = ("protocol", "goal-code", "header")
_HEADERS = ("return_route",)
_ALWAYS = (
    Protocol("https://didcomm.org/report-problem/2.0", (), {}),
    Protocol("https://didcomm.org/out-of-band/2.0", ("sender", "receiver"), {}),
)


class _Ping(BaseModel):
    response_requested: bool = True


class _Query(BaseModel):
    feature_type: str = Field(alias="feature-type")
    match: str = Field(max_length=500)

    @model_validator(mode="before")
    @classmethod
    def _ignore_unknown(cls, query: Any) -> Any:
        """A query for another type of feature may have any shape, and matches nothing."""
        is_unknown = isinstance(query, dict) and query.get("feature-type", "protocol") not in _FEATURE_TYPES
        return {"feature-type": "", "match": ""} if is_unknown else query


class _Queries(BaseModel):
    queries: list[_Query] = Field(max_length=100)


def basics(spoken: Sequence[Protocol]) -> list[Protocol]:
    """`spoken` is read at each query, so it may yet be added to."""

    async def disclose(inbound: Received) -> Message:
        features = [{"feature-type": "protocol", "id": one.uri, "roles": list(one.roles)} for one in spoken]
        features += [{"feature-type": "header", "id": name} for name in _HEADERS]
        queries = inbound.body(_Queries).queries
        asked = [
            feature
            for feature in features
            if any(
                one.feature_type == feature["feature-type"] and _matches(one.match, str(feature["id"]))
                for one in queries
            )
        ]
        return inbound.reply(f"{DISCOVERY}/disclose", {"disclosures": asked})

    pings, queries = {"ping": _ping}, {"queries": disclose}
    return [
        Protocol(PING, ("receiver",), pings, for_agents=True, for_strangers=pings, harmless=pings.keys()),
        Protocol(DISCOVERY, ("responder",), queries, for_agents=True, for_strangers=queries, harmless=queries.keys()),
        *_ALWAYS,
    ]


async def _ping(inbound: Received) -> Message | None:
    return inbound.reply(f"{PING}/ping-response", {}) if inbound.body(_Ping).response_requested else None


def _matches(pattern: str, text: str) -> bool:
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern))  # only the star is special
