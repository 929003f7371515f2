"""A call's place in its chain: the call that caused it, the first of them all, and how many lie between."""

import json
from collections.abc import Awaitable, Callable, Sequence

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.tracecontext import onward
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.gate.request import Request
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.provider import DEPTH
from substrate.store import Store

_UNFINISHED = "SELECT claims, state FROM calls WHERE id = $1 AND ended_ms IS NULL"
_MOST_SERVED = 256
_SERVED = f"""
SELECT claims FROM calls WHERE ended_ms IS NULL AND node > '' AND tool > $1 AND tool < $2 LIMIT {_MOST_SERVED + 1}
"""


class FindCause:
    """A cause is known here by its claims."""

    def __init__(
        self, store: Store, catalogue: Catalogue, *clues: Callable[[Request], Awaitable[JsonObject | None]]
    ) -> None:
        """`clues` are tried in turn for a request that states no cause, and then what its agent is serving."""
        self._clues = (*clues, self._being_served)
        self._store = store
        self._catalogue = catalogue

    async def __call__(self, request: Request) -> None:
        if request.header.cause is not None:
            _follow(request, await self._stated(request, request.header.cause))
        elif depth := _depth_elsewhere(request):
            request.claims["depth"] = depth
            _check_depth(request, depth, "a chain that began at another broker")
        elif not request.is_errand:
            for clue in self._clues:
                if cause := await clue(request):
                    request.claims["cause_derived"] = True
                    _follow(request, cause)
                    return

    async def _stated(self, request: Request, call_id: str) -> JsonObject:
        if row := await self._store.fetch_one(_UNFINISHED, call_id):
            cause: JsonObject = json.loads(row[0])
            served = cause["tool"].partition(".")[0] == request.agent.name and row[1] != "held"
            if served or request.caller.door == WITHIN:
                return cause
        raise SubstrateError(Reason.BAD_ENVELOPE, "The cause must be a call that you are serving. Leave it out.")

    async def _being_served(self, request: Request) -> JsonObject | None:
        name = request.agent.name
        if request.caller.door == WITHIN or self._catalogue.handle(name) is None:
            return None
        served = await self._store.fetch(_SERVED, f"{name}.", f"{name}/")
        return _likeliest([json.loads(claims) for (claims,) in served]) if len(served) <= _MOST_SERVED else None


def _likeliest(served: Sequence[JsonObject]) -> JsonObject | None:
    """The newest of the deepest, if all belong to one chain. Among several chains, a guess could bill a stranger."""
    if len({_root(call) for call in served}) != 1:
        return None
    return max(served, key=lambda call: (call.get("depth", 0), call["id"]))


def _follow(request: Request, cause: JsonObject) -> None:
    depth = cause.get("depth", 0) + 1
    request.claims |= {"cause": cause["id"], "root": _root(cause), "depth": depth}
    request.cause_span = onward(cause)
    if "chains" in cause:
        request.claims["chains"] = cause["chains"]
    request.involve(cause["agent"], *cause.get("involved", ()))
    _check_depth(request, depth, f"the chain that the call {_root(cause)} began")


def _depth_elsewhere(request: Request) -> int | None:
    """Another broker knows better than any guess: it serves and makes many unrelated calls at once."""
    depth = (request.header.meta or {}).get(DEPTH) if request.agent.outside else None
    return depth if type(depth) is int and 0 < depth < 2**31 else None


def _check_depth(request: Request, depth: int, chain: str) -> None:
    most = request.config.settings.chain_depth
    if depth > most and not request.is_errand:
        raise SubstrateError(
            Reason.CHAIN_TOO_DEEP,
            f"This call would be {depth} deep in {chain}, and the limit is {most} "
            "(chain_depth). Finish without it, and look for a loop.",
            {"limit": "chain_depth", "maximum": most},
        )


def _root(call: JsonObject) -> str:
    return str(call.get("root", call["id"]))
