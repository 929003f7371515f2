"""Messages and their results, as a2a-sdk's client meets them over both bindings."""

import pytest
from a2a.types import GetTaskRequest, Part
from a2a.utils import errors

import substrate
from tests.adapters.a2a import caller
from tests.adapters.a2a.caller import BINDINGS, call_in, connect, exactly, message, send
from tests.adapters.a2a.door_world import CONFIG, data, enrol, news, skill, state

pytestmark = pytest.mark.anyio

BIG = 2**53 + 1


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(CONFIG)


@pytest.fixture(scope="module")
def token(broker):
    return enrol(broker, "lab.*", "desk.*")[1]


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param


@pytest.fixture
async def desk(broker, token, binding):
    async with connect(f"{broker.http}/a2a/desk", token, binding) as client:
        yield client


def test_a_result_comes_with_a_receipt_that_names_the_caller_and_the_door(broker, binding):
    name, token = enrol(broker, "lab.echo")
    call = caller.call(broker.http, token, "lab.echo", {"value": [BIG, 0.1, "é"]}, binding)
    claims = call.verify(broker.did)
    assert call.value == [BIG, 0.1, "é"]
    assert (claims["agent"], claims["door"], claims["assurance"]) == (name, "a2a", "attested")


@pytest.mark.parametrize(
    ("parts", "more"),
    [
        (["hi"], skill("shout")),
        ([{"words": "hi"}], skill("shout")),
        (["hi", {"times": 1}], skill("shout")),
        ([exactly({"words": "hi"})], skill("shout")),
        ([Part(raw=b'{"words": "hi"}', media_type="application/json")], skill("shout")),
        ([{"skill": "shout", "arguments": {"words": "hi"}}], {}),
        (['{"skill": "shout", "arguments": {"words": "hi"}}'], {}),
    ],
)
async def test_there_are_several_ways_to_say_it(desk, parts, more):
    task = await send(desk, message(*parts, **more))
    assert (state(task), task.artifacts[0].parts[0].text) == ("completed", "HI")


async def test_a_sole_tool_needs_no_name_and_its_text_is_never_taken_for_json(broker):
    async with connect(f"{broker.http}/a2a/desk", enrol(broker, "desk.shout")[1]) as client:
        task = await send(client, message('{"skill": "meta"}'))
    assert task.artifacts[0].parts[0].text == '{"SKILL": "META"}'


@pytest.mark.parametrize(
    ("parts", "more", "error", "advice"),
    [
        (["hi"], {}, errors.InvalidParamsError, "You may use: shout, successor, meta, interview, consent"),
        (["seven"], skill("successor"), errors.InvalidParamsError, "no place for plain text"),
        ([{"a": 1}, {"b": 2}], skill("shout"), errors.InvalidParamsError, "one data part"),
        ([{"number": BIG}], skill("successor"), errors.InvalidParamsError, "keeps every digit"),
        (["hi"], {"metadata": {"skill": "shout", "n": BIG}}, errors.InvalidParamsError, "as a string"),
        (["hi"], {"metadata": {"skill": 7}}, errors.InvalidParamsError, "as a string"),
        (["hi"], skill("shout") | {"context_id": "a\0"}, errors.InvalidParamsError, "contextId"),
        (["hi"], skill("shout") | {"message_id": ""}, errors.InvalidParamsError, "Validation"),
        ([Part(text="{", media_type="application/json")], {}, errors.InvalidParamsError, "not valid JSON"),
        ([Part(raw=b"x", media_type="image/png")], skill("shout"), errors.ContentTypeNotSupportedError, "not a file"),
    ],
)
async def test_a_message_that_cannot_be_read_is_told_why(desk, parts, more, error, advice):
    with pytest.raises(error, match=advice):
        await send(desk, message(*parts, **more))


async def test_integers_stay_integers_and_large_ones_keep_their_digits(desk):
    small = await send(desk, message({"number": 41}, **skill("successor")))
    large = await send(desk, message(exactly({"number": BIG - 1}), **skill("successor")))
    assert small.artifacts[0].parts[0].HasField("data")
    assert (data(small), data(large)) == ({"next": 42}, {"next": BIG})


async def test_a_tools_error_fails_the_task_and_a_refusal_rejects_it(broker, binding):
    async with connect(f"{broker.http}/a2a/lab", enrol(broker, "lab.fail")[1], binding) as client:
        failed = await send(client, message({"politely": True}, **skill("fail")))
        wrong = await send(client, message({"politely": 3}, **skill("fail")))
        hidden = await send(client, message("hi", **skill("echo")))
        assert await client.get_task(GetTaskRequest(id=hidden.id)) == hidden
    assert (state(failed), news(failed), call_in(failed).error.reason) == ("failed", "No such order.", "TOOL_ERROR")
    assert (state(wrong), wrong.metadata["substrate/errorDetails"]["field"]) == ("rejected", "/politely")
    assert state(hidden) == "rejected" and news(hidden).startswith("NOT_ALLOWED: There is no tool lab.echo")
    assert call_in(hidden).verify(broker.did)["reason"] == "NOT_ALLOWED"


async def test_a_grant_can_come_with_a_message_whose_text_is_then_not_guessed_at(broker):
    (giver, _), (taker, token) = enrol(broker, "lab.echo"), enrol(broker)
    giver, taker = (substrate.load_key(broker.home / "keys" / f"{name}.pem") for name in (giver, taker))
    grant = substrate.Grant.issue(giver, taker.did, ["lab.echo"], broker=broker.did)
    metadata = {"skill": "echo", "substrate/grants": str(grant)}
    async with connect(f"{broker.http}/a2a/lab", token) as client:
        assert data(await send(client, message({"value": 1}, metadata=metadata))) == {"result": 1}
        with pytest.raises(errors.InvalidParamsError, match="no place for plain text"):
            await send(client, message("hi", metadata=metadata))


async def test_the_context_and_the_metadata_reach_the_provider(desk):
    given = await send(desk, message({}, metadata={"skill": "meta", "ticket": 7}, context_id="trip"))
    made_up = await send(desk, message({}, **skill("meta")))
    assert (given.context_id, data(given)["org.a2a-protocol/contextId"], data(given)["ticket"]) == ("trip", "trip", 7)
    assert data(made_up)["org.a2a-protocol/contextId"] == made_up.context_id != ""


async def test_follow_up_messages_answer_questions_and_one_sent_again_answers_no_other(desk):
    task = await send(desk, message({}, **skill("interview")))
    assert (state(task), news(task)) == ("input_required", "Who are you?")
    name = message("Ada", task_id=task.id)
    assert [news(await send(desk, name)) for _ in range(2)] == ["How old?"] * 2
    with pytest.raises(errors.InvalidParamsError, match="another context"):
        await send(desk, message("36", task_id=task.id, context_id="other"))
    with pytest.raises(errors.InvalidParamsError, match="no place for plain text"):
        await send(desk, message("old enough", task_id=task.id))

    done = await send(desk, message("36", task_id=task.id))

    assert [data(done)[key]["content"] for key in ("name", "age")] == [{"name": "Ada"}, {"age": 36}]
    assert await send(desk, name) == done
    with pytest.raises(errors.UnsupportedOperationError, match="not waiting for input"):
        await send(desk, message("more", task_id=task.id))


@pytest.mark.parametrize(
    ("said", "metadata", "action"),
    [
        ("Yes", None, "accept"),
        ("no", None, "decline"),
        ("never mind", {"action": "cancel"}, "cancel"),
        ({"responses": {"q": {"action": "decline"}}}, None, "decline"),
    ],
)
async def test_consent_is_given_only_in_so_many_words(desk, said, metadata, action):
    task = await send(desk, message({}, **skill("consent")))
    with pytest.raises(errors.InvalidParamsError, match="yes or no"):
        await send(desk, message("certainly not", task_id=task.id))
    assert data(await send(desk, message(said, task_id=task.id, metadata=metadata))) == {"action": action}


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_built_in_that_leaves_no_record_is_answered_all_the_same(broker, streaming):
    token = enrol(broker)[1]
    async with connect(f"{broker.http}/a2a/substrate", token, streaming=streaming) as client:
        task = await send(client, message({}, **skill("call_list")))
    assert (state(task), data(task), call_in(task).receipt) == ("completed", {"calls": []}, None)
