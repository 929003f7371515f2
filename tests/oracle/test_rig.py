"""The comparison passes what is the same, and fails what is not."""

import copy
import re

import pytest

from tests.harness import ROOT
from tests.oracle.client import LEGACY, MODERN
from tests.oracle.differences import SET_ASIDE
from tests.oracle.rig import Differs, differences
from tests.oracle.support import mirror

THROUGH = ["imported", "door", "combined"]


@pytest.mark.parametrize(("era", "spoken"), [(LEGACY, "legacy"), (MODERN, "modern")])
def test_lists_results_errors_progress_and_questions_are_the_same_on_every_route(oracle, era, spoken):
    def scenario(route):
        client = route.connect(era=era, answers={"elicitation": {"action": "accept", "content": {"colour": "red"}}})
        client.list()
        client.call("remember", {"cart": [1, 2.5, "ü", None]})
        client.call("work", {"steps": 3}, progress=True)
        client.call("no_such_tool")
        return client.text("ask", kind="elicitation")

    assert "red" in oracle.compare(mirror(eras=[spoken]), scenario, routes=THROUGH)


@pytest.mark.parametrize("route", ["door", "combined"])
def test_a_tool_that_the_broker_leaves_out_fails_the_comparison(oracle, route):
    with pytest.raises(Differs, match=r'(?s)tools/list.*\n- +"name": "log"'):
        oracle.compare(mirror(), lambda way: way.connect().list(), routes=[route], settings={"exclude_tools": ["log"]})


def test_a_call_that_only_the_broker_refuses_fails_the_comparison(oracle):
    def scenario(route):
        if route.broker:
            route.broker.admin("agent_disallow", name="claude-code", allow=["subject.*"])
            route.broker.admin("agent_allow", name="claude-code", allow=["subject.log"])
        route.connect().call("remember")

    with pytest.raises(Differs, match="NOT_ALLOWED"):
        oracle.compare(mirror(), scenario, routes=["imported"])


STEP = {
    "method": "tools/call",
    "params": {"name": "count"},
    "progress": [{"progress": 1}, {"progress": 2}],
    "result": {"content": [{"type": "text", "text": "one"}], "structuredContent": {"count": 1}},
}
TAMPERING = {
    "other text": lambda step: step["result"]["content"][0].update(text="one "),
    "a float for an integer": lambda step: step["result"]["structuredContent"].update(count=1.0),
    "true for 1": lambda step: step["result"]["structuredContent"].update(count=True),
    "a lost field": lambda step: step["result"].pop("structuredContent"),
    "a receipt": lambda step: step["result"].update(_meta={"substrate/call": {}, "substrate/receipt": {}}),
    "progress out of order": lambda step: step["progress"].reverse(),
    "a refusal": lambda step: step.update(result={"isError": True, "content": [{"text": "BAD_ARGUMENTS: no"}]}),
}


@pytest.mark.parametrize("route", THROUGH)
@pytest.mark.parametrize("tamper", TAMPERING.values(), ids=TAMPERING)
def test_no_change_to_an_answer_is_set_aside(tamper, route):
    tamper(changed := copy.deepcopy(STEP))
    assert not differences([STEP], [copy.deepcopy(STEP)], route)
    assert differences([STEP], [changed], route)


def test_a_step_more_or_less_is_a_difference():
    assert differences([STEP], [STEP, STEP], "door")
    assert differences([STEP, STEP], [STEP], "door")


def test_all_that_is_set_aside_is_in_the_manual():
    table = (ROOT / "docs/reference/differences.md").read_text().partition("\n## A2A\n")[0]
    rows = re.findall(r"^\| (.+?) \|", table, re.MULTILINE)
    assert set(SET_ASIDE) <= set(rows)
