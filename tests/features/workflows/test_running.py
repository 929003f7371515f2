"""Each construct, through a real broker. Every run is replayed too."""

import pytest

from tests.features.conversations.support import Player
from tests.features.workflows.support import SHOP, finish, reaches, run, start, steps_of
from tests.harness import eventually

CHILD = """
workflow: child
input: {type: object, required: [log], properties: {log: {type: string}, n: {type: integer, default: 2}}}
steps:
  work: {call: shop.do, with: {log: "${{ input.log }}", what: child}, undo: {call: shop.do, with: {log: "${{ input.log }}", what: unchild}}}
  rest: {when: input.n > 100, needs: work, sleep: 1h}
output: "${{ input.n * 2 }}"
"""
SAGA = """
steps:
  a: {call: shop.do, with: {log: "${{ input.log }}", what: a}, undo: {call: shop.do, with: {log: "${{ input.log }}", what: "un${{ steps.a.value.what }}"}}}
  b: {needs: a, call: shop.do, with: {log: "${{ input.log }}", what: b}, undo: {call: shop.do, with: {log: "${{ input.log }}", what: "un${{ value.what }}"}}}
  c: {needs: b, %s}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, tmp_path_factory):
    (child := tmp_path_factory.mktemp("workflows") / "child.yaml").write_text(CHILD)
    return serve_for_module(SHOP | {"workflows": child.parent, "costs": {"shop.do": 0.25}}, store=new_store())


@pytest.fixture(scope="module")
def operator(broker):
    return broker.client()


def test_values_flow_by_reference_and_stay_exact(operator):
    flow = """
    steps:
      last: {call: shop.echo, with: {value: "${{ steps.first.value.n }} and ${{ steps.skipped.value }}, $${{ x }}"}}
      first: {call: shop.echo, with: {value: {n: "${{ input.n }}"}}}
      skipped: {when: "false", call: shop.echo}
      keys: {value: "${{ {'b': 1, 'a': {'x': 1}, 'c': 3}.map(key, key) }}"}
    """
    assert run(operator, flow, n=2**70).value == {
        "last": f"{2**70} and null, ${{{{ x }}}}",
        "first": {"n": 2**70},
        "skipped": None,
        "keys": ["a", "b", "c"],
    }


def test_a_workflow_of_the_config_is_a_tool_and_nests(operator, log):
    assert operator.call("child.run", {"log": log.path}).value == 4
    call = run(operator, "steps: {inner: {call: child.run, with: {log: '${{ input.log }}', n: 5}}}", log=log.path)
    assert call.value == {"inner": 10} and len(call.verify(operator.info().broker)["workflow_version"]) == 64


def test_a_loop_keeps_to_its_cap_and_to_the_order_of_its_items(operator, log):
    flow = """
    steps:
      each: {for_each: [a, b, c, d, e], concurrency: 2, call: shop.do, with: {log: "${{ input.log }}", what: "${{ item }}${{ index }}", gate: "${{ input.gate }}"}}
    output: "${{ steps.each.value.map(one, one.what) }}"
    """
    id = start(operator, flow, log=log.path, gate=log.gate)
    eventually(lambda: len(log.lines) == 2)
    assert [*steps_of(operator, id)] == ["each", "each/0", "each/1"]
    log.open_gate()
    assert finish(operator, id).value == ["a0", "b1", "c2", "d3", "e4"]
    assert operator.call("substrate.workflow_get", {"id": id}).value["cost"] == "1.25"


def test_a_long_pure_loop_pauses_and_goes_on(operator):
    flow = "{steps: {each: {for_each: input.items, value: '${{ item + 1 }}'}}, output: '${{ sum(steps.each.value) }}'}"
    assert run(operator, flow, items=[*range(500)]).value == sum(range(501))


def test_routing_repeating_and_retrying(operator, log):
    flow = """
    steps:
      poll: {call: shop.do, with: {log: "${{ input.log }}", what: poll}, repeat: {until: value.count == 3, max: 5, every: 10ms}}
      flaky: {call: shop.do, with: {log: "${{ input.log }}", what: flaky, fails: 2}, retry: {times: 2, backoff: 10ms}}
      broken: {call: shop.do, with: {log: "${{ input.log }}", what: broken, fails: 9}, on_error: continue}
      pick:
        route:
          - {when: steps.poll.value.count < 3, value: few}
          - {when: "steps.broken.state == 'failed'", steps: {x: {value: "${{ steps.broken.error.message }}"}}, output: "${{ steps.x.value }}"}
          - {value: other}
    """
    call = run(operator, flow, log=log.path)
    assert (call.value["poll"]["count"], call.value["pick"]) == (3, "broken failed.")
    assert [one["state"] for one in steps_of(operator, call.id)["flaky"]["attempts"]] == [
        "failed",
        "failed",
        "succeeded",
    ]
    endless = run(operator, "steps: {spin: {value: 1, repeat: {until: 'false', max: 3}}}")
    assert endless.error.details["cause"] == "OUT_OF_BOUNDS"


def test_a_failure_is_undone_in_reverse_and_a_fork_begins_again(operator, log):
    call = run(operator, SAGA % 'call: shop.do, with: {log: "${{ input.log }}", what: c, fails: 1}', log=log.path)
    assert (call.state, call.error.reason, call.error.details["undone"]) == ("failed", "STEP_FAILED", ["b", "a"])
    assert "c failed." in call.error.message and log.lines == ["a", "b", "c", "unb", "una"]
    again = operator.call("substrate.workflow_fork", {"id": call.id, "step": "c"})
    assert log.lines[5:] == ["a", "b", "c"]  # they had been undone
    last = operator.call("substrate.workflow_fork", {"id": again.id, "step": "b"})
    assert log.lines[8:] == ["b", "c"] and finish(operator, last.id).value["a"] == again.value["a"]


@pytest.mark.parametrize(
    "waiting",
    ["sleep: 1h", "signal: go", "approval: 'May I?'", "call: child.run, with: {log: '${{ input.log }}', n: 101}"],
)
def test_a_cancel_gives_up_any_wait_and_undoes(broker, operator, log, waiting):
    id = start(operator, SAGA % waiting, log=log.path)
    reaches(operator, id, "c")
    nested = ["child", "unchild"] * ("child" in waiting)
    eventually(lambda: log.lines == ["a", "b", *nested[:1]])
    operator.cancel(id)
    assert finish(operator, id).state == "cancelled" and log.lines == ["a", "b", *nested, "unb", "una"]
    assert broker.admin("approvals")["approvals"] == []


def test_a_call_under_way_is_seen_out_so_that_it_can_be_undone(operator, log):
    flow = """
    steps:
      slow: {call: shop.do, with: {log: "${{ input.log }}", what: slow, gate: "${{ input.gate }}"}, undo: {call: shop.do, with: {log: "${{ input.log }}", what: unslow}}}
      nap: {sleep: 1h}
      bad: {signal: go, success: value}
      never: {needs: slow, call: shop.do, with: {log: "${{ input.log }}", what: never}}
    """
    id = start(operator, flow, log=log.path, gate=log.gate)
    eventually(lambda: log.lines)
    operator.call("substrate.workflow_signal", {"id": id, "name": "go", "value": False})
    reaches(operator, id, "nap", "stopped")
    log.open_gate()
    assert finish(operator, id).error.details["cause"] == "REJECTED" and log.lines == ["slow", "unslow"]


def test_signals_approvals_and_timers(broker, log):
    agent = broker.enrol("starter", "substrate.workflow_run", "substrate.workflow_signal:paid")
    flow = """
    steps:
      ask: {approval: {question: "Ship ${{ input.what }}?"}}
      paid: {needs: ask, signal: {name: paid, schema: {type: integer}}}
      late: {signal: never, timeout: 50ms, on_error: continue}
      nap: {sleep: "${{ input.nap }}"}
    """
    id = start(agent, flow, "substrate.workflow_run", what="it", nap="20ms")
    [held] = eventually(lambda: broker.admin("approvals")["approvals"])
    signal = {"id": id, "name": "paid"}
    assert agent.call("substrate.workflow_signal", signal | {"value": "x"}, check=False).error.reason == "BAD_ARGUMENTS"
    agent.call("substrate.workflow_signal", signal | {"value": 5})  # early
    assert held["arguments"]["question"] == "Ship it?"
    broker.admin("approve", id=held["id"])
    assert finish(agent, id).value == {"ask": {"approved_by": ["operator"]}, "paid": 5, "late": None, "nap": None}


def test_a_runs_timeout_undoes_it(operator, log):
    call = run(operator, "timeout: 2s" + SAGA % "sleep: 1h", log=log.path)
    assert (call.state, call.error.reason, log.lines[-1]) == ("failed", "TIMEOUT", "una")


def test_a_step_holds_a_conversation(broker, operator):
    author, reviewer = Player(broker, "author"), Player(broker, "reviewer")
    flow = "{steps: {talk: {conversation: {protocol: review, roles: '${{ input.roles }}'}}}, output: '${{ steps.talk.value.result }}'}"
    roles = {"author": author.name, "reviewer": reviewer.name}
    id = start(operator, flow, roles=roles)
    author.move(author.turn()["id"], "submit", {"text": "Done."})
    reviewer.move(reviewer.turn()["id"], "accept")
    assert finish(operator, id).value == {"text": "Done."}

    id = start(operator, flow, roles=roles)
    conversation = author.turn()["id"]
    operator.cancel(id)
    assert (finish(operator, id).state, author.outcome(conversation)["cause"]) == ("cancelled", "cancelled")


def test_steps_have_the_starters_rights_and_no_more(broker, log):
    agent = broker.enrol("narrow", "child.run", "substrate.workflow_run", "shop.echo")
    refused = agent.call("child.run", {"log": log.path}, check=False)
    assert (refused.state, refused.error.reason, log.lines) == ("refused", "BAD_WORKFLOW", [])
    assert "shop.do" in refused.error.message
    call = run(agent, "steps: {a: {call: shop.echo, with: {value: 1}}}", "substrate.workflow_run")
    step = broker.admin("call_get", id=steps_of(agent, call.id)["a"]["attempts"][0]["call"])
    assert step["agent"] == "narrow"
    looping = run(agent, "steps: {a: {value: '${{ [1].map(x, x) }}'}}", "substrate.workflow_run")
    assert (looping.state, looping.error.reason) == ("refused", "BAD_WORKFLOW")


def test_after_a_crash_only_an_idempotent_step_runs_again_by_itself(serve, new_store, log):
    broker = serve(SHOP, store=new_store())
    flow = """
    steps:
      done: {call: shop.do, with: {log: "${{ input.log }}", what: done}}
      risky: {needs: done, retry: 3, call: shop.do, with: {log: "${{ input.log }}", what: risky, gate: "${{ input.gate }}"}}
      safe: {needs: done, call: shop.redo, with: {log: "${{ input.log }}", what: safe, gate: "${{ input.gate }}"}}
    """
    id = start(broker.client(), flow, log=log.path, gate=log.gate)
    eventually(lambda: len(log.lines) == 3)
    broker.kill()
    log.open_gate()
    operator = broker.start().client()
    reaches(operator, id, "safe", "succeeded")
    reaches(operator, id, "risky", "unknown")
    assert [one["status"] for one in broker.admin("workflow_list")["runs"]] == ["unknown"]
    broker.admin("workflow_resolve", id=id, step="risky", outcome="succeeded", value="by hand")
    assert finish(operator, id).value["risky"] == "by hand"
    assert sorted(log.lines) == ["done", "risky", "safe", "safe"]
    broker.run("audit", "verify")
