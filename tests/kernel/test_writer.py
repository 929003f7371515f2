"""Many calls share one transaction, one timer and one table of moves."""

import asyncio
import json
from collections import Counter

import pytest

from substrate import State
from substrate.kernel.calls.countdown import Countdown, Timer
from substrate.kernel.calls.states import LEGAL, diagram
from substrate.v1 import broker_pb2 as pb
from tests.harness import ROOT
from tests.raw import LAB, Raw


def test_duplicates_and_calls_over_a_limit_do_not_harm_those_recorded_with_them(serve, new_store, tmp_path):
    broker = serve(LAB | {"limits": [{"agents": "*", "rate": "20/hour"}]}, store=new_store())
    marks, sent = tmp_path / "marks", []
    for name in ("greedy", "modest", "echoing"):
        broker.enrol(name, "lab.*")
    greedy, modest, echoing = (Raw(broker, name) for name in ("greedy", "modest", "echoing"))
    for _ in range(15):
        for raw, members in ((greedy, {}), (modest, {}), (greedy, {}), (echoing, {"idempotency_key": "once"})):
            body = json.dumps({"path": str(marks), "text": raw.name}).encode()
            sent.append((raw, pb.CallRequest(envelope=raw.envelope("lab.mark", body, **members))))

    answers = [raw.stub.Call.future(request, **raw.options) for raw, request in sent]

    assert Counter(answer.code().name for answer in answers) == {"OK": 50, "RESOURCE_EXHAUSTED": 10}
    assert Counter(marks.read_text().split()) == {"greedy": 20, "modest": 15, "echoing": 1}
    stored = broker.sql(
        "SELECT calls.agent, calls.state FROM calls JOIN ledger ON ledger.id = calls.id WHERE calls.tool = 'lab.mark'"
    )
    assert Counter(map(tuple, stored)) == {
        ("greedy", "succeeded"): 20,
        ("greedy", "refused"): 10,
        ("modest", "succeeded"): 15,
        ("echoing", "succeeded"): 1,
    }


@pytest.mark.anyio
async def test_one_timer_ends_each_countdown_that_runs_whatever_was_started_before_it():
    timer, ended = Timer(), asyncio.Queue()
    countdowns = {
        name: Countdown(timer, left, True)
        for name, left in (("long", 600), ("stopped", 0.01), ("b", 0.05), ("a", 0.02))
    }
    for name, countdown in countdowns.items():
        countdown.start(lambda name=name: ended.put_nowait(name))
    countdowns["stopped"].stop()
    assert {await ended.get(), await ended.get()} == {"a", "b"}
    assert list(timer.running) == [countdowns["long"]]


def test_no_move_leaves_a_final_state_and_a_held_call_has_no_result():
    assert {source for source, _ in LEGAL} == {state for state in State if not state.final}
    assert not {(State.HELD, State.SUCCEEDED), (State.HELD, State.FAILED)} & LEGAL


def test_the_docs_draw_the_table_of_moves():
    assert diagram() in (ROOT / "docs" / "internals" / "architecture.md").read_text()
