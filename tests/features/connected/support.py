"""Agents that provide, in each of the ways that there are."""

import asyncio
import json
import queue
import signal
import subprocess
import threading
import uuid
from concurrent.futures import Future
from contextlib import contextmanager

import grpc

from substrate.v1 import broker_pb2 as pb
from substrate.v1.broker_pb2_grpc import BrokerServiceStub
from tests.harness import BIN, PATIENCE, eventually

PROVIDE = "substrate.provide"
ECHO = {"name": "echo", "inputSchema": {"type": "object"}}


def agent(broker, *allow):
    """The name of a new agent with these rights."""
    name = f"agent-{uuid.uuid4().hex[:8]}"
    broker.enrol(name, *allow)
    return name


def offered_by(client, name):
    return [tool["name"].partition(".")[2] for tool in client.tools() if tool["name"].startswith(f"{name}.")]


@contextmanager
def providing(client, *functions, **options):
    """Serves from a thread. Yields the future of how `provide` ends, with the `offers` that were accepted."""
    ended = Future()
    ended.offers = []

    def serve():
        try:
            ended.set_result(client.provide(functions, on_ready=ended.offers.append, **{"drain": 1} | options))
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=serve, daemon=True).start()
    try:
        eventually(lambda: ended.offers or (ended.done() and ended.result()))
        yield ended
    finally:
        client.close()
        ended.exception(PATIENCE)


@contextmanager
def running(broker, *command, env=None):
    """A program that prints a line once it is providing. Yields its process, whose `output()` is all that it said."""
    log = broker.folder / f"{uuid.uuid4().hex}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, env=broker.env | (env or {}), cwd=broker.folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    process.output = log.read_text
    try:
        eventually(lambda: "Providing" in process.output() or process.poll() is not None)
        assert process.poll() is None, process.output()
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()
    assert "Traceback" not in process.output()


def from_the_cli(broker, name, *arguments):
    return running(broker, BIN / "substrate", "provide", "--as", name, *arguments)


class Gate:
    """Keeps async tools running until it is opened."""

    def __init__(self):
        self.entered = []
        self.open = False

    async def pass_through(self, who=None):
        self.entered.append(who)
        while not self.open:  # noqa: ASYNC110 (it is opened from another thread)
            await asyncio.sleep(0.01)


class Scripted:
    """An agent with a token and the bare stream, which says exactly what a test tells it to."""

    def __init__(self, broker, name):
        token = broker.admin("token_create", name=name)["token"]
        self._channel = grpc.insecure_channel(broker.address, [("grpc.enable_http_proxy", 0)])
        self._frames = queue.SimpleQueue()
        self._stream = BrokerServiceStub(self._channel).Connect(
            iter(self._frames.get, None), metadata=[("authorization", f"Bearer {token}")], timeout=2 * PATIENCE
        )
        self._heard = (message for frame in self._stream for message in frame.messages)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._stream.cancel()
        self._frames.put(None)
        self._channel.close()

    def hear(self, kind):
        return next(getattr(message, kind) for message in self._heard if message.HasField(kind))

    def call(self, tool, arguments, **options):
        draft = pb.Draft(tool=tool, body=json.dumps(arguments).encode(), **options)
        self._frames.put(pb.ConnectRequest(messages=[pb.AgentMessage(ref=1, call=pb.CallRequest(draft=draft))]))
        return self.hear("call")

    def offer(self, *tools, **options):
        return self.call(PROVIDE, {"tools": tools, **options})

    def report(self, id, **said):
        self._frames.put(pb.ConnectRequest(messages=[pb.AgentMessage(report=pb.Report(id=id, **said))]))
