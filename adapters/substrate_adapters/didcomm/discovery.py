"""Trust ping and discover features."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel, Field, model_validator

from substrate.base.strictjson import JsonObject
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import Protocol, Received

PING = "https://didcomm.org/trust-ping/2.0"
DISCOVERY = "https://didcomm.org/discover-features/2.0"

_FEATURE_TYPES = ("protocol", "goal-code", "header")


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

    def matches(self, feature: JsonObject) -> bool:
        pattern = re.sub(r"[?[]", r"[\g<0>]", self.match)  # only the star is special
        return self.feature_type == feature["feature-type"] and fnmatchcase(feature["id"], pattern)


class _Queries(BaseModel):
    queries: list[_Query] = Field(max_length=100)


def with_basics(others: Sequence[Protocol]) -> list[Protocol]:
    """All the protocols that the broker speaks."""

    async def disclose(inbound: Received) -> Message:
        features = [{"feature-type": "protocol", "id": one.uri, "roles": list(one.roles)} for one in spoken]
        features.append({"feature-type": "header", "id": "return_route"})
        queries = inbound.body(_Queries).queries
        asked = [feature for feature in features if any(query.matches(feature) for query in queries)]
        return inbound.reply(f"{DISCOVERY}/disclose", {"disclosures": asked})

    pings, queries = {"ping": _ping}, {"queries": disclose}
    spoken: list[Protocol] = [
        Protocol(PING, ("receiver",), pings, for_agents=True, for_strangers=pings, harmless=pings.keys()),
        Protocol(DISCOVERY, ("responder",), queries, for_agents=True, for_strangers=queries, harmless=queries.keys()),
        Protocol("https://didcomm.org/report-problem/2.0", ()),
        Protocol("https://didcomm.org/out-of-band/2.0", ("sender", "receiver")),
        *others,
    ]
    return spoken


async def _ping(inbound: Received) -> Message | None:
    return inbound.reply(f"{PING}/ping-response", {}) if inbound.body(_Ping).response_requested else None
