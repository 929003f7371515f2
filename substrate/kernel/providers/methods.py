"""Resources, prompts and completion, as tools named after their MCP methods, so that they pass the one gate.

Two rights cover them all: `PROVIDER.resources/read:URI` and `PROVIDER.prompts/get:NAME`. Each tool takes the
method's parameters as its arguments, and answers with the method's result as its `structuredContent`.

Two more stand for every method, and every filter of a subscription, that MCP does not define. Their right is
`PROVIDER.extensions/call:METHOD`.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.rights import Rights
from substrate.model.provider import Tool

READ, SUBSCRIBE, GET, COMPLETE = "resources/read", "resources/subscribe", "prompts/get", "completion/complete"
OF_EXTENSIONS = EXTENSION, LISTEN = "extensions/call", "extensions/listen"

LISTINGS = {
    "resources/list": (READ, "resources", "uri"),
    "resources/templates/list": (READ, "resourceTemplates", "uriTemplate"),
    "prompts/list": (GET, "prompts", "name"),
}
"""For each: the right that covers it, where its result has the items, and the field that the right matches."""

_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_METHOD_NAME = re.compile(r"[A-Za-z0-9$_][A-Za-z0-9$_.:@/-]{0,199}")
_MCPS_OWN = re.compile(
    r"initialize|ping|server/discover|resources/(read|list|templates/list|subscribe|unsubscribe)"
    r"|(tools|prompts|tasks|completion|logging|subscriptions|sampling|elicitation|roots)/.*"
    r"|notifications/(initialized|cancelled|progress|message|resources/(updated|list/changed))"
    r"|notifications/(tools|prompts|tasks|subscriptions|elicitation|roots)(/.*)?"
)


def is_extension(method: str) -> bool:
    """Whether a method is none of MCP's own, which have guards of their own, even to a server that reads loosely."""
    loosely = "/".join(re.findall(r"[a-z0-9]+", method.lower()))
    return bool(_METHOD_NAME.fullmatch(method)) and not _MCPS_OWN.fullmatch(loosely)


def _uri_in_params(arguments: JsonObject) -> str | None:
    params = arguments.get("params")
    uri = params.get("uri") if isinstance(params, dict) else None
    return uri if isinstance(uri, str) else None


def _tool(name: str, required: JsonObject, optional: JsonObject | None = None, **traits: Any) -> Tool:
    schema = {"type": "object", "properties": required | (optional or {}), "required": list(required)}
    return Tool({"name": name, "inputSchema": schema | {"additionalProperties": False}}, listed=False, **traits)


TOOLS: Mapping[str, Tool] = {
    tool.name: tool
    for tool in (
        _tool(READ, {"uri": _TEXT}),
        _tool(GET, {"name": _TEXT}, {"arguments": _OBJECT}),
        _tool(SUBSCRIBE, {"uri": _TEXT}, recorded=False, timeout=math.inf),
        _tool(COMPLETE, {"ref": _OBJECT, "argument": _OBJECT}, {"context": _OBJECT}, recorded=False),
        _tool(LISTEN, {"filter": _TEXT, "value": {}}, recorded=False, timeout=math.inf),
        *(_tool(name, {}, {"cursor": _TEXT}, recorded=False) for name in LISTINGS),
        _tool(
            EXTENSION, {"method": _TEXT}, {"params": _OBJECT, "notification": {"type": "boolean"}}, reads=_uri_in_params
        ),
    )
}


def offered(capabilities: JsonObject) -> dict[str, Tool]:
    """The tools that stand for what a server with these MCP capabilities can do. None says that it takes extensions."""
    capability_of = {name: "completions" if name == COMPLETE else name.partition("/")[0] for name in TOOLS}
    return {
        name: tool for name, tool in TOOLS.items() if capability_of[name] in capabilities and name not in OF_EXTENSIONS
    }


def result(answer: JsonObject) -> JsonObject:
    return {"content": [], "structuredContent": answer}


def is_method(tool: str) -> bool:
    return tool.partition(".")[2] in TOOLS


def needed(tool: str, arguments: JsonObject) -> tuple[str, str | None]:
    """The right that covers a call of one of these tools, and its object. The arguments are not validated yet."""
    provider, _, method = tool.partition(".")
    if method in LISTINGS:
        return f"{provider}.{LISTINGS[method][0]}", None
    if method in OF_EXTENSIONS:
        asked = arguments.get("method" if method == EXTENSION else "filter")
        return f"{provider}.{EXTENSION}", asked if isinstance(asked, str) else None
    subject = arguments.get("ref") if method == COMPLETE else arguments
    subject = subject if isinstance(subject, dict) else {}
    of_prompt = method == GET or (method == COMPLETE and subject.get("type") == "ref/prompt")
    thing = subject.get("name" if of_prompt else "uri")
    return f"{provider}.{GET if of_prompt else READ}", thing if isinstance(thing, str) else None


def permits(rights: Rights, tool: str, arguments: JsonObject) -> bool:
    right, thing = needed(tool, arguments)
    return rights.names(right) if tool.partition(".")[2] in LISTINGS else rights.allows(right, thing)


def screened_update(rights: Rights, tool: str, arguments: JsonObject, update: JsonObject) -> JsonObject:
    """An update may name a part of what was subscribed to. If the rights do not cover that, it names the whole."""
    return update if permits(rights, tool, update) else {"uri": arguments.get("uri")}


def screened(rights: Rights, tool: str, answered: JsonObject) -> JsonObject:
    """A tool's result, and if it is a listing, without what the rights do not cover."""
    provider, _, method = tool.partition(".")
    if method not in LISTINGS:
        return answered
    right, key, field = LISTINGS[method]
    page = answered.get("structuredContent") or {}
    items = page[key] if isinstance(page.get(key), list) else []
    named = (item for item in items if isinstance(item, dict) and isinstance(item.get(field), str))
    return result(page | {key: [item for item in named if rights.allows(f"{provider}.{right}", item[field])]})
