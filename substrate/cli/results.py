"""A call's result as a person wants to read it. Whatever has an unexpected shape is shown as JSON."""

from typing import Any

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject


def readable(tool: str, result: JsonObject) -> str:
    if blocks := _objects(result.get("content")):
        return "\n".join(map(_block, blocks))
    data = result.get("structuredContent", result)
    match tool.partition(".")[2], data:
        case "resources/read", {"contents": list(contents)}:
            return "\n\n".join(_resource(one, headed=len(contents) > 1) for one in _objects(contents))
        case "prompts/get", {"messages": list(messages)}:
            return "\n\n".join(map(_message, _objects(messages)))
    return "" if data == {"result": None} else strictjson.dumps(data, indent=2, ensure_ascii=False)


def _message(message: JsonObject) -> str:
    content = message.get("content")
    blocks = _objects(content if isinstance(content, list) else [content])
    return f"{message.get('role')}: " + "\n".join(map(_block, blocks))


def _block(block: JsonObject) -> str:
    match block:
        case {"type": "text"}:
            return str(block.get("text"))
        case {"type": "resource", "resource": dict(resource)}:
            return _resource(resource, headed=True)
        case {"type": "resource_link", "uri": uri}:
            return f"[link to {uri}]"
    return f"[{block.get('type')} content: --json shows it]"


def _resource(resource: JsonObject, *, headed: bool) -> str:
    if "text" not in resource:
        return f"[{resource.get('uri')}, {resource.get('mimeType') or 'binary'} content: --json shows it]"
    text = str(resource["text"])
    text = text if text.endswith("\r\n") else text.removesuffix("\n")
    return f"[{resource.get('uri')}]\n{text}" if headed else text


def _objects(items: Any) -> list[JsonObject]:
    return [item if isinstance(item, dict) else {} for item in items] if isinstance(items, list) else []
