"""`substrate workflow`, as a user types it."""

import json
import re
from pathlib import Path

import pytest

from tests.features.workflows.support import REFUND, SHOP, reaches
from tests.harness import eventually

pytestmark = pytest.mark.slow

TILL = dict.fromkeys(["till", "billing", "mailer"], Path(__file__).with_name("till.py"))
WAITING = "workflow: waiting\nsteps:\n  go: {signal: {name: go, schema: {type: integer}}}\n"
STRAY = (
    "workflow: stray\nsteps:\n  a: {value: 1}\n  b: {call: shop.ehco}\n  c:\n    call: shop.do\n    with: {log: x}\n"
)


def write(broker, text, name="w.yaml"):
    (broker.folder / name).write_text(text)
    return name


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(SHOP | {"costs": {"shop.do": 0.25}})


def begin(broker, text, *more, **input):
    return broker.run("workflow", "run", write(broker, text), json.dumps(input), "--no-wait", *more).stdout.strip()


def test_the_refund_runs_and_a_failure_shows_its_undo(serve):
    broker = serve({"functions": TILL | {"shop": TILL["till"]}})
    done = broker.run("workflow", "run", write(broker, REFUND), '{"order": "A-1"}')
    assert json.loads(done.stdout) == {"refunded": 40} and "pay succeeded" in done.stderr
    assert "order" in broker.run("workflow", "run", "w.yaml", status=1).stderr
    assert "is an object" in broker.run("workflow", "run", "w.yaml", "[]", status=2).stderr

    failed = broker.json("workflow", "run", "w.yaml", '{"order": "nobody"}', status=1)
    shown = broker.run("workflow", "show", failed["id"]).stdout
    assert re.search(r"^└─ undo-step +succeeded .*\[undo\] billing\.charge$", shown, re.MULTILINE)
    assert "Error in notify: No such address." in shown and "\x1b" not in shown


def test_without_a_broker_check_says_what_it_left_out(serve):
    idle = serve(start=False)
    assert "tools were not checked" in idle.run("workflow", "check", write(idle, STRAY)).stdout
    assert idle.run("workflow", "draw", "w.yaml").stdout.startswith("flowchart TD")
    bad = write(idle, REFUND.replace("[pay]", "[pya]"), "bad.yaml")
    said = idle.run("workflow", "check", bad, "gone.yaml", "w.yaml", status=2)
    assert "bad.yaml:9: steps.notify.needs" in said.stderr and "gone.yaml" in said.stderr and "w.yaml" in said.stdout


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_broker_finds_unknown_tools_and_missing_arguments_by_line(broker, command):
    said = broker.run("workflow", command, write(broker, STRAY), status=2).stderr
    assert re.search(r"w.yaml:4: .*Did you mean shop.echo\?\nw.yaml:7: .*needs the argument what", said)


def test_an_agent_runs_a_file_within_its_limits_and_sees_only_its_own_runs(broker):
    broker.enrol("ada", "substrate.workflow_run", "shop.echo")
    flow = "workflow: own\nsteps:\n  a: {call: shop.echo, with: {value: 7}, retry: %d}\n"
    command = "workflow", "run", "w.yaml", "--as", "ada", "--idempotency-key", "once"
    write(broker, flow % 6)
    assert "w.yaml:3: steps.a.retry" in broker.run(*command, status=2).stderr
    write(broker, flow % 5)
    first, again = broker.json(*command), broker.json(*command)
    assert (first["tool"], first["state"], first["id"]) == ("substrate.workflow_run", "succeeded", again["id"])
    other = begin(broker, WAITING)
    assert [one["id"] for one in broker.json("workflow", "list", "--all", "--as", "ada")] == [first["id"]]
    for command in ("show", "cancel", "replay"):
        assert "no run" in broker.run("workflow", command, other, "--as", "ada", status=1).stderr


def test_a_run_that_was_not_waited_for_can_be_steered_at_once(broker):
    id = begin(broker, WAITING)
    assert "wrong" in broker.run("workflow", "signal", id, "go", '"x"', status=1).stderr
    assert id in broker.run("workflow", "list").stdout
    assert "succeeded" in broker.run("workflow", "signal", id, "go", "5").stdout
    assert "= 5" in broker.run("workflow", "show", id, "--values").stdout
    assert "has ended" in broker.run("workflow", "cancel", id, status=1).stderr
    assert "not the id of a run" in broker.run("workflow", "show", "waiting", status=2).stderr

    broker.run("workflow", "cancel", id := begin(broker, WAITING))
    assert broker.client().wait(id, check=False).state == "cancelled"
    assert "TIMEOUT" in broker.run("workflow", "run", "w.yaml", "--timeout", "200ms", status=1).stderr
    write(broker, WAITING + "input: {required: [n]}\n")
    assert "refused" in broker.run("workflow", "run", "w.yaml", "--no-wait", status=1).stderr


def test_the_trace_labels_each_role_and_retry_and_a_fork_keeps_what_came_before(broker, log):
    flow = """
    workflow: traced
    steps:
      flaky: {call: shop.do, with: {log: "${{ input.log }}", what: a, fails: 1}, retry: {times: 1, backoff: 1ms}}
      judged: {needs: flaky, call: shop.do, with: {log: "${{ input.log }}", what: b}, undo: shop.echo, success: {that: value.count > 1, retries: 1}}
      planned:
        needs: judged
        plan: {goal: Count., planner: {call: shop.echo, with: {value: {steps: {one: {value: 1}}}}}}
    """
    broker.client().wait(id := begin(broker, flow, log=log.path))
    shown = broker.run("workflow", "show", id).stdout
    for line in (
        r"Cost 1\.00",
        r"flaky +succeeded +\+\S+ +\S+s +0\.50 +shop\.do",
        r"├─ first attempt +failed .* TOOL_ERROR; call \w{32}",
        r"└─ retry 1 +succeeded",
        r"evaluator-1 .*\[evaluator\] retry: ",
        r"try-2 .*\[executor, retry 1\] shop\.do",
        r"\[planner\] shop\.echo",
    ):
        assert re.search(line, shown), shown
    fork = broker.json("workflow", "fork", id, "judged")
    assert log.lines == ["a", "a", "b", "b", "b"] and "kept from" in broker.run("workflow", "show", fork["id"]).stdout

    assert "reached the stored state" in broker.run("workflow", "replay", id).stdout
    broker.sql("UPDATE runs SET state = (SELECT state FROM runs WHERE id = $2) WHERE id = $1", id, fork["id"])
    assert "diverges" in broker.run("workflow", "replay", id, status=1).stdout


def test_unknown_steps_are_resolved_in_each_way(serve, log):
    broker = serve(SHOP)
    flow = """
    workflow: risky
    steps:
      each: {for_each: [a, b, c], on_error: continue, call: shop.do, with: {log: "${{ input.log }}", what: "${{ item }}", gate: "${{ input.gate }}"}}
    """
    id = begin(broker, flow, log=log.path, gate=log.gate)
    eventually(lambda: len(log.lines) == 3)
    broker.kill()
    log.open_gate()
    operator = broker.start().client()
    assert all(reaches(operator, id, f"each/{index}", "unknown") for index in range(3))
    shown = broker.run("workflow", "show", id).stdout
    assert f"substrate workflow resolve {id} each/1 " in shown
    assert "shop.do" in broker.run("calls", "show", shown.split("`substrate calls show ")[1][:32]).stdout
    assert "each/0" in broker.run("workflow", "resolve", id, "each", "retry", status=1).stderr
    broker.run("workflow", "resolve", id, "each/0", "failed", "1", status=2)
    for finding in (["each/0", "succeeded", '{"n": 1}'], ["each/1", "failed"], ["each/2", "retry"]):
        broker.run("workflow", "resolve", id, *finding)
    assert operator.wait(id).value == {"each": [{"n": 1}, None, {"what": "c", "count": 2}]}
    assert "resolved as retry by operator" in broker.run("workflow", "show", id).stdout


def test_adding_warns_of_a_tool_that_is_missing_but_not_of_the_workflows_own(serve):
    broker = serve({})
    flow = "workflow: again\nsteps:\n  a: {call: again.run}\n  b: {call: no.tool}\n"
    warning = broker.run("workflow", "add", write(broker, flow)).stderr
    assert "w.yaml:4: steps.b.call: there is no tool no.tool" in warning and "steps.a" not in warning


def test_a_run_keeps_its_version_and_the_history_follows_the_change(serve):
    broker = serve("# Ours\nchain_depth: 9\n")
    first = broker.json("workflow", "add", write(broker, WAITING + "output: old\n"))
    id = broker.run("workflow", "run", "waiting", "--no-wait").stdout.strip()
    second = broker.json("workflow", "add", write(broker, "workflow: waiting\nsteps: {go: {value: 1}}\noutput: new\n"))
    assert broker.config.read_text() == "# Ours\nchain_depth: 9\nworkflows:\n  - w.yaml\n"
    assert broker.json("config", "history")[-1]["changed"] == ["workflow_versions"]
    assert second["version"] in broker.run("config", "diff").stdout and "w.yaml" in broker.run("config", "show").stdout
    assert broker.run("workflow", "run", "waiting").stdout == "new\n"
    assert "Did you mean waiting?" in broker.run("workflow", "run", "wating", status=2).stderr

    broker.stop()
    broker.start().run("workflow", "signal", id, "go", "1")
    call = broker.client().wait(id)
    assert (call.value, call.receipt.claims["workflow_version"]) == ("old", first["version"])
    assert broker.run("workflow", "fork", id, "go", "--latest").stdout == "new\n"


def test_workflows_agents_and_providers_cannot_share_a_name(broker):
    broker.enrol("clerk")
    before = broker.config.read_text()
    for name in ("Clerk", "shop", "admin"):
        said = broker.run("workflow", "add", write(broker, WAITING.replace("waiting", name)), status=2).stderr
        assert name in said and json.loads(broker.config.read_text()) == json.loads(before)
    broker.run("workflow", "add", write(broker, WAITING, "kept.yaml"))
    assert "aiting" in broker.run("agent", "add", "Waiting", status=1).stderr
