"""The comparison fails when the broker changes anything that the manual does not list."""

import copy
import re

import pytest

from tests.harness import ROOT
from tests.oracle.a2a.differences import SET_ASIDE
from tests.oracle.a2a.rig import differences, sdk
from tests.oracle.a2a.scripts import DONE, artifact, said, status, task
from tests.oracle.rig import Differs

pytestmark = pytest.mark.xdist_group("a2a-comparison")

PAIR = sdk("1.x", "new", streaming=True)


@pytest.fixture(scope="module")
def oracle(start_oracle):
    return start_oracle(["client 1.x"], ["new"])


@pytest.fixture
def configure(oracle):
    def configure(more):
        oracle.broker.configure(oracle.config | more)
        oracle.broker.admin("reload")

    yield configure
    configure({})


def test_a_message_that_only_the_broker_refuses(oracle, configure):
    configure({"rules": [{"name": "never", "tools": "new.*", "then": "deny"}]})
    with pytest.raises(Differs, match="TASK_STATE_REJECTED"):
        oracle.compare(PAIR, lambda route: route.send("Go."))


@pytest.mark.parametrize(("side", "word"), [("arguments", "Go"), ("results", "Done")])
def test_a_word_that_the_broker_changes_on_either_way(oracle, configure, side, word):
    configure({"filters": [{"name": "w", "tools": "new.*", "on": side, "patterns": {"w": word}, "then": "redact"}]})
    with pytest.raises(Differs, match=rf'\n- +"text": "{word}\."'):
        oracle.compare(PAIR, lambda route: route.send("Go."))


def places(value, path=()):
    """The path of every member and item in JSON, with its value."""
    for key, one in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key), one
        yield from places(one, (*path, key))


def holder(value, path):
    return holder(value[path[0]], path[1:]) if path[1:] else value


def test_the_loss_or_change_of_any_value_in_a_real_transcript(oracle):
    """Each is tried in turn. Only the broker's own record and empty values are not."""
    routes = oracle.routes(PAIR)
    for route in routes.values():
        route.agent.ask("reset")
        part = {"data": {"count": 7, "taskId": "mine"}, "metadata": {"final": True}}
        question = status("input-required", said("Which?", metadata={"form": 1}))
        script = [task(), artifact("a", part, name="n", update={"lastChunk": True}), question]
        asked = route.send(part, script=script, request={"configuration": {"acceptedOutputModes": ["text/csv"]}})
        route.send("That.", taskId=asked.task_id, referenceTaskIds=[asked.task_id], script=DONE[3:])
        route.heard()
    expected, seen = (route.transcript for route in routes.values())
    assert not differences(expected, seen)

    tried, passed = 0, []
    for path, value in places(seen):
        if len(path) < 3 or path[1] != "events" or value in ({}, []) or any("substrate/" in str(key) for key in path):
            continue
        if isinstance(value, dict) and all(key.startswith("substrate/") for key in value):
            continue
        lost, changed = copy.deepcopy(seen), copy.deepcopy(seen)
        del holder(lost, path)[path[-1]]
        holder(changed, path)[path[-1]] = "other"
        for tampered in [lost] if isinstance(value, dict | list) else [lost, changed]:
            tried += 1
            passed += [] if differences(expected, tampered) else [path]
    assert tried > 100 and not passed


def test_an_integer_may_not_become_a_float():
    whole, fraction = ([{"method": "get", "params": {"id": "t"}, "events": [{"data": [one]}]}] for one in (7, 7.0))
    assert differences(whole, fraction) and not differences(fraction, whole)


def test_what_is_set_aside_is_in_the_manual():
    table = (ROOT / "docs/reference/differences.md").read_text().partition("\n## A2A\n")[2].partition("\n## ")[0]
    assert set(SET_ASIDE) <= set(re.findall(r"^\| (.+?) \|", table, re.MULTILINE))
