"""A server for push notifications on loopback. Each test takes a path of its own."""

import json
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import eventually


@dataclass
class Post:
    headers: dict
    body: dict
    status: int | None = None


@dataclass
class Hook:
    url: str
    answer: object
    """Takes a post's body, and gives a status, or a status and headers."""
    posts: list = field(default_factory=list)

    @property
    def taken(self):
        return [post.body for post in self.posts if post.status == 200]

    @property
    def story(self):
        return list(map(gist, self.taken))

    def until(self, last):
        eventually(lambda: last in self.story)
        return self.story


def gist(body):
    """A notification of either version in a word: the task's state, or `artifact`."""
    if "artifactUpdate" in body:
        return "artifact"
    state = (body.get("task") or body.get("statusUpdate") or body)["status"]["state"]
    return state.removeprefix("TASK_STATE_").lower().replace("-", "_")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.hooks = {}

    def hook(self, answer=lambda body: 200):
        path = f"/{uuid.uuid4().hex}"
        self.hooks[path] = Hook(self.origin + path, answer)
        return self.hooks[path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if not (text := self.rfile.read(int(self.headers["content-length"]))):
            return  # its broker has stopped
        hook, body = self.server.hooks[self.path], json.loads(text)
        hook.posts.append(post := Post({name.lower(): value for name, value in self.headers.items()}, body))
        answer = hook.answer(body)
        post.status, headers = answer if isinstance(answer, tuple) else (answer, {})
        with suppress(ConnectionError):
            self.send_response(post.status)
            for name, value in (headers | {"content-length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def receiving():
    with _Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
