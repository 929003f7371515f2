"""An answer to a tool's question is a call of its own, but is governed as part of the call that asked."""

from copy import copy
from dataclasses import dataclass, replace

from substrate.base import strictjson
from substrate.base.expressions import Expression
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.request import Request
from substrate.kernel.providers.catalogue import Catalogue
from substrate.store import Reader


@dataclass(frozen=True, slots=True)
class Answer:
    asked: CallRecord
    """The call whose question it answers."""
    as_call: Request | None = None
    """That call with the answer among its arguments, if its tool takes answers so."""
    names: frozenset[str] = frozenset()
    """Which arguments those are."""

    def is_read_by(self, condition: Expression | None) -> bool:
        paths = condition.paths if condition else ()
        return any(name == "args" and (not fields or fields[0] in self.names) for name, *fields in paths)


async def answer_in(request: Request, db: Reader, catalogue: Catalogue) -> Answer | None:
    """None unless the request, which fits its schema, answers an unfinished call of its caller's."""
    if request.header.tool != "substrate.call_answer" or "\0" in request.arguments["id"]:
        return None
    waiting = await rows.unfinished(db, request.arguments["id"])
    if waiting is None or waiting[0].agent != request.caller.name:
        return None
    asked, envelope = waiting
    tool = catalogue.known(asked.tool, asked.agent, request.caller.session)
    if not (tool and tool.answer_as and (said := tool.answer_as(request.arguments.get("responses") or {}))):
        return Answer(asked)
    first: JsonObject = strictjson.load(envelope.body or b"{}")
    again = copy(request)
    again.header, again.tool, again.arguments = replace(request.header, tool=asked.tool), tool, first | said
    return Answer(asked, again, frozenset(said))
