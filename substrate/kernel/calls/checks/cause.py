"""A call's place in its chain: the call that caused it, the first of them all, and how many lie between."""

from collections.abc import Awaitable

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.calls import rows
from substrate.kernel.calls.request import Request
from substrate.kernel.record import CallRecord, Note
from substrate.model.provider import DEPTH
from substrate.store import Reader

CHAINS = Note[dict[str, str]]("chains")
"""By the name of something that is counted for a whole chain, the call that began the count. It is inherited."""

_MOST_SERVED = 256


def find_cause(db: Reader, provides: bool, request: Request) -> Awaitable[None] | None:
    """`provides` says whether the agent offers tools, and so may be serving a call."""
    header, record = request.header, request.record
    if header.cause is not None:
        return _follow_stated(db, request, header.cause)
    # Another broker knows better than any guess: it serves and makes many unrelated calls at once.
    depth = header.meta.get(DEPTH) if header.meta else None
    if type(depth) is int and 0 < depth < 2**31 and request.agent.outside:
        record.depth = depth
        _check_depth(request, "a chain that began at another broker")
    elif (request.likely_cause or provides) and not request.is_exempt:
        return _follow_likeliest(db, request)
    return None


async def _follow_stated(db: Reader, request: Request, call_id: str) -> None:
    if found := await rows.record_of(db, call_id):
        cause, is_held = found
        served = cause.tool.partition(".")[0] == request.agent.name and not is_held
        if served or request.caller.door == WITHIN:
            _follow(request, cause)
            return
    raise SubstrateError(Reason.BAD_ENVELOPE, "The cause must be a call that you are serving. Leave it out.")


async def _follow_likeliest(db: Reader, request: Request) -> None:
    cause = request.likely_cause
    if cause is None and request.caller.door != WITHIN:
        served = await rows.served_by(db, request.agent.name, _MOST_SERVED + 1)
        # The newest of the deepest, if all belong to one chain. Among several chains, a guess could bill a stranger.
        if len(served) <= _MOST_SERVED and len({call.root or call.id for call in served}) == 1:
            cause = max(served, key=lambda call: (call.depth, call.id))
    if cause:
        request.record.cause_derived = True
        _follow(request, cause)


def _follow(request: Request, cause: CallRecord) -> None:
    record = request.record
    record.cause, record.root, record.depth = cause.id, cause.root or cause.id, cause.depth + 1
    record.involve(cause.agent, *cause.involved)
    request.cause_span = cause.onward_trace
    if (chains := CHAINS.get(cause)) is not None:
        CHAINS.set(record, chains)
    _check_depth(request, f"the chain that the call {record.root} began")


def _check_depth(request: Request, chain: str) -> None:
    depth, most = request.record.depth, request.config.settings.chain_depth
    if depth > most and not request.is_exempt:
        raise SubstrateError(
            Reason.CHAIN_TOO_DEEP,
            f"This call would be {depth} deep in {chain}, and the limit is {most} "
            "(chain_depth). Finish without it, and look for a loop.",
            {"limit": "chain_depth", "maximum": most},
        )
