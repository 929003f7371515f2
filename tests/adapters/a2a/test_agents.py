"""One suite of behaviour, against real agents on each SDK, version and binding."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.adapters.a2a.agent import serving
from tests.adapters.mcp.upstream.support import listening, reaches
from tests.harness import NODE_MODULES, program, unavailable

pytestmark = pytest.mark.slow

SERVERS = {"py10": "1.0", "py03": "0.3", "js10": "1.0", "js03": "0.3"}
WAYS = {"rpc": {}, "rest": {"binding": "rest"}, "polled": {"streaming": False}}
AGENTS = [f"{server}-{way}" for server in SERVERS for way in WAYS] + ["py10-grpc", "py03-grpc"]
STREAMED = [name for name in AGENTS if not name.endswith("polled")]
IN_OSLO = {"elicitation": lambda _: {"action": "accept", "content": {"answer": "Oslo"}}}

everywhere = pytest.mark.parametrize("agent", AGENTS)


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    if not (NODE_MODULES / "a2a-js-sdk-0.3").exists():
        unavailable("the JavaScript A2A SDK is not installed")
    with ExitStack() as running:

        def start(server, version):
            if server.startswith("py"):
                return running.enter_context(serving(version, with_grpc=True)).url
            command = [program("node"), Path(__file__).with_name("agent.cjs"), version]
            folder = tmp_path_factory.mktemp(server)
            return running.enter_context(listening(command, folder, NODE_PATH=str(NODE_MODULES)))

        urls = {server: start(server, version) for server, version in SERVERS.items()}
        entries = {
            f"{server}-{way}": {"url": url, "auth_wait": 0.1, **settings}
            for server, url in urls.items()
            for way, settings in WAYS.items()
        }
        entries |= {name: entries[f"{name[:4]}-rpc"] | {"binding": "grpc"} for name in AGENTS if name.endswith("grpc")}
        yield serve_for_module({"a2aAgents": entries, "outgoing": {"allow": ["127.0.0.1/32"]}})


@pytest.fixture(scope="module")
def ada(broker):
    return broker.enrol("ada", *(f"{agent}.*" for agent in AGENTS))


def texts(call):
    return [block["text"] for block in call.result["content"]]


@everywhere
def test_the_card_becomes_one_tool_that_names_the_skills(broker, ada, agent):
    binding = {"rest": "HTTP+JSON", "grpc": "GRPC"}.get(agent[5:], "JSONRPC")
    assert reaches(broker, agent, "ready")["protocol"] == f"A2A {SERVERS[agent[:4]]} {binding}"
    [tool] = [tool for tool in ada.tools() if tool["name"].startswith(f"{agent}.")]
    assert tool["name"] == f"{agent}.send"
    assert "Does as it is told." in tool["description"] and "- echo (Echo): Says it back." in tool["description"]
    assert tool["inputSchema"]["properties"]["skill"]["enum"] == ["echo"]


@everywhere
def test_text_data_and_files_go_there_and_back(ada, agent):
    files = [{"mediaType": "image/png", "base64": "iVBORw=="}, {"url": "https://example.com/a.pdf"}]
    result = ada.call(f"{agent}.send", {"text": "héllo", "data": {"n": 42}, "files": files}).result
    text, data, image, link = result["content"]
    assert (text["text"], data["text"], result["structuredContent"]) == ("héllo", '{"n":42}', {"n": 42})
    assert (image, link["uri"]) == ({"type": "image", "data": "iVBORw==", "mimeType": "image/png"}, files[1]["url"])


@everywhere
def test_an_integer_that_a_data_part_would_round_keeps_its_digits(ada, agent):
    assert texts(ada.call(f"{agent}.send", {"data": {"id": 2**53 + 1}})) == ['{"id":9007199254740993}']


@everywhere
def test_a_message_in_place_of_a_task_is_the_result(ada, agent):
    assert ada.call(f"{agent}.send", {"text": "reply"}).value == "Directly."


@pytest.mark.parametrize("agent", STREAMED)
def test_updates_are_progress_and_chunks_are_joined(ada, agent):
    events = []
    assert ada.call(f"{agent}.send", {"text": "chunks"}, on_event=events.append).value == "One, two, three."
    said = [event.data["message"] for event in events if event.kind == "progress"]
    assert said[-4:] == ["Thinking.", "One, ", "two, ", "three."]


@everywhere
def test_each_bad_ending_says_what_it_was(ada, agent):
    for word, headline in [("fail", "task failed"), ("reject", "rejected"), ("quit", "cancelled at the agent's end")]:
        call = ada.call(f"{agent}.send", {"text": word}, check=False)
        assert (call.state, call.error.reason) == ("failed", "TOOL_ERROR")
        assert headline in texts(call)[0] and texts(call)[1] == f"Told to {word}."
    call = ada.call(f"{agent}.send", {"text": "auth"}, check=False)
    assert (call.state, call.error.reason) == ("failed", "LOGIN_REQUIRED")
    assert "Told to auth." in call.error.message


@everywhere
def test_a_question_is_an_elicitation_whose_answer_continues_the_task(ada, agent):
    asked = []
    inputs = {"elicitation": lambda params: asked.append(params["message"]) or IN_OSLO["elicitation"](params)}
    assert ada.call(f"{agent}.send", {"text": "ask"}, inputs=inputs).value == "Sunny in Oslo."
    assert asked == ["Which city?"]


@everywhere
def test_a_caller_that_takes_no_questions_answers_with_another_call(ada, agent):
    call = ada.call(f"{agent}.send", {"text": "ask"}, check=False)
    assert call.state == "failed" and f'"conversation": "{call.id}"' in texts(call)[0]
    assert texts(call)[1] == "Which city?"
    assert ada.call(f"{agent}.send", {"text": "Oslo", "conversation": call.id}).value == "Sunny in Oslo."
    assert ada.call(f"{agent}.send", {"text": "again", "conversation": call.id}).value == "again"


@everywhere
def test_a_conversation_keeps_its_context(ada, agent):
    first, again, other = (ada.call(f"{agent}.send", {"text": "context", "conversation": c}).value for c in "aab")
    assert first == again != other


@everywhere
def test_a_cancel_is_confirmed_by_the_agent(ada, agent):
    call = ada.call(f"{agent}.send", {"text": "hang"}, wait=False)
    next(event for event in ada.watch(call.id) if event.kind == "progress")
    ada.cancel(call.id)
    assert ada.wait(call.id, check=False).state == "cancelled"


@pytest.mark.parametrize("agent", [name for name in AGENTS if name.startswith("py")])
def test_an_agent_that_crashes_fails_the_call(ada, agent):
    assert ada.call(f"{agent}.send", {"text": "crash"}, check=False, timeout=10).state == "failed"
