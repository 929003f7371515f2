"""A local server that speaks the wire format of OpenAI's chat completions, with a Python function for a model.

    with ModelServer(lambda request: "Hello") as server:
        broker = serve({"models": {"llm": server.entry()}})

The function is given a `Request`. It returns text, JSON data (which is said as text), a `Say`, a `Fail` or a `Raw`.
`server.script(first, second)` gives those answers in turn, and the last from then on.
"""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

from tests.harness import PATIENCE


@dataclass(frozen=True)
class Request:
    body: dict
    headers: dict
    at: float

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def prompt(self):
        """The last message's text."""
        return self.messages[-1]["content"]

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def schema(self):
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")


@dataclass(frozen=True)
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments, as data or as raw text."""
    usage: tuple | None = (10, 5)
    finish: str | None = None
    break_after: int | None = None
    """The connection is dropped after this many chunks."""
    hold: threading.Event | None = None
    """A stream waits for this before its last chunks."""


@dataclass(frozen=True)
class Fail:
    status: int
    message: str = "Something went wrong"
    headers: dict = field(default_factory=dict)
    code: str | None = None


@dataclass(frozen=True)
class Raw:
    body: str
    kind: str = "text/event-stream"


def events(*chunks):
    return Raw("".join(f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n" for chunk in chunks))


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer=lambda request: "Hello", *, key=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.key = key
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def entry(self, **settings):
        """For the config's `models`."""
        return {"url": self.url, "model": "tiny"} | settings

    def script(self, *answers):
        """Also forgets the requests so far."""
        remaining = chain(answers, repeat(answers[-1]))
        self.answer = lambda request: next(remaining)
        self.requests.clear()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()}, time.monotonic())
        self.server.requests.append(request)
        answer = self._objection(request) or self.server.answer(request)
        if not isinstance(answer, Say | Fail | Raw):
            answer = Say(answer if isinstance(answer, str) else json.dumps(answer))
        with suppress(ConnectionError):
            self._send(answer, body)

    def log_message(self, *args):
        pass

    def _objection(self, request):
        given = request.headers.get("authorization", "")
        if self.path != "/v1/chat/completions":
            return Fail(404, f"Invalid URL (POST {self.path})")
        if self.server.key and given != f"Bearer {self.server.key}":
            return Fail(401, f"Incorrect API key provided: {given}", code="invalid_api_key")
        if not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in request.tools):
            return Fail(400, "Invalid 'tools[0].function.name': string does not match pattern.")
        if "stream_options" in request.body and not request.body.get("stream"):
            return Fail(400, "The 'stream_options' parameter is only allowed when 'stream' is enabled.")
        return None

    def _send(self, answer, body):
        if isinstance(answer, Fail):
            error = {"message": answer.message, "type": "invalid_request_error", "param": None, "code": answer.code}
            self._whole(answer.status, "application/json", json.dumps({"error": error}), answer.headers)
        elif isinstance(answer, Raw):
            self._whole(200, answer.kind, answer.body, {})
        elif body.get("stream"):
            self._stream(answer, body)
        else:
            self._whole(200, "application/json", json.dumps(_completion(answer, body)), {})

    def _whole(self, status, kind, text, headers):
        self._begin(status, {"content-type": kind, "content-length": len(text.encode()), **headers})
        self.wfile.write(text.encode())

    def _stream(self, say, body):
        self._begin(200, {"content-type": "text/event-stream; charset=utf-8", "transfer-encoding": "chunked"})
        for number, chunk in enumerate(_chunks(say, body)):
            if number == say.break_after:
                return
            self._piece(f"data: {json.dumps(chunk)}\n\n")
        self._piece("data: [DONE]\n\n")
        self._piece("")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _piece(self, text):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(text.encode()), text.encode()))


def _head(kind, body):
    return {"id": "chatcmpl-1", "object": kind, "created": int(time.time()), "model": f"{body['model']}-0125"}


def _usage(say):
    return say.usage and {
        "prompt_tokens": say.usage[0],
        "completion_tokens": say.usage[1],
        "total_tokens": sum(say.usage),
    }


def _calls(say):
    for number, (name, arguments) in enumerate(say.calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": text}}


def _finish(say):
    return say.finish or ("tool_calls" if say.calls else "stop")


def _completion(say, body):
    message = {"role": "assistant", "content": say.text or None, "refusal": None}
    if say.calls:
        message["tool_calls"] = list(_calls(say))
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(say)}
    return _head("chat.completion", body) | {"choices": [choice], "usage": _usage(say)}


def _chunks(say, body):
    head = _head("chat.completion.chunk", body)

    def chunk(finish=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]}

    yield chunk(role="assistant", content="")
    yield from (chunk(content=token) for token in _tokens(say.text))
    for index, call in enumerate(_calls(say)):
        yield chunk(tool_calls=[call | {"index": index, "function": call["function"] | {"arguments": ""}}])
        for token in _tokens(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": token}}])
    if say.hold:
        say.hold.wait(PATIENCE)
    yield chunk(_finish(say))
    if say.usage and body.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": _usage(say)}


def _tokens(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]
