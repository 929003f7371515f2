"""A call, its events and its result as a person reads them. Whatever has an unexpected shape is shown as JSON."""

from collections.abc import Callable, Iterator
from typing import Any

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.cli.output import Answer, Remark, View
from substrate.cli.session import Session
from substrate.model.call import Call, Event, State


def call_answer(call: Call, *, id_only: bool = False) -> Answer:
    """The exit status is 1 unless the call succeeded or still runs."""
    failed = call.state.final and (call.error is not None or call.state is not State.SUCCEEDED)

    def view() -> Iterator[View]:
        if id_only and not failed:
            yield call.id
        elif call.result is not None:
            yield _readable(call.tool, call.result)
        if call.error:
            where = call.id and f"\ncall {call.id}"
            yield Remark(f"{call.state}: {call.error.message} [{call.error.reason}]{where}")

    return Answer(call.to_json(), view(), failed=failed)


def event_printer(session: Session) -> Callable[[Event], None] | None:
    return None if session.json else lambda event: session.tell(Remark(_event(event)))


def _event(event: Event) -> str:
    data = event.data
    if event.kind == "progress":
        total = f"/{data['total']}" if "total" in data else ""
        return f"progress {data.get('progress')}{total} {data.get('message', '')}".rstrip()
    if event.kind == "held":
        cause = f"held by the rule {', '.join(data['rules'])}. {data.get('message', '')}".rstrip()
        return f"{cause}\nAn approver lets it run with: substrate approve {data['id']}"
    return f"{event.kind} {strictjson.dumps(data, ensure_ascii=False)}"


def _readable(tool: str, result: JsonObject) -> str:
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
