"""The A2A door as a client of A2A 0.3 sees it on the wire."""

import json
import uuid

import httpx2
import pytest
from a2a.compat.v0_3 import types as old

from tests.adapters.a2a.door_world import CONFIG, enrol
from tests.harness import PATIENCE


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(CONFIG)


@pytest.fixture(scope="module")
def web(broker):
    headers = {"authorization": f"Bearer {enrol(broker, 'lab.*', 'desk.*')[1]}"}
    with httpx2.Client(base_url=f"{broker.http}/a2a/", headers=headers, trust_env=False, timeout=PATIENCE) as client:
        yield client


def rpc(web, provider, method, params, **headers):
    """The response, or each of a stream's. A fraction is given as its text, so that 42.0 differs from 42."""
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
    text = web.post(provider, content=json.dumps(body), headers=headers).text
    events = [line.removeprefix("data:") for line in text.splitlines() if line.startswith("data:")]
    return [json.loads(event, parse_float=str) for event in events] or json.loads(text, parse_float=str)


def saying(skill, part, **more):
    message = {"kind": "message", "messageId": uuid.uuid4().hex, "role": "user", "parts": [part]}
    return {"message": message | {"metadata": {"skill": skill}} | more}


def data(**value):
    return {"kind": "data", "data": value}


@pytest.mark.parametrize("path", ["lab/.well-known/agent-card.json", "lab/.well-known/agent.json", "lab", "lab/"])
def test_the_card_is_wherever_an_older_client_looks(broker, web, path):
    for response in (web.get(path), httpx2.get(f"{broker.http}/a2a/{path}", trust_env=False)):
        card = old.AgentCard.model_validate(response.json())
        assert (card.url, card.protocol_version) == (f"{broker.http}/a2a/lab", "0.3.0")
        assert [card.preferred_transport, card.additional_interfaces[0].transport] == ["JSONRPC", "HTTP+JSON"]
        assert (card.security, card.supports_authenticated_extended_card) == ([{"bearer": []}], True)


def test_the_extended_card_is_the_same_by_every_way(broker, web):
    card = web.get("desk/v1/card").json()
    assert "shout" in [skill["id"] for skill in card["skills"]]
    assert card == web.get("desk/agent/authenticatedExtendedCard").json()
    assert card == rpc(web, "desk", "agent/getAuthenticatedExtendedCard", {})["result"]
    refused = httpx2.get(f"{broker.http}/a2a/desk/v1/card", trust_env=False)
    assert refused.status_code == 401 and refused.json()["message"].startswith("UNAUTHENTICATED")


def test_whole_numbers_stay_integers_and_long_ones_keep_their_digits(web):
    task = rpc(web, "lab", "message/send", saying("echo", data(value=[42, 0.5])))["result"]
    assert task["artifacts"][0]["parts"][-1]["data"] == {"result": [42, "0.5"]}
    assert rpc(web, "lab", "tasks/get", {"id": task["id"]})["result"] == task
    task = rpc(web, "desk", "message/send", saying("successor", data(number=2**64 + 1)))["result"]
    assert json.loads(task["artifacts"][0]["parts"][-1]["text"]) == {"next": 2**64 + 2}


def test_a_stream_ends_with_a_final_update_also_where_it_asks(web):
    asked = [event["result"] for event in rpc(web, "desk", "message/stream", saying("consent", data()))]
    assert (asked[-1]["status"]["state"], asked[-1]["final"]) == ("input-required", True)
    answer = saying("consent", {"kind": "text", "text": "yes"}, taskId=asked[0]["id"])
    ended = [event["result"] for event in rpc(web, "desk", "message/stream", answer)]
    assert [(event["kind"], event.get("final")) for event in ended] == [
        ("task", None),
        ("artifact-update", None),
        ("status-update", True),
    ]


def test_an_extension_is_asked_for_by_the_older_header(web):
    asking = {"x-a2a-extensions": "urn:substrate:a2a:exact:1"}
    assert "substrate/result" in rpc(web, "lab", "message/send", saying("echo", data()), **asking)["result"]["metadata"]


@pytest.mark.parametrize(
    "encoded", ["eyJ2YWx1ZSI6ICI/Pz4+PyJ9", "eyJ2YWx1ZSI6ICI_Pz4-PyJ9", "eyJ2YWx1ZSI6\nICI/Pz4+PyJ9"]
)
def test_a_file_is_read_in_any_kind_of_base64(web, encoded):
    file = {"kind": "file", "file": {"bytes": encoded, "mimeType": "application/json"}}
    task = rpc(web, "lab", "message/send", saying("echo", file))["result"]
    assert task["artifacts"][0]["parts"][-1]["data"] == {"result": "??>>?"}


@pytest.mark.parametrize(
    ("method", "params", "code", "said"),
    [
        ("tasks/get", {"id": "none"}, -32001, "no task"),
        ("tasks/resubscribe", {"id": "none"}, -32001, "no task"),
        ("tasks/send", {}, -32601, "message/send"),
        ("message/send", {"message": "hunter2"}, -32602, "message"),
        ("message/send", saying("echo", {"kind": "file", "file": {"bytes": "data:,x"}}), -32602, "file.bytes"),
        ("message/send", saying("echo", data() | {"metadata": {"data_part_compat": True}}), -32602, "cannot hold"),
    ],
)
def test_json_rpc_errors_have_their_codes_and_leave_nothing_in_the_log(broker, web, method, params, code, said):
    response = rpc(web, "lab", method, params)
    response = response[0] if method == "tasks/resubscribe" else response
    assert (response["id"], response["error"]["code"], said in str(response["error"])) == (7, code, True), response
    assert "Traceback" not in broker.log and "hunter2" not in broker.log


def test_rest_has_the_paths_and_the_statuses_of_0_3(broker, web):
    message = {"messageId": "m", "role": "ROLE_USER", "content": [{"data": {"data": {"value": "hi"}}}]}
    task = web.post("lab/v1/message:send", json={"message": message, "metadata": {"skill": "echo"}}).json()["task"]
    assert task["artifacts"][0]["parts"][-1]["data"]["data"] == {"result": "hi"}
    assert web.get(f"lab/v1/tasks/{task['id']}").json() == task
    errors = [
        web.get("lab/v1/tasks/none"),
        web.post(f"lab/v1/tasks/{task['id']}:cancel"),
        web.get(f"lab/v1/tasks/{task['id']}:subscribe"),
        web.post("lab/v1/message:send", json={"message": {"content": [{}]}}),
        web.post("lab/v1/message:stream", json={"message": "hunter2"}),
    ]
    assert [(one.status_code, one.json()["code"], bool(one.json()["message"])) for one in errors] == [
        (404, -32001, True),
        (409, -32002, True),
        (501, -32004, True),
        (422, -32602, True),
        (422, -32602, True),
    ]
    assert "Traceback" not in broker.log and "hunter2" not in broker.log
