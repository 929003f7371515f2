"""A provider's agent card, signed by the broker. It says only what its reader's rights let it know."""

import asyncio
import json
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, cast
from urllib.parse import urlsplit

from a2a import types
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol
from a2a.utils.signing import ProtectedHeader, create_agent_card_signer
from jwt import api_jws

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Caller
from substrate.kernel.feature import Host
from substrate.model.provider import Tool
from substrate.version import __version__
from substrate_adapters.a2a import passthrough
from substrate_adapters.a2a.door import legacy, messages
from substrate_adapters.a2a.door.messages import text_argument
from substrate_adapters.a2a.door.request import EXACT, PATH
from substrate_adapters.a2a.door.views import text_for
from substrate_adapters.a2a.parts import JSON
from substrate_identity import Key

SKILLS = "urn:substrate:a2a:skills:1"

_TEXT = "text/plain"
_USAGE = (
    'Name the skill in the message\'s metadata, as {"skill": ID}, and give its arguments in a data part. '
    'Or send {"skill": ID, "arguments": {...}} as data or as text.'
)
# A card must have a skill.
_PLACEHOLDER = types.AgentSkill(
    id="unlisted",
    name="Unlisted",
    description="Skills are shown only to a caller that may use them. Ask for the extended card with a credential.",
    tags=["substrate"],
)


async def signed(host: Host, provider: str, reader: Caller) -> types.AgentCard:
    """The extended card."""
    return await _card(host, provider, reader, f"{host.door_url(PATH)}/{provider}", extended=True)


async def well_known(host: Host, provider: str, reader: Caller | None, asked_at: str | None) -> types.AgentCard:
    """The card that a client starts from. `asked_at` is the host name in its request.

    Google's ADK refuses a card that has any address off the origin that it came from. So this one says `localhost` to a
    reader who does, and has gRPC only if a wrapped agent's own has. No other name is taken from a request, since the
    broker signs it.
    """
    url = urlsplit(f"{host.door_url(PATH)}/{provider}")
    if asked_at == "localhost" and url.hostname in ("127.0.0.1", "::1"):
        url = url._replace(netloc=f"localhost:{url.port}" if url.port else "localhost")
    return await _card(host, provider, reader, url.geturl(), extended=False)


async def _card(host: Host, provider: str, reader: Caller | None, url: str, *, extended: bool) -> types.AgentCard:
    """A stranger gets the same card for every name, and so does an agent with no right there."""
    tools: list[Tool] = []
    about: JsonObject = {}
    if reader:
        view = host.gateway.view(reader)
        await view.offer(provider)  # waits for one that is starting
        tools, about = [tool for _, tool in await view.tools(provider)], view.about(provider)
    interfaces = [
        types.AgentInterface(url=url, protocol_binding=binding.value, protocol_version=version)
        for version in (PROTOCOL_VERSION_1_0, PROTOCOL_VERSION_0_3)
        for binding in (TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON)
    ]
    if (extended or (tools and about.get(passthrough.OFFERS_GRPC))) and (address := host.grpc_address(PATH)):
        grpc = {"protocol_binding": TransportProtocol.GRPC.value, "protocol_version": PROTOCOL_VERSION_1_0}
        interfaces.append(types.AgentInterface(url=address, tenant=provider, **grpc))  # 0.3 has no `tenant`
    card = _describe(provider, tools, about)
    card.MergeFrom(_brokers_part(host, interfaces))
    return await asyncio.to_thread(_sign, card, host.key)


def _brokers_part(host: Host, interfaces: list[types.AgentInterface]) -> types.AgentCard:
    bearer = types.HTTPAuthSecurityScheme(
        scheme="Bearer", description="An API token, an agent's own JWT, or an OIDC token."
    )
    pushes = host.config().settings.caps.webhooks > 0
    return types.AgentCard(
        supported_interfaces=interfaces,
        capabilities=types.AgentCapabilities(push_notifications=pushes, extended_agent_card=True),
        security_schemes={"bearer": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
    )


def _describe(provider: str, tools: Sequence[Tool], about: JsonObject) -> types.AgentCard:
    """The provider's part, from its tools as they are pinned. That of a wrapped agent is its own."""
    words = about.get("instructions") if tools else None
    if len(tools) == 1 and messages.takes_messages(tools[0]):
        info = about.get("serverInfo")
        if own := passthrough.restored_card(
            tools[0].definition, info.get("version") if isinstance(info, dict) else None
        ):
            own.version = own.version or __version__
            return own
        words = tools[0].definition.get("description")
    return types.AgentCard(
        name=provider,
        description=text_for(words) or f"Tools behind a Substrate broker. {_USAGE}",
        version=__version__,
        capabilities=types.AgentCapabilities(streaming=True, extensions=_extensions(tools)),
        default_input_modes=[JSON, _TEXT],
        default_output_modes=[JSON, _TEXT],
        skills=[_skill(provider, tool) for tool in tools] or [_PLACEHOLDER],
    )


def _skill(provider: str, tool: Tool) -> types.AgentSkill:
    name = text_for(tool.name)
    return types.AgentSkill(
        id=name,
        name=text_for(tool.definition.get("title")) or name,
        description=text_for(tool.definition.get("description")) or name,
        tags=[provider],
        input_modes=[JSON, _TEXT] if text_argument(tool.definition.get("inputSchema")) else [JSON],
    )


def _extensions(tools: Sequence[Tool]) -> list[types.AgentExtension]:
    # As text, because a card would round a schema's numbers, and its signature would not cover empty values.
    schemas = {text_for(tool.name): strictjson.dump(tool.definition.get("inputSchema", {})).decode() for tool in tools}
    skills = types.AgentExtension(
        uri=SKILLS, description=f"{_USAGE} `inputSchemas` has each one's JSON Schema, as text."
    )
    if schemas:
        skills.params.get_or_create_struct("inputSchemas").update(schemas)
    exact = "A task's metadata then has `substrate/result`: the result as JSON text, exactly as its receipt covers it."
    return [skills, types.AgentExtension(uri=EXACT, description=exact)]


def _sign(card: types.AgentCard, key: Key) -> types.AgentCard:
    """In place. It can take long, since canonical forms are made in Python."""
    header = {"alg": "EdDSA", "kid": f"{key.did}#{key.did.removeprefix('did:key:')}", "typ": "JOSE"}
    # PyJWT takes the key as it is, though the SDK's annotation does not say so.
    signed = create_agent_card_signer(cast(Any, key.ed25519), cast(ProtectedHeader, header))
    # The client of @a2a-js/sdk 1.3 loses the security schemes before it verifies, so the second signature omits them.
    without_schemes = deepcopy(card)
    without_schemes.ClearField("security_schemes")
    protected, _, signature = api_jws.encode(_as_0_3_hashes(card), key.ed25519, "EdDSA", header).split(".")
    signed(card).signatures.extend(signed(without_schemes).signatures)
    card.signatures.append(types.AgentCardSignature(protected=protected, signature=signature))
    return card


def _as_0_3_hashes(card: types.AgentCard) -> bytes:
    """What a2a-sdk 0.3 verifies: the card in its own form, less all that is empty or a default."""
    fields = legacy.card_of(card).model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude_none=True)
    return json.dumps(_filled(fields), separators=(",", ":"), sort_keys=True).encode()


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        value = {name: kept for name, member in value.items() if (kept := _filled(member)) is not None}
    elif isinstance(value, list):
        value = [kept for kept in map(_filled, value) if kept is not None]
    return None if value in ("", [], {}) else value
