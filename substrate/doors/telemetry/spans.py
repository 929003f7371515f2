"""A call's claims as a span, in OpenTelemetry's conventions for MCP and for generative AI. No I/O."""

from dataclasses import dataclass
from typing import TypeAlias

from substrate.base.clock import milliseconds
from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.kernel.providers import methods

Attributes: TypeAlias = dict[str, str | int | list[str]]

LONGEST_PAYLOAD = 16 * 2**10

_OWN = ("door", "state", "cause", "root", "depth", "cost")
_MAIL = ("substrate.send", "substrate.publish")


@dataclass(frozen=True, slots=True)
class Description:
    name: str
    attributes: Attributes
    error: str | None


def describe(claims: JsonObject, kind: str | None) -> Description:
    """`kind` is the provider's, or None if the request never came to a tool."""
    name, attributes = _operation(claims, kind)
    attributes |= {f"substrate.{key}": claims[key] for key in _OWN if key in claims}
    attributes |= {"substrate.call.id": claims["id"], "substrate.agent": claims["agent"]}
    if kind:
        attributes |= {"substrate.provider": provider_of(claims), "substrate.provider.kind": kind}
    if error := _error(claims):
        attributes["error.type"] = error
    return Description(name, attributes, error)


def may_show_payloads(claims: JsonObject, kind: str | None) -> bool:
    """The broker's own tools take and give credentials and grants, so of those only mail is shown."""
    return kind is not None and (kind != "builtin" or claims["tool"] in _MAIL)


def payloads(arguments: bytes | None, result: bytes | None) -> Attributes:
    both = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
    return {name: stored[:LONGEST_PAYLOAD].decode(errors="ignore") for name, stored in both.items() if stored}


def provider_of(claims: JsonObject) -> str:
    return str(claims["tool"].partition(".")[0])


def times_ms(claims: JsonObject) -> tuple[int, int]:
    """Its start and its end, which may be by the clocks of two nodes."""
    start = milliseconds(claims["started"])
    return start, max(start, milliseconds(claims["time"]))


def _operation(claims: JsonObject, kind: str | None) -> tuple[str, Attributes]:
    tool, provider = claims["tool"], provider_of(claims)
    if kind and methods.is_method(tool):
        method = tool.partition(".")[2]
        return method, {"mcp.method.name": method}
    over_mcp = claims["door"] == "mcp" or kind == "mcp"
    common: Attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": claims["id"]}
    if over_mcp:
        common["mcp.method.name"] = "tools/call"
    operation, target, particular = _work(claims, kind, provider)
    verb = "tools/call" if over_mcp and operation == "execute_tool" else operation
    # A name that found no tool is the caller's own text, and backends group by a span's name.
    return f"{verb} {target}" if kind else verb, common | particular | {"gen_ai.operation.name": operation}


def _work(claims: JsonObject, kind: str | None, provider: str) -> tuple[str, str, Attributes]:
    match kind:
        case "model":
            model = claims.get("request_model", provider)
            return "chat", model, _inference(claims, model)
        case "workflow":
            return "invoke_workflow", provider, {"gen_ai.workflow.name": provider}
        case "a2a":
            return "invoke_agent", provider, {"gen_ai.agent.name": provider}
    return "execute_tool", claims["tool"], {}


def _inference(claims: JsonObject, model: str) -> Attributes:
    # The convention names the API that is spoken, whoever serves it.
    attributes: Attributes = {"gen_ai.provider.name": "openai", "gen_ai.request.model": model}
    usage = claims.get("usage", {})
    attributes |= {f"gen_ai.usage.{name}": usage[name] for name in ("input_tokens", "output_tokens") if name in usage}
    if ending := claims.get("finish_reason"):
        attributes |= {"gen_ai.response.model": claims["model"], "gen_ai.response.finish_reasons": [ending]}
    return attributes


def _error(claims: JsonObject) -> str | None:
    """Never an error's message, which may quote a payload."""
    if claims["state"] == "succeeded":
        return None
    reason = str(claims.get("reason", "_OTHER"))
    return "tool_error" if reason == Reason.TOOL_ERROR else reason
