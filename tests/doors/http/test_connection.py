"""HTTP/1.1 as real clients speak it, byte by byte, against an app that echoes."""

import asyncio
import socket

import pytest

from substrate.daemon.config import load_config
from substrate.doors.http import connection
from substrate.doors.http.listener import HttpListener
from tests.harness import PATIENCE

pytestmark = pytest.mark.anyio


async def echo(scope, receive, send):
    body, more = b"", scope["path"] != "/echo/unread"
    while more:
        part = await receive()
        body, more = body + part.get("body", b""), part.get("more_body")
    if scope["path"] == "/echo/crash":
        raise ValueError
    body += b",".join(name for name, _ in scope["headers"]) if scope["path"] == "/echo/names" else b""
    headers = [] if scope["path"] == "/echo/stream" else [(b"content-length", b"%d" % len(body))]
    headers += [(b"x", b"a\r\nset-cookie: b")] if scope["path"] == "/echo/split" else []
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body[:1], "more_body": True})
    await send({"type": "http.response.body", "body": body[1:]})


class Client:
    def __init__(self, reader, writer):
        self.reader, self.write = reader, writer.write

    def send(self, *fields, start="POST /echo HTTP/1.1", body=None):
        length = [] if body is None else [f"content-length: {len(body)}"]
        self.write("\r\n".join([start, "host: localhost", *length, *fields, "", ""]).encode() + (body or b""))

    async def head(self):
        status, *fields = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        return int(status.split()[1]), dict(field.split(": ") for field in fields)

    async def response(self):
        status, headers = await self.head()
        return status, await self.reader.readexactly(int(headers["content-length"]))


@pytest.fixture
async def connect(tmp_path):
    (path := tmp_path / "substrate.yaml").write_text("{}")
    config, writers = load_config(path), []
    listener = HttpListener({"/echo": echo}, lambda: config)

    async def connect():
        reader, writer = await asyncio.open_connection(*listening.getsockname())
        writers.append(writer)
        asyncio.get_running_loop().call_later(PATIENCE, reader.set_exception, TimeoutError())
        return Client(reader, writer)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        await listener.start(listening)
        yield connect
        for writer in writers:
            writer.transport.abort()
        await listener.stop()


async def test_pipelined_requests_of_any_size_are_answered_in_their_order(connect):
    client, bodies = await connect(), [b"one", bytes(5 * 2**20), b"", b"four"] * 2
    for body in bodies:
        client.send(body=body)
    assert [await client.response() for _ in bodies] == [(200, body) for body in bodies]


async def test_a_chunked_body_is_joined_and_its_trailers_are_nobodys_headers(connect):
    client = await connect()
    client.send("transfer-encoding: chunked", start="POST /echo/names HTTP/1.1")
    client.write(b"2\r\nab\r\n1\r\n:\r\n0\r\nauthorization: x\r\n\r\n")
    client.send(start="GET /echo/names HTTP/1.1")
    assert [await client.response() for _ in "12"] == [(200, b"ab:host,transfer-encoding"), (200, b"host")]


async def test_a_client_that_expects_leave_to_send_its_body_is_given_it_only_if_that_is_wanted(connect):
    client = await connect()
    client.send("expect: 100-continue", "content-length: 2")
    assert await client.head() == (100, {})
    client.write(b"hi")
    assert await client.response() == (200, b"hi")
    client.send("expect: 100-continue", "content-length: 2", start="POST /echo/unread HTTP/1.1")
    status, headers = await client.head()
    assert (status, headers["connection"], await client.reader.read()) == (200, "close", b"")


async def test_a_body_that_is_not_wanted_is_skipped(connect):
    client = await connect()
    client.send(start="POST /echo/unread HTTP/1.1", body=bytes(5 * 2**20))
    client.send(body=b"next")
    assert [await client.response() for _ in "12"] == [(200, b""), (200, b"next")]


async def test_an_offer_of_http2_is_passed_over_and_its_request_keeps_its_body(connect):
    client = await connect()
    for _ in "12":
        client.send("connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAE", body=b"java")
    assert [await client.response() for _ in "12"] == [(200, b"java")] * 2


async def test_head_gets_the_length_and_no_body(connect):
    client = await connect()
    client.send(start="HEAD /echo/names HTTP/1.1")
    client.send(body=b"next")
    assert (await client.head())[1]["content-length"] == "4"
    assert await client.response() == (200, b"next")


@pytest.mark.parametrize(("version", "body"), [("1.1", b"1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"), ("1.0", b"abc")])
async def test_a_stream_is_chunked_only_for_a_client_that_knows_chunks(connect, version, body):
    client = await connect()
    client.send("connection: close", start=f"POST /echo/stream HTTP/{version}", body=b"abc")
    assert ("transfer-encoding" in (await client.head())[1], await client.reader.read()) == (version == "1.1", body)


@pytest.mark.parametrize(
    ("start", "fields", "status"),
    [
        ("nonsense", [], 400),
        ("GET /\u00e9 HTTP/1.1", [], 400),
        ("POST /echo HTTP/1.1", ["content-length: 1", "transfer-encoding: chunked"], 400),
        ("CONNECT localhost:1 HTTP/1.1", [], 405),
        ("GET /echo/crash HTTP/1.1", [], 500),
        ("GET /echo/split HTTP/1.1", [], 500),
    ],
)
async def test_what_cannot_be_served_is_told_so_and_closed(connect, start, fields, status):
    client = await connect()
    client.send(*fields, start=start)
    assert ((await client.response())[0], await client.reader.read()) == (status, b"")


async def test_headers_without_end_are_refused(connect):
    client = await connect()
    client.write(b"GET /echo HTTP/1.1\r\nx: ".ljust(2**20 + 1, b"x"))
    assert (await client.response())[0] == 431


@pytest.mark.parametrize("sent", [b"", b"GET /echo HTTP/1.1\r\nhos", b"GET /echo HTTP/1.1\r\nhost: localhost\r\n\r\n"])
async def test_a_connection_with_no_request_to_answer_is_closed_in_time(connect, monkeypatch, sent):
    monkeypatch.setattr(connection, "_IDLE_SECONDS", 0.2)
    client = await connect()
    client.write(sent)
    assert (await client.reader.read()).startswith(b"HTTP/1.1 200") == sent.endswith(b"\n")
