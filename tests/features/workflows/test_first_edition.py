"""Runs that release 0.1.0 began. Its reducer wrote first_edition.jsonl: each line has a history and its last state."""

import json
from pathlib import Path

import pytest

from substrate.base.errors import SubstrateError
from substrate.features.workflows import outcomes, reducer, repeats, side_effects
from substrate.features.workflows.checker import checked
from substrate.features.workflows.state import Resolved

LINES = Path(__file__).with_name("first_edition.jsonl").read_text().splitlines()
RUNS = {one["name"]: line for line in LINES if (one := json.loads(line))}


@pytest.mark.parametrize("name", RUNS)
def test_from_every_state_on_the_way_it_makes_the_same_calls_and_ends_as_it_did(name):
    stored = json.loads(RUNS[name])
    replay = reducer.Replay(checked(stored["workflow"]))
    for entry in stored["history"]:
        replay.feed(json.dumps(entry).encode())
        replay.run = json.loads(json.dumps(replay.run))
    replay.compare(stored["state"])
    assert replay.divergence is None
    assert outcomes.outcome_of(replay.run, 2**20).state == stored["state"]["phase"]


def test_a_fork_of_one_waits_for_its_unknown_step_and_then_does_not_repeat_it():
    stored = json.loads(RUNS["a step left unknown"])
    workflow, run = checked(stored["workflow"]), stored["state"]
    with pytest.raises(SubstrateError, match="whether pay had its effect"):
        repeats.inheritance(workflow, run, "pay", again=False)
    reducer.advance(workflow, run, Resolved(at_ms=1, by="a", step="pay", outcome="succeeded", value=40))
    [made] = repeats.inheritance(workflow, run, "pay", again=False).made
    assert (made["call"], made["value"], side_effects.unsettled(run)) == ("pay", 40, [])
