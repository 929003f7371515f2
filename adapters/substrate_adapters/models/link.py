"""One request to a model's server, through the guard."""

import time
from collections.abc import Callable
from contextlib import suppress

import httpx2

from substrate.adapter import Host, JsonObject, Reason, SubstrateError
from substrate.base import strictjson
from substrate.store.outgoing.exchange import NotConnected, Oversized, Streamed
from substrate_adapters.models import faults
from substrate_adapters.models.entry import Endpoint
from substrate_adapters.models.faults import Fault, Kind
from substrate_adapters.models.reply import Reply

# A stream wraps each token in some hundreds of bytes. The broker holds the result itself to the exact limit.
_STREAM_OVERHEAD = 64 * 2**20


class Link:
    def __init__(self, endpoint: Endpoint, host: Host) -> None:
        self._endpoint = endpoint
        self._host = host
        self._asks_for_usage = True
        self._renames_max_tokens = False

    def body_of(self, request: JsonObject) -> JsonObject:
        """In the dialect that the server has shown itself to speak. A member that is None is left out."""
        body = {"model": self._endpoint.model, "stream": self._endpoint.entry.streaming}
        if self._endpoint.entry.streaming and self._asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        body |= {name: value for name, value in request.items() if value is not None}
        if self._renames_max_tokens and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return body

    def learn(self, rejection: Fault) -> None:
        """Strict servers refuse `stream_options`, and OpenAI's reasoning models refuse `max_tokens`."""
        said = str(rejection)
        if "stream_options" in said:
            self._asks_for_usage = False
        if all(word in said.lower() for word in ("max_tokens", "max_completion_tokens", "support")):
            self._renames_max_tokens = True

    async def send(self, body: JsonObject, reply: Reply, hear: Callable[[str], None], traceparent: str | None) -> None:
        """Fills in `reply`, which keeps whatever came before a `Fault`. `hear` is given a stream's text."""
        endpoint, trace = self._endpoint, {"traceparent": traceparent} if traceparent else {}
        try:
            async with self._host.guard.stream(
                str(endpoint.url),
                method="POST",
                headers={"content-type": "application/json", **trace, **endpoint.headers},
                body=strictjson.dump(body),
                trusted=[endpoint.url.origin],
                limit=self._host.config().settings.caps.result + _STREAM_OVERHEAD,
            ) as answer:
                await _read(answer, reply, hear)
        except NotConnected as error:
            raise Fault(Kind.BUSY, error.message) from None
        except Oversized as error:
            raise Fault(Kind.REJECTED, f"{error.message} Set `max_tokens`.") from None
        except SubstrateError as error:
            if not reply.finish_reason:  # or only the count of tokens was lost
                barred = error.reason == Reason.ADDRESS_NOT_ALLOWED
                raise Fault(Kind.BARRED if barred else Kind.BROKEN, error.message) from None
        if reply.ending == "error":
            raise Fault(Kind.BROKEN, f"It gave up while answering ({reply.finish_reason}).")


async def _read(answer: Streamed, reply: Reply, hear: Callable[[str], None]) -> None:
    kind = answer.headers.get("content-type", "").lower()
    if not 200 <= answer.status < 300:
        body = b""
        with suppress(SubstrateError):
            body = await _whole(answer)
        raise faults.of_status(answer.status, answer.headers, body, time.time())
    if "html" in kind:
        raise Fault(Kind.ASTRAY, "It answered with a web page. Check `url`, which usually ends in /v1.")
    reply.begun = True
    if kind.startswith("text/event-stream"):
        closed = await _follow(answer, reply, hear)
    else:
        _take(await _whole(answer), reply)
        closed = True
    if not reply.finish_reason and not (closed and reply.size):
        raise Fault(Kind.BROKEN, "Its answer ended before the model had finished.")


async def _whole(answer: Streamed) -> bytes:
    return b"".join([chunk async for chunk in answer.chunks])


async def _follow(answer: Streamed, reply: Reply, hear: Callable[[str], None]) -> bool:
    """Returns whether the stream had its closing mark, which not every server sends."""
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=answer.chunks)
    response.request = httpx2.Request("POST", "/")
    async for event in httpx2.EventSource(response, max_event_size=None):
        if event.data.strip() == "[DONE]":
            return True
        if event.data.strip():
            hear(_take(event.data.encode(), reply))
    return False


def _take(data: bytes, reply: Reply) -> str:
    try:
        chunk = strictjson.parse(data)
        if isinstance(chunk, dict) and (chunk.get("error") or chunk.get("object") == "error"):
            raise Fault(Kind.BROKEN, f"It failed while answering: {faults.message_in(chunk).rstrip('.')}.")
        return reply.take(chunk)
    except (ValueError, SubstrateError):
        raise Fault(Kind.BROKEN, "Its answer is not a chat completion.") from None
