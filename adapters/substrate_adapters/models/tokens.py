"""How many tokens a request can take at the most, and how many it did take. No I/O."""

import math
from dataclasses import dataclass
from decimal import Decimal

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate_adapters.models.entry import Prices
from substrate_adapters.models.reply import Reply
from substrate_adapters.models.requests import longest_answer

_BYTES_A_TOKEN = 4


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int
    output: int
    estimated: bool = False


def most_cost(prices: Prices, request: JsonObject) -> Decimal | None:
    """No token is shorter than a byte. But the address of an image, say, tells nothing of its size."""
    longest = longest_answer(request)
    parts = (part for one in request["messages"] if isinstance(one["content"], list) for part in one["content"])
    if (prices.output and longest is None) or (prices.input and any(part.get("type") != "text" for part in parts)):
        return None
    return prices.of(len(strictjson.dump(request)), longest or 0)


def used_by(body: JsonObject, reply: Reply) -> Tokens:
    """Tokens that the server does not count are estimated, or a broken stream would be a way round a budget."""
    usage = reply.usage
    taken, given, total = usage.prompt_tokens, usage.completion_tokens, usage.total_tokens or 0
    if taken is None and given is not None and total > given:
        taken = total - given
    estimated = reply.begun and not (taken and (given is not None or total))
    if estimated:
        prompt = strictjson.dump([body["messages"], body.get("tools", [])])
        taken, given = taken or _tokens_in(len(prompt)), given or _tokens_in(reply.size)
    # Some servers count reasoning in the total alone, and bill it as output.
    return Tokens(taken or 0, max(given or 0, total - (taken or 0)), estimated)


def _tokens_in(size: int) -> int:
    return math.ceil(size / _BYTES_A_TOKEN)
