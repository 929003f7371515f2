"""The console's HTTP, without a browser."""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple

import pytest

from tests.harness import PATIENCE
from tests.raw import LAB


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(LAB)


def send(broker, method, path, body=None, **headers):
    """By `http.client`, which sends a path as it is written."""
    with closing(HTTPConnection(broker.http.removeprefix("http://"), timeout=PATIENCE)) as connection:
        connection.request(method, path, body, {name: value for name, value in headers.items() if value})
        response = connection.getresponse()
        return Answer(response.status, dict(response.getheaders()), response.read())


def post(broker, path, authorization, body=None, **headers):
    headers = {"origin": broker.http, "authorization": authorization} | headers
    return send(broker, "POST", f"/console/api/{path}", body, **headers)


def new_link(broker):
    return "Link " + broker.client().call("substrate.console_link").value["url"].partition("#link=")[2]


def log_in(broker, authorization):
    return "Session " + json.loads(post(broker, "login", authorization).body)["session"]


@pytest.mark.parametrize("path", ["/console/", "/console/app.js", "/console/logo.svg", "/console/absent"])
def test_every_answer_has_a_strict_policy(broker, path):
    headers = send(broker, "GET", path).headers
    policy = headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'", "trusted-types 'none'"} <= {*policy}
    assert "unsafe" not in str(policy) and headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("origin", [None, "null", "https://elsewhere.example", "http://127.0.0.1:1"])
def test_a_post_from_any_other_page_or_from_none_is_refused_and_has_no_effect(broker, origin, tmp_path):
    link, marks = new_link(broker), tmp_path / "marks"
    assert post(broker, "login", link, origin=origin).status == 403
    session, body = log_in(broker, link), json.dumps({"path": str(marks)})
    refused = post(broker, "call?tool=lab.mark", session, body, origin=origin)
    assert (refused.status, marks.exists()) == (403, False)
    assert (post(broker, "call?tool=lab.mark", session, body).status, marks.exists()) == (200, True)


@pytest.mark.parametrize(
    "path", ["../door.py", "%2e%2e/door.py", "..%2fdoor.py", "pages/../app.js", "/app.js", "pages", "app.js%00"]
)
def test_only_the_consoles_own_files_are_served_and_by_one_name_each(broker, path):
    assert send(broker, "GET", f"/console/{path}").status == 404


def test_a_link_is_no_session_and_a_session_is_good_at_no_other_door(broker):
    link = new_link(broker)
    assert post(broker, "tools", link.replace("Link", "Session")).status == 401
    answer = post(broker, "login", link)
    assert "set-cookie" not in answer.headers
    session = json.loads(answer.body)["session"]
    assert send(broker, "POST", "/mcp", "{}", authorization=f"Bearer {session}").status == 401


def test_the_console_can_be_turned_off(serve):
    broker = serve("doors: {console: off}")
    assert send(broker, "GET", "/console/").status == post(broker, "login", "Link any").status == 404
    assert "The console is not served" in broker.run("console", status=1).stderr


def test_a_link_and_a_session_hold_across_nodes(serve, postgres):
    first = serve(LAB, store=postgres.new_store())
    second, link = serve(beside=first), new_link(first)
    session = log_in(second, link)
    assert post(first, "login", link).status == 401
    assert json.loads(post(first, "call?tool=lab.echo", session, '{"value": 7}').body)["value"] == 7
    post(first, "logout", session)
    assert post(second, "tools", session).status == 401
