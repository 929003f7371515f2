"""A task is a view of a call: durable, private, resumable, and made once."""

import asyncio

import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest, TaskState
from a2a.utils import errors

from tests.adapters.a2a.caller import BINDINGS, call_in, connect, message, send
from tests.adapters.a2a.door_world import CONFIG, data, enrol, news, skill, state
from tests.harness import eventually

pytestmark = pytest.mark.anyio

AT_ONCE = {"configuration": {"return_immediately": True}}
ORDER = {"lines": [{"sku": "a", "quantity": 2}]}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture
def agent(broker):
    return enrol(broker, "lab.*", "desk.*")


@pytest.fixture
async def lab(broker, agent):
    async with connect(f"{broker.http}/a2a/lab", agent[1]) as client:
        yield client


@pytest.fixture(params=BINDINGS)
async def streams(request, broker, agent):
    async with connect(f"{broker.http}/a2a/lab", agent[1], request.param, streaming=True) as client:
        yield client


def step(response):
    return response.status_update.metadata["substrate/event"]["data"]["progress"]


async def test_a_stream_that_is_dropped_can_be_taken_up_again(streams, tmp_path):
    first = streams.send_message(message({"gate": str(tmp_path / "gate")}, **skill("five_steps")))
    task = (await anext(first)).task
    assert (state(task), step(await anext(first)), step(await anext(first))) == ("working", 1, 2)
    await first.aclose()

    second = streams.subscribe(SubscribeToTaskRequest(id=task.id))
    assert state((await anext(second)).task) == "working"
    (tmp_path / "gate").touch()
    *steps, result, last = [response async for response in second]

    assert list(map(step, steps)) == [3, 4, 5]
    assert result.artifact_update.artifact.parts[0].text == "done"
    assert state(last.status_update) == "completed" and "substrate/receipt" in last.status_update.metadata
    with pytest.raises(errors.UnsupportedOperationError, match="GetTask"):
        await anext(streams.subscribe(SubscribeToTaskRequest(id=task.id)))


async def test_a_message_that_is_sent_again_is_the_same_task(lab, tmp_path):
    request = message({"path": str(tmp_path / "marks")}, **skill("mark"))
    tasks = [*await asyncio.gather(*(send(lab, request) for _ in range(4))), await send(lab, request)]
    assert all(task == tasks[0] for task in tasks) and (tmp_path / "marks").read_text() == "x\n"
    other = await send(lab, message({"value": 1}, **skill("echo"), message_id=request.message.message_id))
    assert (state(other), call_in(other).error.reason) == ("rejected", "IDEMPOTENCY_CONFLICT")


async def test_a_task_is_nobody_elses_business(broker, agent, lab, tmp_path):
    request = message({"gate": str(tmp_path / "gate")}, **skill("until"), **AT_ONCE)
    task = await send(lab, request)
    for url, token in (("lab", enrol(broker, "lab.*")[1]), ("desk", agent[1])):
        async with connect(f"{broker.http}/a2a/{url}", token, streaming=True) as other:
            assert (await other.list_tasks(ListTasksRequest(context_id=task.context_id))).total_size == 0
            for attempt in (
                other.get_task(GetTaskRequest(id=task.id)),
                other.get_task(GetTaskRequest(id="no\0such")),
                other.cancel_task(CancelTaskRequest(id=task.id)),
                anext(other.subscribe(SubscribeToTaskRequest(id=task.id))),
                send(other, message("yes", task_id=task.id)),
            ):
                with pytest.raises(errors.TaskNotFoundError):
                    await attempt
    assert state(await lab.get_task(GetTaskRequest(id=task.id))) == "working"
    (tmp_path / "gate").touch()


async def test_a_task_goes_out_of_sight_with_the_right_to_its_tool(broker, agent, lab):
    task = await send(lab, message({}, **skill("echo")))
    broker.run("agent", "disallow", agent[0], "lab.*")
    with pytest.raises(errors.TaskNotFoundError, match="no longer have the right"):
        await lab.get_task(GetTaskRequest(id=task.id))
    assert not (await lab.list_tasks(ListTasksRequest())).tasks


async def test_tasks_are_listed_latest_first_by_context_state_and_time(lab, streams):
    tasks = [await send(lab, message({"value": n}, **skill("echo"), context_id=f"c{n % 2}")) for n in range(5)]
    failed = await send(lab, message({"politely": True}, **skill("fail")))

    async def listed(**search):
        page = await streams.list_tasks(ListTasksRequest(**search))
        return [task.id for task in page.tasks], page

    first, page = await listed(context_id="c0", page_size=2)
    assert (first, page.total_size, list(page.tasks[0].artifacts)) == ([tasks[4].id, tasks[2].id], 3, [])
    _, page = await listed(context_id="c0", page_token=page.next_page_token, include_artifacts=True)
    assert (list(page.tasks), page.next_page_token) == ([tasks[0]], "")
    assert (await listed(status=TaskState.TASK_STATE_FAILED))[0] == [failed.id]
    assert (await listed(status=TaskState.TASK_STATE_SUBMITTED))[0] == []
    assert (await listed(status_timestamp_after=tasks[4].status.timestamp))[0] == [failed.id, tasks[4].id]
    for wrong in ({"page_token": "x"}, {"page_size": 101}):
        with pytest.raises(errors.InvalidParamsError):
            await listed(**wrong)


async def test_cancelling_a_task_cancels_its_call(broker, streams, tmp_path):
    updates = streams.send_message(message({"gate": str(tmp_path / "never")}, **skill("until")))
    task = (await anext(updates)).task
    assert news((await anext(updates)).status_update) == "started"
    assert news(await streams.get_task(GetTaskRequest(id=task.id))) == "started"

    cancelled = await streams.cancel_task(CancelTaskRequest(id=task.id))

    assert state(cancelled) == "canceled" == state((await anext(updates)).status_update)
    assert broker.admin("call_get", id=task.id)["state"] == "cancelled"
    done = await send(streams, message({}, **skill("echo")))
    with pytest.raises(errors.TaskNotCancelableError):
        await streams.cancel_task(CancelTaskRequest(id=done.id))


async def test_a_held_task_says_so_and_goes_on_when_it_is_approved(broker, lab, streams):
    task = await send(lab, message(ORDER, **skill("order")))
    assert state(task) == "auth_required" and news(task).startswith("HELD") and news(task).endswith("Ask Carol.")
    updates = streams.subscribe(SubscribeToTaskRequest(id=task.id))
    assert (await anext(updates)).task == task
    broker.run("approve", task.id)
    result, last = [response async for response in updates]
    assert (result.artifact_update.artifact.parts[0].text, state(last.status_update)) == ("2", "completed")


async def test_a_revocation_ends_an_open_stream(broker, agent, lab, streams):
    task = await send(lab, message(ORDER, **skill("order")))  # held, so that nothing else would end it
    updates = streams.subscribe(SubscribeToTaskRequest(id=task.id))
    await anext(updates)
    broker.run("token", "revoke", agent[1])
    with pytest.raises(errors.A2AError, match=r"REVOKED|UNAUTHENTICATED"):
        await anext(updates)
    assert "Traceback" not in broker.log


async def test_tasks_outlive_the_broker(serve, new_store, tmp_path):
    broker = serve(CONFIG, store=new_store())
    token, request = enrol(broker, "lab.*")[1], message({"path": str(tmp_path / "marks")}, **skill("mark"))
    async with connect(f"{broker.http}/a2a/lab", token) as client:
        done, held = await send(client, request), await send(client, message(ORDER, **skill("order")))
        cut_off = await send(client, message({"gate": str(tmp_path / "never")}, **skill("until"), **AT_ONCE))
    broker.kill()
    broker.start()
    eventually(lambda: broker.admin("call_get", id=cut_off.id)["state"] == "unknown")

    async with connect(f"{broker.http}/a2a/lab", token) as client:
        assert await client.get_task(GetTaskRequest(id=done.id)) == done == await send(client, request)
        assert await client.get_task(GetTaskRequest(id=held.id)) == held
        lost = await client.get_task(GetTaskRequest(id=cut_off.id))
    assert (state(lost), call_in(lost).state, lost.context_id) == ("failed", "unknown", cut_off.context_id)
    assert (tmp_path / "marks").read_text() == "x\n"


async def test_a_question_asked_on_one_node_is_answered_on_another(serve, postgres):
    one = serve(CONFIG, store=postgres.new_store())
    two, token = serve(beside=one), enrol(one, "desk.*")[1]
    async with connect(f"{one.http}/a2a/desk", token) as here, connect(f"{two.http}/a2a/desk", token) as there:
        task = await send(here, message({}, **skill("interview")))
        assert await there.get_task(GetTaskRequest(id=task.id)) == task
        assert news(await send(there, message("Ada", task_id=task.id))) == "How old?"
        assert data(await send(there, message({"age": 36}, task_id=task.id)))["age"]["content"] == {"age": 36}


async def test_the_index_forgets_calls_that_are_gone(broker, lab):
    task = await send(lab, message({}, **skill("echo")))
    await asyncio.to_thread(broker.sql, "INSERT INTO a2a_tasks VALUES ('gone', 'someone', 'lab', 'c', 'gone', 0)")
    assert broker.admin("store_prune")["pruned"]["a2a_tasks"] == 1
    assert list((await lab.list_tasks(ListTasksRequest(include_artifacts=True))).tasks) == [task]
