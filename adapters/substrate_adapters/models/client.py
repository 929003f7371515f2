"""One request to a model's server, through the guard, with every way in which it fails reduced to a `Fault`."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

import httpx2

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.feature import Host
from substrate.store.outgoing.exchange import NotConnected, Oversized, Streamed, turned_away
from substrate_adapters.models.entry import Endpoint
from substrate_adapters.models.reply import Reply

_LONGEST_WAIT = 86400.0

# A stream wraps each token in some hundreds of bytes. The broker holds the result itself to the exact limit.
_STREAM_OVERHEAD = 64 * 2**20


class Kind(Enum):
    BUSY = auto()
    """Not taken, but it may be later."""
    BARRED = auto()
    """Not taken, and it will not be until an operator does something."""
    REJECTED = auto()
    """The request itself will not do."""
    BROKEN = auto()
    """It may have been taken, and no whole answer came."""
    ASTRAY = auto()
    """It may have been taken, and what answered is no model's API."""


class Fault(Exception):
    """Its text is a sentence about the server. It may quote the server, so secrets are yet to be hidden in it."""

    def __init__(self, kind: Kind, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.kind = kind
        self.retry_after = retry_after

    @property
    def passing(self) -> bool:
        return self.kind in (Kind.BUSY, Kind.BROKEN)


def of_status(status: int, headers: Mapping[str, str], body: bytes, now: float) -> Fault:
    if status in (401, 403, 407):
        # Such a body often shows a part of the key.
        return Fault(Kind.BARRED, f"It answered with HTTP {status}. Check `api_key` and `headers`.")
    text = ""
    with suppress(ValueError, SubstrateError):
        text = message_in(strictjson.parse(body))
    cause = f"It answered with HTTP {status}{text and ': '}{text.rstrip('.')}."
    if status in (404, 405) or status < 400:
        kind = Kind.BARRED if turned_away(status) else Kind.ASTRAY
        return Fault(kind, f"{cause} Check `model`, and `url`, which usually ends in /v1.")
    if not turned_away(status):  # a proxy may say 503 or 408 of a request that it has passed on
        return Fault(Kind.BROKEN, cause, retry_after(headers, now))
    if status == 402 or b"insufficient_quota" in body:
        return Fault(Kind.BARRED, cause)
    return Fault(Kind.BUSY, cause, retry_after(headers, now)) if status == 429 else Fault(Kind.REJECTED, cause)


def message_in(error: Any) -> str:
    """OpenAI nests it as `error.message`. Others give a bare `error` or `message`, or FastAPI's `detail`."""
    if isinstance(error, dict):
        return next((message_in(error[key]) for key in ("error", "message", "detail") if error.get(key)), "")
    return " ".join((error if isinstance(error, str) else strictjson.dump(error).decode()).split())


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """In seconds. A date is measured against the server's own clock, where the server gives that."""
    written = headers.get("retry-after", "")
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        seconds: float | None = milliseconds / 1000
    elif (date := _date(written)) is not None:
        seconds = date - (_date(headers.get("date", "")) or now)
    else:
        seconds = _number(written)
    return None if seconds is None else min(max(seconds, 0), _LONGEST_WAIT)


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return None


def _date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(text):
            return mktime_tz(parts)
    return None


class ModelClient:
    """Sends requests to one server, and remembers which dialect of the API it speaks."""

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
        text = str(rejection)
        if "stream_options" in text:
            self._asks_for_usage = False
        if all(word in text.lower() for word in ("max_tokens", "max_completion_tokens", "support")):
            self._renames_max_tokens = True

    async def send(
        self, body: JsonObject, reply: Reply, on_text: Callable[[str], None], traceparent: str | None
    ) -> None:
        """Fills in `reply`, which keeps whatever came before a `Fault`. `on_text` is given a stream's text."""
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
                await _read(answer, reply, on_text)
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


async def _read(answer: Streamed, reply: Reply, on_text: Callable[[str], None]) -> None:
    kind = answer.headers.get("content-type", "").lower()
    if not 200 <= answer.status < 300:
        body = b""
        with suppress(SubstrateError):
            body = await _whole(answer)
        raise of_status(answer.status, answer.headers, body, time.time())
    if "html" in kind:
        raise Fault(Kind.ASTRAY, "It answered with a web page. Check `url`, which usually ends in /v1.")
    reply.begun = True
    if kind.startswith("text/event-stream"):
        closed = await _follow(answer, reply, on_text)
    else:
        _take(await _whole(answer), reply)
        closed = True
    if not reply.finish_reason and not (closed and reply.size):
        raise Fault(Kind.BROKEN, "Its answer ended before the model had finished.")


async def _whole(answer: Streamed) -> bytes:
    return b"".join([chunk async for chunk in answer.chunks])


async def _follow(answer: Streamed, reply: Reply, on_text: Callable[[str], None]) -> bool:
    """Returns whether the stream had its closing mark, which not every server sends."""
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=answer.chunks)
    response.request = httpx2.Request("POST", "/")
    async for event in httpx2.EventSource(response, max_event_size=None):
        if event.data.strip() == "[DONE]":
            return True
        if event.data.strip():
            on_text(_take(event.data.encode(), reply))
    return False


def _take(data: bytes, reply: Reply) -> str:
    try:
        chunk = strictjson.parse(data)
        if isinstance(chunk, dict) and (chunk.get("error") or chunk.get("object") == "error"):
            raise Fault(Kind.BROKEN, f"It failed while answering: {message_in(chunk).rstrip('.')}.")
        return reply.take(chunk)
    except (ValueError, SubstrateError):
        raise Fault(Kind.BROKEN, "Its answer is not a chat completion.") from None
