"""The door with A2A on its other side too: a wrapped agent republished, and one broker wrapping another's door."""

import pytest
from a2a.types import GetExtendedAgentCardRequest, Part

from tests.adapters.a2a import caller
from tests.adapters.a2a.agent import serving
from tests.adapters.a2a.caller import connect, message, send
from tests.adapters.a2a.door_world import CONFIG, enrol, news, skill, state

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def remote():
    with serving() as agent:
        yield agent


@pytest.fixture(scope="module")
def broker(serve_for_module, remote):
    return serve_for_module(CONFIG | {"a2aAgents": {"remote": {"url": remote.url}}})


@pytest.fixture(scope="module")
def token(broker):
    return enrol(broker, "remote.*", "desk.*")[1]


@pytest.fixture
async def client(broker, token):
    async with connect(f"{broker.http}/a2a/remote", token, streaming=True) as client:
        yield client


async def test_text_data_files_and_the_skill_reach_a_wrapped_agent_as_they_are(client, remote):
    image = Part(raw=b"\x89PNG", media_type="image/png", filename="a.png")
    request = message("hello", {"text": "mine", "n": 42}, image, **skill("echo"))
    task = await send(client, request)
    heard = remote.messages[-1]
    assert (heard.parts[0].text, heard.parts[1].data, heard.parts[2]) == ("hello", request.message.parts[1].data, image)
    assert heard.metadata["skill"] == "echo"
    assert task.artifacts[0].parts == request.message.parts


async def test_each_context_is_one_conversation(client):
    first = await send(client, message("context"))
    again, other = [await send(client, message("context", context_id=one)) for one in (first.context_id, "x" * 200)]
    assert first.artifacts[0].parts == again.artifacts[0].parts != other.artifacts[0].parts


async def test_a_wrapped_agents_question_is_answered_in_plain_text(client):
    task = await send(client, message("ask"))
    assert (state(task), news(task)) == ("input_required", "Which city?")
    assert (await send(client, message("Oslo", task_id=task.id))).artifacts[0].parts[0].text == "Sunny in Oslo."


async def test_the_card_describes_the_wrapped_agent(client):
    card = await client.get_extended_agent_card(GetExtendedAgentCardRequest())
    assert (card.description, card.skills[0].description) == ("Does as it is told.", "Says it back.")


def test_a_wrapped_agent_can_be_called_as_the_tool_that_it_is(broker, token):
    assert caller.call(broker.http, token, "remote.send", {"text": "reply"}).value == "Directly."


def test_another_broker_can_wrap_the_door(broker, token, serve):
    entry = {"url": f"{broker.http}/a2a/desk", "headers": {"authorization": f"Bearer {token}"}, "card_key": broker.did}
    operator = serve({"a2aAgents": {"far": entry}}).client()
    assert operator.call("far.send", {"skill": "successor", "data": {"number": 2**53}}).value == {"next": 2**53 + 1}
    agreeing = {"elicitation": lambda _: {"action": "accept"}}
    assert operator.call("far.send", {"skill": "consent"}, inputs=agreeing).value == {"action": "accept"}
