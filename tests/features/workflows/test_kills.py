"""A hundred sagas, while their brokers are killed again and again."""

import random
import time
from collections import Counter
from itertools import groupby

import pytest

from tests.features.workflows.support import SHOP, document
from tests.harness import eventually

RUNS, SUCCEEDING, STEPS, KILLS = 100, 40, 6, 6
UNENDED = "SELECT 1 FROM calls WHERE ended_ms IS NULL"
CONFIG = SHOP | {"timeouts": {"node": "2s"}}


def saga():
    """Even steps and the undos of odd ones are not idempotent. The last step fails where the input says so."""

    def call(tool, what):
        arguments = {"log": "${{ input.log }}", "what": "${{ input.name }} " + what, "seconds": "${{ input.seconds }}"}
        return {"call": f"shop.{tool}", "with": arguments, "retry": {"backoff": "50ms"}}

    steps = {}
    for number in range(STEPS):
        forth, back = ("do", "redo") if number % 2 == 0 else ("redo", "do")
        steps[f"s{number}"] = call(forth, f"{forth} s{number}") | {"undo": call(back, f"{back} s{number}/undo-step")}
        steps[f"s{number}"]["needs"] = [f"s{number - 1}"] * bool(number)
    steps["last"] = {"needs": f"s{STEPS - 1}", "value": "${{ input.succeeds }}", "success": "value"}
    return document("{}") | {"steps": steps}


def effects_of(log, name):
    """Each as its tool and its step."""
    return [tuple(words[1:]) for line in log.lines if (words := line.split())[0] == name]


def resolve_unknowns(operator, names, log, resolved):
    """As a person would, from the tool's own records. Returns the runs that have not ended."""
    runs = operator.call("admin.workflow_list", {"limit": 500}).value["runs"]
    for id in (run["id"] for run in runs if run["status"] == "unknown"):
        for step in operator.call("admin.workflow_get", {"id": id}).value["steps"]:
            if step["state"] == "unknown":
                assert step["tool"] == "shop.do"
                outcome = "succeeded" if ("do", step["path"]) in effects_of(log, names[id]) else "retry"
                operator.call("admin.workflow_resolve", {"id": id, "step": step["path"], "outcome": outcome})
                resolved[outcome] += 1
    return runs


@pytest.mark.faults
def test_a_hundred_sagas_survive_kills_at_random_points(serve, new_store, log):
    dice, store = random.Random(8), new_store()
    nodes = [serve(CONFIG, store=store)]
    nodes += [serve(beside=nodes[0])] if store else []
    clients, names, resolved = [node.client() for node in nodes], {}, Counter()

    def has_come_to(lines):
        if len(log.lines) < lines:
            resolve_unknowns(clients[0], names, log, resolved)
        return len(log.lines) >= lines

    for kill in range(KILLS):
        victim, target = kill % len(nodes), len(log.lines) + dice.randint(30, 90)
        for number in range(kill, RUNS, KILLS):
            input = {
                "log": log.path,
                "name": f"r{number}",
                "succeeds": number < SUCCEEDING,
                "seconds": dice.random() / 10,
            }
            call = clients[victim].call("admin.workflow_run", {"workflow": saga(), "input": input}, wait=False)
            names[call.id] = input["name"]
        eventually(lambda: has_come_to(target), 60)  # noqa: B023
        time.sleep(dice.random() / 50)  # so that the kill falls anywhere between two effects
        nodes[victim].kill()
        clients[victim] = nodes[victim].start().client()

    operator = clients[0]
    eventually(lambda: not resolve_unknowns(operator, names, log, resolved) and not nodes[0].sql(UNENDED), 120)
    forward = [f"s{number}" for number in range(STEPS)]
    backward = [f"{step}/undo-step" for step in reversed(forward)]
    retried = 0
    for id, name in names.items():
        call, effects, succeeds = operator.wait(id, check=False), effects_of(log, name), int(name[1:]) < SUCCEEDING
        assert call.state == ("succeeded" if succeeds else "failed"), call.error
        assert succeeds or call.error.details["undone"] == forward[::-1]
        assert all(count == 1 for (tool, _), count in Counter(effects).items() if tool == "do"), effects
        assert [step for (_, step), _ in groupby(effects)] == forward + backward * (not succeeds), effects
        assert operator.call("admin.workflow_replay", {"id": id}).value["divergence"] is None
        steps = operator.call("admin.workflow_get", {"id": id}).value["steps"]
        retried += sum(step.get("tool") == "shop.redo" and step["attempts"][0]["state"] == "unknown" for step in steps)
    print(f"Resolved: {dict(resolved)}. Retried without a person: {retried}.")
    assert len(names) == RUNS and resolved["succeeded"] and resolved["retry"] and retried, "the kills missed"
    assert not nodes[0].sql("SELECT 1 FROM commissions")
    nodes[0].run("audit", "verify")
