"""Methods and capabilities that MCP does not define: which server they belong to, and the call that carries one."""

from collections import Counter
from collections.abc import Iterable

from substrate.adapter import Draft, JsonObject
from substrate.base import strictjson
from substrate.kernel.providers import methods
from substrate.kernel.providers.view import Offer, View
from substrate_adapters.mcp import tasks
from substrate_adapters.mcp.door import apps
from substrate_adapters.mcp.jsonrpc import Fault, Message
from substrate_adapters.mcp.protocol import METHOD_NOT_FOUND

PROVIDER = "substrate/provider"
"""In a request's `_meta` on `/mcp`: the server that it is for."""

_GROUPS = ("extensions", "experimental")
_MCPS_OWN = ("tools", "resources", "prompts", "completions", "logging", "tasks", *_GROUPS)
_NOT_PARAMS = ("_meta", "inputResponses", "requestState")


def side_by_side(offers: Iterable[Offer]) -> JsonObject:
    """The capabilities for `/mcp`. One that two servers have is left out, since its methods would be for neither."""
    declared = [(group, name, settings) for offer in offers for group, name, settings in _declared(offer)]
    count = Counter((group, name) for group, name, _ in declared)
    offered: JsonObject = {}
    for group, name, settings in declared:
        if (count[group, name] == 1 or name == apps.EXTENSION) and name != tasks.EXTENSION:
            (offered.setdefault(group, {}) if group else offered)[name] = settings
    return offered


async def provider_for(view: View, provider: str | None, message: Message, method: str | None = None) -> str:
    """`provider` is the one in the path. Where it is unclear, no server is asked: the parameters may be a secret."""
    method, stated = method or str(message.method), message.meta.get(PROVIDER)
    if provider := provider or (stated if isinstance(stated, str) else None):
        await view.offer(provider)  # it may be starting
        able = [provider] if view.tool(f"{provider}.{methods.EXTENSION}") or "substrate/grants" in message.meta else []
    else:
        offers = [offer for offer in await view.offers() if view.tool(f"{offer.name}.{methods.EXTENSION}")]
        able = [offer.name for offer in [one for one in offers if _claims(one, method)] or offers]
    if len(able) == 1:
        return able[0]
    remedy = (
        "Several servers could be meant, so send it to /mcp/SERVER."
        if able
        else f"A method outside MCP needs an MCP server, and the right {provider or 'SERVER'}.{methods.EXTENSION}."
    )
    raise Fault(METHOD_NOT_FOUND, f"Method not found: {method[:100]}. {remedy}")


def arguments_of(message: Message) -> JsonObject:
    params = {key: value for key, value in message.params.items() if key not in _NOT_PARAMS}
    return {"method": message.method, "params": params} | ({"notification": True} if message.id is None else {})


def draft_of(provider: str, notification: Message) -> Draft:
    meta = {key: value for key, value in notification.meta.items() if key != PROVIDER}
    return Draft(f"{provider}.{methods.EXTENSION}", strictjson.dump(arguments_of(notification)), meta=meta)


def _declared(offer: Offer) -> list[tuple[str | None, str, object]]:
    capabilities = offer.about.get("capabilities", {})
    grouped = [(group, name, one) for group in _GROUPS for name, one in capabilities.get(group, {}).items()]
    return [*grouped, *((None, name, settings) for name, settings in capabilities.items() if name not in _MCPS_OWN)]


def _claims(offer: Offer, method: str) -> bool:
    """By custom a method shares a part with its capability, as `skills/list` does with `…/skills`."""
    parts = set(method.split("/"))
    return any(parts.intersection(name.split("/")) for _, name, _ in _declared(offer))
